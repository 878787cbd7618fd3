"""``check_op`` on every built-in operator."""

import dataclasses
import importlib
import pkgutil

import dask
import dask.array as da
import numpy as np
import pytest

import wg_dask as wg
import wg_dask.primitives as p
from tests.algorithms.test_anywhere import answers as algorithms
from tests.algorithms.test_anywhere import clustered
from tests.operators.examples import by_key
from tests.runtime.test_budgets import answers as reductions
from tests.runtime.test_budgets import people
from tests.support import skewed_edges
from wg_dask.graph.sources import pick_chunk
from wg_dask.ops.operator import registry
from wg_dask.ops.table import Table
from wg_dask.runtime.config import inherited, settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch


def graphs(folder):
    sparse, dense = skewed_edges(300_000, 300_000), skewed_edges(300, 300_000)
    for edges, count, directed in ((sparse, 1, True), (sparse, 3, False), (dense, 3, True)):
        options = {"npartitions": count, "directed": directed, "duplicates": "keep" if directed else "sum"}
        g = wg.Graph.from_edges(edges, weight="weight", **options).join(people(300_000))
        yield reductions(g), g.subgraph(g.ids(np.arange(200)))
        g.filter(wg.src("x") > 0.5).save(folder / "g")
        yield wg.Graph.open(folder / "g").persist().num_edges
        yield wg.Graph.from_edges(edges[["src", "dst"]] * 2**40, npartitions=count, directed=directed).edges.compute()


def the_rest():
    edges = skewed_edges(20_000, 100_000)
    g = wg.Graph.from_edges(edges.astype({"src": np.int32}), weight="weight", npartitions=2)
    yield wg.sample_neighbors(g, g.ids(np.arange(50)), [3], weight="weight", direction="in", seed=0).edge_ids
    yield wg.Graph.from_csr(np.arange(0, 100_001, 5), edges["dst"].to_numpy() % 20_000)
    yield wg.transform_reduce_e_by_src_key(g, "vertex", lambda *values: 1, do_expensive_check=True).compute()
    yield p.look_up(p.assign(g, other=p.position() // 2), "half", "vertex", "other").vertices.compute()
    yield dask.compute(*by_key(edges["src"].to_numpy(), da.from_array(edges["weight"].to_numpy(), 30_000)))
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": "16MB"}):
        yield g.groupby(wg.src(), wg.dst()).agg(n=wg.count()).compute()
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": "4MB"}):
        yield wg.sample_neighbors(
            wg.Graph.from_edges(skewed_edges(999, 50_000, skew=1), directed=False), [0], [3], seed=0
        ).nodes
    chunk = Table.of(x=np.arange(5))
    yield fetch([pick_chunk(Node.holding((chunk,)), index=0, spec=chunk.spec)], len)


def as_if_on_two_workers():
    """The steps that merge workers' results, run here, where they can be measured."""
    token = inherited.set(dataclasses.replace(settings(), workers=("a", "b")))
    try:
        g = wg.Graph.from_edges(clustered(50_000, 150_000), weight="weight")
        runs = wg.connected_components, wg.triangles, lambda g: wg.bfs(g, 0), lambda g: wg.label_propagation(g, 1)
        return dask.compute(*(run(g) for run in runs), g.degrees(), wg.pagerank(g, tol=0, max_iter=1))
    finally:
        inherited.reset(token)


@pytest.mark.usefixtures("no_cluster", "device")
def test_every_built_in_keeps_to_its_word(tmp_path):
    checked = {
        *wg.check_op(lambda: [*graphs(tmp_path), *the_rest()]),
        *wg.check_op(algorithms, clustered(50_000, 150_000), True, vertices=range(50_000), npartitions=2),
        *wg.check_op(as_if_on_two_workers),
    }
    for module in pkgutil.walk_packages(wg.__path__, "wg_dask."):
        if module.name.split(".")[1] in ("graph", "io", "operators", "ops", "sampling"):
            importlib.import_module(module.name)
    assert {name for name, op in registry.items() if op.run.__module__.startswith("wg_dask.")} - checked == set()
