import dask
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.algorithms.references import awkward_pair, column, groups, multigraph, propagated_labels, undirected
from tests.support import computed, skewed_edges
from wg_kernels.graphs import tally

pytestmark = pytest.mark.usefixtures("device")
METHODS = [wg.louvain, wg.leiden]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("directed", [True, False])
def test_a_seed_repeats_a_run_on_any_partitions_and_device(method, directed):
    with dask.config.set({"wg-dask.device": "cpu"}):
        g, graph = awkward_pair(directed, 1)
        first = column(method(g, seed=5))
    for npartitions in (1, 8):
        g = awkward_pair(directed, npartitions)[0]
        assert column(method(g, seed=5)) == first
    other, both = method(g, seed=6), undirected(graph)
    assert column(other) != first
    theirs = nx.community.louvain_communities(both, seed=0)
    assert nx.community.modularity(both, groups(other)) > 0.98 * nx.community.modularity(both, theirs)


def ring_of_cliques(cliques, size):
    graph = nx.ring_of_cliques(cliques, size)
    return nx.to_pandas_edgelist(graph, "src", "dst")


@pytest.mark.parametrize("method", METHODS)
def test_resolution_levels_and_weights_decide_what_is_merged(method):
    edges = ring_of_cliques(100, 4)
    g, cliques = wg.Graph.from_edges(edges, directed=False), [set(range(i, i + 4)) for i in range(0, 400, 4)]
    assert len(groups(method(g, seed=None))) < 50
    assert groups(method(g, resolution=10)) == cliques
    assert len(groups(method(g, max_level=1))) >= 100
    assert len(groups(method(g, resolution=0))) == 1
    for scale in (1e-300, 1e300):
        light = edges.assign(weight=scale * np.where(edges["src"] // 4 == edges["dst"] // 4, 1, 1e-3))
        assert groups(method(wg.Graph.from_edges(light, weight="weight", directed=False))) == cliques


@pytest.mark.parametrize("directed", [True, False])
def test_modularity_takes_labels_in_any_form(directed, npartitions):
    g, graph = awkward_pair(directed, npartitions)
    labels = {v: f"team {v % 5}" for v in graph}
    parts = [{v for v in graph if v % 5 == i} for i in range(5)]
    frame = pd.DataFrame({"vertex": list(labels), "team": list(labels.values())})
    expected = nx.community.modularity(undirected(graph), parts, resolution=0.7)
    for form in (labels, pd.Series(labels), frame):
        assert wg.modularity(g, form, 0.7) == pytest.approx(expected, abs=1e-12)
    unweighted = nx.community.modularity(undirected(graph), parts, weight=None)
    assert wg.modularity(g.join(frame), "team", weight=None) == pytest.approx(unweighted, abs=1e-12)


def test_hubs_vote_as_other_vertices_do(monkeypatch, npartitions):
    edges = skewed_edges(3000, 30_000, skew=8)
    g = wg.Graph.from_edges(edges, weight="weight", npartitions=npartitions)
    communities, used = computed(wg.louvain(g)), []
    pick = tally._pick_for_hubs
    monkeypatch.setattr(tally, "LONGEST_ROW", 1)
    monkeypatch.setattr(tally, "_pick_for_hubs", lambda *arguments: used.append(pick(*arguments)))
    assert column(wg.label_propagation(g, 3)) == propagated_labels(multigraph(edges, True), 3)
    assert computed(wg.louvain(g)).equals(communities)
    assert used


@pytest.mark.parametrize("method", [*METHODS, wg.label_propagation])
def test_a_slot_for_every_key_gives_what_hashing_does(monkeypatch, method, npartitions):
    edges = skewed_edges(3000, 200_000).assign(weight=np.arange(200_000) % 4)
    edges["dst"] = np.where(edges.index % 5, edges["src"] // 50 * 50 + edges["dst"] % 50, edges["dst"])
    g = wg.Graph.from_edges(edges, weight="weight", directed=False, duplicates="keep", npartitions=npartitions)
    g = g.filter(wg.edge("weight") != 2)
    direct = computed(method(g))
    monkeypatch.setattr(tally.Tables, "of", lambda *arguments: None)
    assert computed(method(g)).equals(direct)
