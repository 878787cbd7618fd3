"""Each way in.

Each cell is the first call's milliseconds and, if that was quick, a warm one's, on an undirected R-MAT graph, with
kernels cached on disk by an earlier run. Every way must give the plain call's answer. Streaming has a budget of a
quarter of the arcs; the cluster has two CPU workers or one GPU worker; the command starts Python, opens a saved graph
and writes Parquet. NetworkX's own time stands beside the backend's, whose first call converts the graph.
"""

import contextlib
import statistics
import sys
import tempfile
from collections import defaultdict

import dask
import dask.array as da
import networkx as nx
import numpy as np
import pandas as pd
from distributed import Client

import wg_dask as wg
from tests.benchmarks.harness import ms, rmat, show, timed
from tests.cluster.fleet import Fleet
from tests.support import on_host, run_python
from wg_kernels.targets import has_gpu

DEVICE, TIER = ("gpu", "device") if has_gpu() else ("cpu", "host")
FANOUTS, SEEDS, DIM = [15, 10], 1024, 64
FEW_EDGES = 200_000


def by_vertex(found):
    return np.array([found[vertex] for vertex in sorted(found)])


def by_least_member(groups):
    return by_vertex({vertex: least for group in groups for least in [min(group)] for vertex in group})


ALGORITHMS = {
    # name: the column, the arguments, the command's, and NetworkX's call
    "pagerank": ("pagerank", {}, [], lambda G, **o: by_vertex(nx.pagerank(G, tol=1e-6 / len(G), **o))),
    "connected_components": ("component", {}, [], lambda G, **o: by_least_member(nx.connected_components(G, **o))),
    "bfs": ("distance", {"source": 0}, ["--start", 0], None),
    "sssp": ("distance", {"source": 0}, ["--start", 0], None),
    "core_number": ("core_number", {}, [], lambda G, **o: by_vertex(nx.core_number(G, **o))),
    "triangles": ("triangles", {}, [], lambda G, **o: by_vertex(nx.triangles(G, **o))),
    "clustering": ("clustering", {}, [], lambda G, **o: by_vertex(nx.clustering(G, **o))),
    "label_propagation": ("community", {}, [], None),
    "louvain": ("community", {}, [], None),
    "leiden": ("community", {}, [], None),
    "katz": ("katz", {"alpha": 1e-4}, ["--alpha", 1e-4], None),
    "hits": ("hub", {}, [], None),
}


class Grid:
    """Times by feature and way."""

    def __init__(self):
        self.cells, self.answers = defaultdict(dict), {}

    def time(self, feature, way, call, answer=on_host):
        first, result = timed(call)
        warm = [timed(call)[0] for _ in range(7 if first < 0.5 else first < 2.5)]
        self.cells[feature][way] = ms(first) + (f" / {ms(statistics.median(warm))}" if warm else "")
        found = answer(result)
        expected = self.answers.setdefault(feature, found)
        np.testing.assert_allclose(found, expected, 1e-3, 1e-7 * np.nanmax(expected), err_msg=f"{feature}, {way}")

    def show(self, title):
        ways = dict.fromkeys(way for row in self.cells.values() for way in row)
        for feature, row in self.cells.items():
            show({title: feature, **{way: row.get(way, "") for way in ways}})


def simple_edges(scale):
    src, dst = rmat(np, scale, 64 << scale)
    pairs = np.unique((np.minimum(src, dst).astype(np.int64) << 32 | np.maximum(src, dst))[src != dst])
    ends = np.unique(np.concatenate([pairs >> 32, pairs & 0xFFFFFFFF]), return_inverse=True)[1]
    return pd.DataFrame({"src": ends[: len(pairs)], "dst": ends[len(pairs) :]})


def places(edges):
    """Each place to compute in, with a graph that was built there."""
    for way in ("call", "streamed", "cluster") if len(edges) > FEW_EDGES else ("call", "cluster"):
        with contextlib.ExitStack() as stack:
            if way == "streamed":
                stack.enter_context(dask.config.set({f"wg-dask.{TIER}-memory": 2 * len(edges)}))
            if way == "cluster":
                stack.enter_context(Client(stack.enter_context(Fleet(DEVICE, 1 + (DEVICE == "cpu"))).cluster))
            yield way, wg.Graph.from_edges(edges, directed=False)


