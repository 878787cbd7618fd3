"""Searches, peeling and components: their options, and the work that they do."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse.csgraph

import wg_dask as wg
from tests.algorithms.references import awkward_pair, column
from tests.support import computed, skewed_edges

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("depth", [0, 1, 2, 10**20])
def test_several_sources_and_a_depth_limit(depth, npartitions):
    g, graph = awkward_pair(True, npartitions)
    sources = list(graph)[:40:8]
    expected = nx.multi_source_dijkstra_path_length(graph, sources, depth, lambda *edge: 1)
    assert column(wg.bfs(g, np.array(sources * 2), max_depth=depth)) == expected
    assert column(wg.sssp(g, sources)) == nx.multi_source_dijkstra_path_length(graph, sources)
    assert column(wg.bfs(g, [])) == {}


@pytest.mark.parametrize("npartitions", [1, 3])
def test_a_path_of_a_million_takes_few_launches_and_few_passes(launches, npartitions):
    order = np.random.default_rng(0).permutation(10**6)
    edges = {"src": order[:-1], "dst": order[1:], "weight": np.full(len(order) - 1, 0.5)}
    g = wg.Graph.from_edges(edges, weight="weight", directed=False, npartitions=npartitions)
    steps = np.argsort(order)
    for run, expected in [
        (lambda: wg.connected_components(g), 0),
        (lambda: wg.bfs(g, order[0]), steps),
        (lambda: wg.sssp(g, order[0]), steps / 2),
        (lambda: wg.core_number(g), 1),
    ]:
        launches.clear()
        assert (computed(run()).iloc[:, 1] == expected).all()
        assert launches.pop("work") < 20 * len(order)
        assert launches.total() < 500


def test_a_search_reads_only_its_frontiers_arcs_when_they_are_out_of_core(launches, budget):
    clique, tail = skewed_edges(500, 400_000, skew=1)[["src", "dst"]], np.arange(499, 5000)
    edges = {"src": np.r_[clique["src"], tail[:-1]], "dst": np.r_[clique["dst"], tail[1:]]}
    with budget("1MB"):
        g = wg.Graph.from_edges(edges)
        launches.clear()
        wg.memory_stats(reset=True)
        assert computed(wg.bfs(g, 499))["distance"].max() == 4500
    assert launches["work"] < 2 * len(edges["src"])
    assert max(wg.memory_stats()["moved"].values()) < 5 * 4 * len(edges["src"])


def test_large_frontiers_pull_once_the_reversed_arcs_are_there(launches, npartitions):
    g = wg.Graph.from_edges(skewed_edges(20_000, 300_000), npartitions=npartitions)
    source = int(g.ids([0])[0])
    pushed = computed(wg.bfs(g, source))
    assert (launches["pull"], launches["push"] > 0) == (0, True)
    wg.bfs(g, source, "in")
    launches.clear()
    assert computed(wg.bfs(g, source)).equals(pushed)
    assert launches["pull"]
    assert launches["push"]


def test_frontiers_too_large_to_list_or_to_relax_at_once_match_scipy(npartitions):
    edges = skewed_edges(200_000, 1_500_000, skew=2).drop_duplicates(["src", "dst"])
    edges["weight"] = edges["weight"].astype(float) + 1e-3
    g = wg.Graph.from_edges(edges, weight="weight", vertices=range(200_000), npartitions=npartitions)
    matrix, source = scipy.sparse.csr_array((edges["weight"], (edges["src"], edges["dst"]))), edges["src"].mode()[0]
    for search, unweighted in ((wg.sssp, False), (wg.bfs, True)):
        expected = scipy.sparse.csgraph.dijkstra(matrix, indices=source, unweighted=unweighted)
        assert np.array_equal(computed(search(g, source))["distance"].astype(float).fillna(np.inf), expected)
    labels = scipy.sparse.csgraph.connected_components(matrix)[1]
    assert np.array_equal(
        computed(wg.connected_components(g))["component"], np.unique(labels, return_index=True)[1][labels]
    )


@pytest.mark.parametrize("depth", [None, 3])
def test_a_large_push_finds_the_least_predecessor_over_live_arcs(launches, device, depth, npartitions):
    edges = skewed_edges(50_001, 1_500_000, skew=2)
    g = wg.Graph.from_edges(edges, weight="weight", vertices=range(50_001), npartitions=npartitions)
    live, source = edges[edges["weight"] > 0.5], edges["src"].mode()[0]
    found = wg.bfs(g.filter(wg.edge("weight") > 0.5), source, max_depth=depth)
    assert bool(launches["push_unseen"]) == (device == "cpu")
    matrix = scipy.sparse.csr_array((live["weight"], (live["src"], live["dst"])), (50_001, 50_001))
    depths = scipy.sparse.csgraph.dijkstra(matrix, indices=source, unweighted=True, limit=depth or np.inf)
    assert np.array_equal(computed(found)["distance"].astype(float).fillna(np.inf), depths)
    nearer = live[np.isfinite(depths[live["dst"]]) & (depths[live["src"]] + 1 == depths[live["dst"]])]
    assert column(found, "predecessor") == nearer.groupby("dst")["src"].min().to_dict()
