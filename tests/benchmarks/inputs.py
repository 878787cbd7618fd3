"""Other inputs, small and large.

Each cell is our milliseconds and, in brackets, the ratio against: `pandas.factorize` and SciPy's COO to CSR for the
build; `bincount` for a sum by 1,000 keys; GraphBLAS for 20 sweeps of PageRank and for BFS; SciPy for components; and
PyTorch for tables. The peak is the resident memory that one build, PageRank and components add, for each edge.
"""

import gc
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import scipy.sparse

import wg_dask as wg
from tests.benchmarks import peers, shapes
from tests.benchmarks.harness import ms, peak_bytes, race, same_sums, show
from tests.support import DATA

SWEEPS, EDGES = 20, (10_000, 1_000_000, 10_000_000)


def renamed(names):
    def make(xp, vertices):
        ids = names(np.random.default_rng(0).permutation(vertices))
        return tuple(ids[ends] for ends in shapes.uniform(xp, vertices))

    return make


GRAPHS = {
    # name: how it is made, and its edges for each vertex
    "grid": (shapes.grid, 2),
    "uniform": (shapes.uniform, 8),
    "one giant hub": (shapes.hub, 2),
    "bipartite": (shapes.bipartite, 8),
    "gapped 64-bit ids": (renamed(lambda ids: ids * np.int64(0x1E3779B97F4A7C15)), 8),
    "string ids": (renamed(lambda ids: pd.array([f"user-{i}" for i in ids], "string[pyarrow]")), 8),
}
FILES = ["facebook_combined.txt.gz", "wiki-Vote.txt", "soc-Slashdot0902.txt.gz"]


def cell(calls, check, repeats):
    times = race(calls, check, repeats, pause=0.02)[0]
    return f"{ms(times['ours'])} ({times['peer'] / times['ours']:.2g})"


def added_peak(frame):
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    before, g = peak_bytes(), wg.Graph.from_edges(frame)
    dask.compute(wg.pagerank(g, tol=0, max_iter=2), wg.connected_components(g))
    return peak_bytes() - before


def measure(name, frame):
    count, repeats, ones = len(frame), 3 if len(frame) > 10**6 else 7, np.ones(len(frame), np.float32)

    def to_csr():
        codes, ids = pd.factorize(pd.concat([frame["src"], frame["dst"]]))
        return scipy.sparse.coo_array((ones, (codes[:count], codes[count:])), (len(ids),) * 2).tocsr()

    def same_size(results):
        assert (results["ours"].num_vertices, results["ours"].num_edges) == (results["peer"].shape[0], count)

    row = {"graph": name, "edges": f"{count:,}"}
    row["build"] = cell(lambda _: {"ours": lambda: wg.Graph.from_edges(frame), "peer": to_csr}, same_size, repeats)
    peak = added_peak(frame)

    codes, ids = pd.factorize(pd.concat([frame["src"], frame["dst"]]), sort=True)
    src, dst, rng = codes[:count], codes[count:], np.random.default_rng(0)
    keys, weights = rng.integers(1000, size=len(ids)), rng.random(count)
    g = wg.Graph.from_edges(frame.assign(w=weights), attrs=["w"]).join({"vertex": ids, "key": keys})
    edge_keys, grouped = keys[src], g.groupby(wg.src("key"))

    def bincount():
        sums = np.bincount(edge_keys, weights)
        return pd.DataFrame({"key": (present := np.flatnonzero(sums)), "total": sums[present]})

    sums = {"ours": lambda: grouped.agg(total=wg.edge("w").sum()).compute(), "peer": bincount}
    row["sum by key"] = cell(lambda _: sums, same_sums, repeats)

    def same_ranks(results):
        assert np.abs(results["ours"]["pagerank"].to_numpy(float) - results["peer"]["pagerank"]).sum() < 1e-3

    ranks = peers.pagerank(src, dst, len(ids), SWEEPS)
    row["PageRank"] = cell(
        lambda i: {
            "ours": lambda: wg.pagerank(g, 0.85 - i / 100, tol=0, max_iter=SWEEPS).compute(),
            "peer": lambda: ranks(0.85 - i / 100),
        },
        same_ranks,
        repeats,
    )

    def same_depths(results):
        assert np.array_equal(results["ours"]["distance"].fillna(-1), results["peer"])

    depths, sources = peers.bfs(src, dst, len(ids)), rng.choice(src, repeats + 1).tolist()
    row["BFS"] = cell(
        lambda i: {"ours": lambda: wg.bfs(g, ids[sources[i]]).compute(), "peer": lambda: depths(sources[i])},
        same_depths,
        repeats,
    )

    def same_parts(results):
        assert np.array_equal(pd.factorize(results["ours"]["component"])[0], results["peer"])

    matrix = scipy.sparse.csr_array((np.ones(count), (src, dst)), (len(ids),) * 2)
    parts = {
        "ours": lambda: wg.connected_components(g).compute(),
        "peer": lambda: scipy.sparse.csgraph.connected_components(matrix)[1],
    }
    row["components"] = cell(lambda _: parts, same_parts, repeats)
    show(row | {"peak bytes": f"{peak / count:.0f}" if count >= 500_000 else ""})


def graphs(*names):
    for name in names or GRAPHS:
        make, degree = GRAPHS[name]
        for edges in EDGES:
            measure(name, pd.DataFrame(dict(zip(("src", "dst"), make(np, edges // degree), strict=True))))


def files():
    for name in FILES if DATA.is_dir() else []:
        measure(name.split(".")[0], pd.read_csv(DATA / "snap" / name, sep=r"\s+", comment="#", names=["src", "dst"]))


def tables():
    import torch

    def measure(width, size):
        rows = min(1_000_000, 2**26 // width)
        ours, row = wg.Embedding((rows, width), wg.Adam(0.01)), {"width": width, "ids": f"{size:,}"}
        peer = torch.nn.Parameter(torch.from_numpy(ours.compute()))
        optimizer, drawn = torch.optim.SparseAdam([peer], 0.01), []

        def gathers(_):
            ids = torch.randint(rows, (size,))
            return {"ours": lambda: ours.gather(ids), "peer": lambda: peer.data.index_select(0, ids)}

        def steps(_):
            drawn[:] = ids, gradients = torch.randint(rows, (size,)), torch.rand(size, width) + 0.1
            peer.grad = torch.sparse_coo_tensor(ids[None], gradients, peer.shape, check_invariants=False)
            return {"ours": lambda: ours.apply_gradients(ids, gradients), "peer": optimizer.step}

        def same_rows(results):
            assert torch.equal(*results.values())

        def near_rows(_):
            # The peer corrects its bias by the table's steps, and we by the row's.
            assert (ours.gather(drawn[0]) - peer.data[drawn[0]]).abs().max() < 0.04

        row["gather"] = cell(gathers, same_rows, 15)
        show(row | {"Adam": cell(steps, near_rows, 7)})

    for width in (1, 33, 100, 1024):
        for size in (1024, 65_536):
            measure(width, size)


if __name__ == "__main__":
    dask.config.set({"wg-dask.device": "cpu", "wg-dask.progress": False})
    for part in [sys.argv[1]] if sys.argv[1:] else ["graphs", "files", "tables"]:
        globals()[part](*sys.argv[2:])