def analytics(edges, folder):
    grid = Grid()

    def values(column):
        return lambda frame: frame[column].to_numpy(float, na_value=np.nan)

    for way, g in places(edges):
        ids = np.arange(g.num_vertices)
        keyed = g.join({"vertex": ids, "key": ids % 1000, "x": ids / 7}).groupby(wg.src("key"))
        grid.time("sum by key", way, lambda: keyed.agg(total=wg.dst("x").sum()).compute(), values("total"))
        for name, (column, options, *_) in ALGORITHMS.items():
            grid.time(name, way, lambda: getattr(wg, name)(g, **options).compute(), values(column))
        if way == "call":
            g.save(f"{folder}/graph")
    G = nx.from_pandas_edgelist(edges, "src", "dst") if len(edges) < FEW_EDGES else None
    for name, (column, _, flags, in_networkx) in ALGORITHMS.items():
        command = ["-m", "wg_dask", name.replace("_", "-"), f"{folder}/graph", *flags, "-o", f"{folder}/out.parquet"]
        written = lambda _: values(column)(pd.read_parquet(f"{folder}/out.parquet"))  # noqa: E731
        grid.time(name, "command", lambda: run_python(*command, check=True), written)
        for way, backend in {"backend": "wg_dask", "NetworkX": "networkx"}.items() if G and in_networkx else ():
            G.__networkx_cache__.clear()
            grid.time(name, way, lambda: in_networkx(G, backend=backend))
    grid.show(f"{len(edges):,} edges")


def learning(edges):
    import torch
    from torch_geometric.loader import NodeLoader

    from wg_dask.interop import pyg
    from wg_dask.interop import torch as wg_torch

    grid, rng = Grid(), np.random.default_rng(0)
    vertices = edges.max().max() + 1
    seeds, rows = rng.permutation(vertices)[:SEEDS], rng.random((vertices, DIM), np.float32)
    ids = rng.integers(vertices, size=16 * SEEDS)

    def stepped(step, table):
        """The first rows after one more step from the start, so that repeats do not count."""

        def answer(_):
            table.table.scatter(np.arange(vertices), rows)
            step()
            return table.gather(ids[:100])

        return step, answer

    for way, g in places(edges):
        table, ones = wg.Embedding(rows, wg.SGD(0.1)), np.ones((len(ids), DIM), np.float32)
        grid.time("gather 16,384 rows", way, lambda: table.gather(ids))
        grid.time("step 16,384 rows", way, *stepped(lambda: table.apply_gradients(ids, ones), table))
        grid.time("sample 1,024 seeds", way, lambda: wg.sample_neighbors(g, seeds, FANOUTS, seed=0).nodes)
        grid.time("1,024 walks of 40", way, lambda: wg.random_walks(g, seeds, 40, seed=0))
        loader = wg.NeighborLoader(g, seeds, FANOUTS, features=rows, expand="new", shuffle=False, seed=0)
        grid.time("a batch with features", way, lambda: next(iter(loader)).x[:SEEDS])
        grid.time("neighbours' means", way, lambda: wg.aggregate_neighbors(g, table), lambda means: means.compute())
        grid.time("10 nearest to 100", way, lambda: table.nearest(rows[:100])[1])
        table.close()

    g, table = wg.Graph.from_edges(edges, directed=False), wg.Embedding(rows, wg.SGD(0.1))
    lazy_ids, lazy_seeds = da.from_array(ids), da.from_array(seeds)
    grid.time("gather 16,384 rows", "lazy", lambda: table.gather(lazy_ids).compute())
    grid.time(
        "sample 1,024 seeds",
        "lazy",
        lambda: wg.sample_neighbors(g, lazy_seeds, FANOUTS, seed=0).compute(),
        lambda samples: samples[0].nodes,
    )
    grid.time("1,024 walks of 40", "lazy", lambda: wg.random_walks(g, lazy_seeds, 40, seed=0).compute())

    module, on = wg_torch.Embedding(table), "cuda" if DEVICE == "gpu" else "cpu"
    optimizer, torch_ids, torch_seeds = wg_torch.Optimizer(module), *(torch.tensor(a, device=on) for a in (ids, seeds))
    grid.time("gather 16,384 rows", "PyTorch", lambda: module(torch_ids).detach())
    grid.time("sample 1,024 seeds", "PyTorch", lambda: wg.sample_neighbors(g, torch_seeds, FANOUTS, seed=0).nodes)
    stores, sampler = (pyg.FeatureStore(g, x=rows), pyg.GraphStore(g)), pyg.NeighborSampler(g, FANOUTS)
    node_loader = NodeLoader(stores, sampler, torch.tensor(seeds), batch_size=SEEDS)
    grid.time("a batch with features", "PyG", lambda: next(iter(node_loader)).x[:SEEDS])
    grid.time(
        "step 16,384 rows", "PyTorch", *stepped(lambda: (module(torch_ids).sum().backward(), optimizer.step()), table)
    )
    grid.show(f"{vertices:,} rows of {DIM}")


def main(*scales):
    dask.config.set({"wg-dask.progress": False})
    nx.config.warnings_to_ignore.add("cache")
    for scale in scales or (10, 19 if DEVICE == "gpu" else 16):
        edges = simple_edges(scale)
        with tempfile.TemporaryDirectory() as folder:
            analytics(edges, folder)
        learning(edges)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
