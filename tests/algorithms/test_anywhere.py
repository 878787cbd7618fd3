"""The same answers under a budget of a quarter of the edges, and on two workers."""

import gc

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import wg_dask as wg
from tests.support import computed, skewed_edges
from wg_dask.runtime.store import store

LIMIT = 1 << 20
RUNS = {
    "connected_components": lambda g: wg.connected_components(g.filter(wg.edge("weight") < 0.002)),
    "bfs": lambda g: wg.bfs(g.filter(wg.edge("weight") < 0.05), 0),
    "bfs_in": lambda g: wg.bfs(g, [0, 1], "in"),
    "sssp": lambda g: wg.sssp(g, 0),
    "louvain": lambda g: wg.louvain(g, tol=0.3),
    "leiden": lambda g: wg.leiden(g, tol=0.5, max_level=2),
    "label_propagation": lambda g: wg.label_propagation(g, 2),
    "modularity": lambda g: wg.modularity(g, {v: v // 50 for v in range(g.num_vertices)}),
    "triangles": wg.triangles,
    "clustering": wg.clustering,
    "core_number": wg.core_number,
    "katz": lambda g: wg.katz(g, tol=0, max_iter=3),
    "hits": lambda g: wg.hits(g, tol=0, max_iter=3),
}


def clustered(vertices, count):
    """Hubs, and communities of 50."""
    edges = skewed_edges(vertices, count, skew=2).astype({"weight": float})
    inside = edges["src"] - edges["src"] % 50 + edges["dst"] % 50
    return edges.assign(dst=edges["dst"].where(np.arange(count) % 8 == 0, inside))


def answers(edges, directed, **options):
    g = wg.Graph.from_edges(edges, weight="weight", directed=directed, duplicates="keep", **options)
    results = {name: run(g) for name, run in RUNS.items()}
    return {name: pd.DataFrame([r]) if isinstance(r, float) else computed(r) for name, r in results.items()}


def assert_same(found, expected):
    for name in RUNS:
        exact = name not in ("katz", "hits", "modularity")
        pd.testing.assert_frame_equal(
            found[name], expected[name], check_exact=exact, obj=name, **({} if exact else {"rtol": 1e-9})
        )


@pytest.mark.parametrize("directed", [True, False])
def test_edges_four_times_the_budget_give_the_same_answers(directed, device, budget):
    # An arc is stored as a position and a float64.
    edges, tier = (
        clustered(1000, 4 * LIMIT // 12 // (1 if directed else 2) + 5000),
        "host" if device == "cpu" else "device",
    )
    expected = answers(edges, directed)
    gc.collect()
    with budget(LIMIT):
        wg.memory_stats(reset=True)
        assert_same(answers(edges, directed), expected)
    stats = wg.memory_stats()
    assert stats["moved"]["disk_to_host" if device == "cpu" else "host_to_device"] > 20 * LIMIT
    assert stats[tier]["peak"] - store.tiers[tier].buffers <= LIMIT


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("directed", [True, False])
def test_two_workers_give_the_same_answers(directed, device, two_workers):
    edges = clustered(500, 6000)
    with Client(two_workers) as client:
        before = client.run(lambda dask_worker: dask_worker.state.executed_count)
        found = answers(edges, directed, npartitions=2 + directed)
        after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] + 100 for worker in after)
    assert_same(found, answers(edges, directed))


@pytest.mark.xdist_group("cluster")
def test_long_walks_and_idle_workers_on_a_cluster(device, two_workers):
    order = np.random.default_rng(0).permutation(20_000)
    with Client(two_workers) as client:
        path = wg.Graph.from_edges({"src": order[:-1], "dst": order[1:]}, directed=False)
        before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        assert computed(wg.bfs(path, order[0]))["distance"].tolist() == np.argsort(order).tolist()
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) < before + 300
        assert computed(wg.core_number(wg.Graph.from_edges({"src": [1], "dst": [2]})))["core_number"].tolist() == [1, 1]
