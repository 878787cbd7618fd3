"""Algorithms.

A million vertices. Components and Louvain run on the distinct undirected edges, against the faster of NetworKit's two
component methods and its PLM. Our BFS also finds predecessors and makes a frame. Most rows of other shapes than R-MAT
are one timed run.
"""

import sys

import dask
import networkit as nk
import numpy as np
import scipy.sparse

import wg_dask as wg
from tests.benchmarks import peers
from tests.benchmarks.harness import Report, race, rmat
from tests.benchmarks.shapes import SHAPES, planted

LONG = ("path", "grid")


def distinct_pairs(src, dst):
    """Each undirected edge once, with no loop, so that both sides have the very same graph."""
    pairs = np.sort(np.minimum(src, dst).astype(np.int64) << 32 | np.maximum(src, dst))
    pairs = pairs[(np.diff(pairs, prepend=-1) != 0) & (pairs >> 32 != pairs & 0xFFFFFFFF)]
    return pairs >> 32, pairs & 0xFFFFFFFF


def undirected_pair(src, dst, vertices, seed):
    """Our graph and NetworKit's, with the ids shuffled anew."""
    names = np.random.default_rng(seed).permutation(vertices)
    src, dst = distinct_pairs(names[src], names[dst])
    theirs = nk.Graph(vertices)
    theirs.addEdges((src.astype(np.uint64), dst.astype(np.uint64)))
    return wg.Graph.from_edges({"src": src, "dst": dst}, directed=False, vertices=range(vertices)).persist(), theirs


def components(report, shape, src, dst, vertices, targets):
    def calls(round_):
        g, theirs = undirected_pair(src, dst, vertices, round_)
        return {
            "ours": lambda: wg.connected_components(g).compute(),
            "serial": lambda: nk.components.ConnectedComponents(theirs).run(),
            "parallel": lambda: nk.components.ParallelConnectedComponents(theirs).run(),
        }

    def check(results):
        ours, theirs = results["ours"]["component"], np.array(results["serial"].getPartition().getVector())
        _, first, inverse = np.unique(theirs, return_index=True, return_inverse=True)
        assert np.array_equal(ours, first[inverse])

    # Label propagation takes as many passes as a path is long.
    chosen = (lambda round_: {k: v for k, v in calls(round_).items() if k != "parallel"}) if shape in LONG else calls
    times = race(chosen, check, 3, pause=0.3)[0]
    report.row(f"components, {shape}", "NetworKit", times.pop("ours"), min(times.values()), *targets)


def bfs(report, shape, src, dst, vertices, targets):
    if shape == "path":
        return  # GraphBLAS would be called a million times.
    for directed in (True, False) if shape == "R-MAT" else (False,):
        g = wg.Graph.from_edges({"src": src, "dst": dst}, directed=directed, vertices=range(vertices)).persist()
        ends = (src, dst) if directed else (np.r_[src, dst], np.r_[dst, src])
        graphblas = peers.bfs(*ends, vertices)

        def calls(round_, g=g, graphblas=graphblas):
            source = int(np.random.default_rng(round_).choice(src))
            return {"ours": lambda: wg.bfs(g, source).compute(), "peer": lambda: graphblas(source)}

        def check(results):
            assert np.array_equal(results["ours"]["distance"].fillna(-1), results["peer"])

        times, first = race(calls, check, 1 if shape in LONG else 11, pause=0.3)
        work = f"BFS, {shape}, {'directed' if directed else 'undirected'}"
        report.row(work, "GraphBLAS, depths only", *times.values(), *targets, note=f"first call {first * 1e3:.0f} ms")


def sssp(report, shape, src, dst, vertices, targets):
    src, dst = distinct_pairs(src, dst)

    def calls(round_):
        rng = np.random.default_rng(round_)
        weights, source = rng.random(len(src)) + 1e-9, int(rng.choice(src))
        edges = {"src": src, "dst": dst, "w": weights}
        g = wg.Graph.from_edges(edges, weight="w", directed=False, vertices=range(vertices)).persist()
        matrix = scipy.sparse.csr_array((weights, (src, dst)), (vertices, vertices))
        matrix += matrix.T
        return {
            "ours": lambda: wg.sssp(g, source).compute(),
            "peer": lambda: scipy.sparse.csgraph.dijkstra(matrix, indices=source, return_predecessors=True)[0],
        }

    def check(results):
        assert np.array_equal(results["ours"]["distance"].fillna(np.inf), results["peer"])

    report.row(f"shortest paths, {shape}", "SciPy's Dijkstra", *race(calls, check, 1)[0].values())


def louvain(report, shape, src, dst, vertices, targets):
    graphs, scores = [], []

    def calls(round_):
        graphs[:] = g, theirs = undirected_pair(src, dst, vertices, round_)
        return {
            "ours": lambda: wg.louvain(g, seed=round_).compute(),
            "peer": lambda: nk.community.PLM(theirs).run().getPartition(),
        }

    def check(results):
        ours = nk.Partition(vertices, results["ours"]["community"].tolist())
        ours.setUpperBound(vertices)
        scores.append([nk.community.Modularity().getQuality(found, graphs[1]) for found in (ours, results["peer"])])
        assert not targets or scores[-1][0] >= 0.99 * scores[-1][1], scores

    times = race(calls, check, 2 if targets else 1, pause=0.3)[0]
    note = "modularity {:.4f} against {:.4f}".format(*np.mean(scores, axis=0))
    report.row(f"Louvain, {shape}", "NetworKit PLM", *times.values(), *targets, note=note)


def cores_and_clustering(report, shape, src, dst, vertices, targets):
    for name, peer in {
        "core_number": nk.centrality.CoreDecomposition,
        "clustering": lambda theirs: nk.centrality.LocalClusteringCoefficient(theirs, turbo=True),
    }.items():

        def calls(round_, name=name, peer=peer):
            g, theirs = undirected_pair(src, dst, vertices, round_)
            return {"ours": lambda: getattr(wg, name)(g).compute()[name], "peer": lambda: peer(theirs).run()}

        def check(results):
            np.testing.assert_allclose(results["ours"], results["peer"].scores())

        report.row(f"{name}, {shape}", "NetworKit", *race(calls, check, 1)[0].values())


def louvain_planted(report, shape, src, dst, vertices, targets):
    if targets:
        louvain(report, "planted", *planted(np, vertices), vertices, targets)


ROWS = {
    components: (1.5, 3),
    bfs: (0.7, 2),
    louvain: (1, 2),
    louvain_planted: (1, 2),
    sssp: (),
    cores_and_clustering: (),
}


def main(scale=20, *names):
    """``shapes`` among the rows' ``names`` runs them on other graphs than R-MAT, which have no floors."""
    dask.config.set({"wg-dask.device": "cpu", "wg-dask.progress": False})
    report, vertices = Report(), 1 << int(scale)
    graphs = {name: make(np, vertices) for name, make in SHAPES.items()} if "shapes" in names else {}
    for shape, edges in (graphs or {"R-MAT": rmat(np, int(scale))}).items():
        for row in [row for row in ROWS if row.__name__ in names] or ROWS:
            row(report, shape, *edges, vertices, () if graphs else ROWS[row])
    return report.missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
