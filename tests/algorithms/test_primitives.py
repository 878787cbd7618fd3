"""The public primitives, against pandas and NetworkX."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
import wg_dask.primitives as p
from tests.algorithms.references import awkward_pair, column, multigraph
from tests.support import computed, skewed_edges

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("directed", [True, False])
def test_whole_graph_reductions_see_each_live_edge_once(directed, npartitions):
    g, graph = awkward_pair(directed, npartitions)
    w, weights = wg.edge("weight"), pd.Series([weight for *_, weight in graph.edges(data="weight")])
    found = p.reduce_edges(g, total=w.sum(), n=wg.count(), mean=w.mean(), most=w.max())
    assert found == pytest.approx({"total": weights.sum(), "n": len(weights), "mean": weights.mean(), "most": 4})


@pytest.mark.parametrize("direction", ["out", "in"])
def test_spreading_negative_floats_finds_the_widest_paths(direction, npartitions):
    edges = skewed_edges(200, 900).astype({"weight": float})
    g = wg.Graph.from_edges(edges, weight="weight", vertices=range(200), npartitions=npartitions)
    source = int(edges["src"].mode()[0])
    g = p.assign(g, narrow=wg.where(p.position() == source, -2.0, np.nan))
    g = p.spread(g, "narrow", lambda narrow: np.maximum(narrow, -wg.edge("weight")), direction)
    near, far = ("src", "dst") if direction == "out" else ("dst", "src")
    expected = np.where(np.arange(200) == source, -2.0, np.inf)
    for _ in range(200):
        np.minimum.at(expected, edges[far], np.maximum(expected[edges[near]], -edges["weight"]))
    assert computed(g.vertices)["narrow"].tolist() == expected.tolist()


def test_a_horizon_stops_offers_and_a_cycle_cannot_lower_values_for_ever():
    g = p.assign(wg.Graph.from_edges({"src": [0, 1, 2, 3], "dst": [1, 2, 3, 0]}), x=wg.where(p.position() == 0, 0, 99))
    assert column(p.spread(g, "x", lambda x: x + 10, horizon=10.5).vertices) == {0: 0, 1: 10, 2: 20, 3: 99}
    assert column(p.spread(g, "x", lambda x: x - 1).vertices) == dict.fromkeys(range(4), 0)


def test_the_best_key_is_that_of_a_groupby(npartitions):
    edges = skewed_edges(100, 3000).assign(weight=np.arange(3000) % 4)
    people = pd.DataFrame({"vertex": range(100), "team": np.arange(100) % 7, "on": np.arange(100) % 3 > 0})
    g = wg.Graph.from_edges(edges, weight="weight", vertices=people, npartitions=npartitions)
    found = p.best_neighbor_key(g, "team", wg.edge("weight"), lambda tally: tally - 2 * wg.dst("team"), "on")
    found = computed(found.vertices)
    votes = edges.assign(team=edges["dst"] % 7).groupby(["src", "team"])["weight"].sum()
    for v, own, on, best, margin in found.itertuples(index=False):
        if not on or v not in votes:
            assert (best, margin) == (-1, 0)
            continue
        scores = {team: tally - 2 * team for team, tally in ({own: 0} | votes[v].to_dict()).items()}
        assert (best, margin) == (max(sorted(scores), key=scores.get), max(scores.values()) - scores[own])


@pytest.mark.parametrize("active", [None, "on"])
def test_a_vertex_whose_arcs_are_all_filtered_out_has_no_best_key(active, npartitions):
    # Vertex 0 is a hub, whose row is tallied in another way.
    edges = pd.DataFrame({"src": [0] * 40_000 + [1, 2, 2, 3], "dst": [3] * 40_000 + [3, 3, 1, 1]})
    people = {"vertex": range(4), "team": [0, 1, 2, 3], "on": [True, True, True, False]}
    g = wg.Graph.from_edges(edges, vertices=people, npartitions=npartitions).filter(wg.dst() != 3)
    found = computed(p.best_neighbor_key(g, "team", active=active).vertices)
    assert list(found) == [*people, "best", "margin"]
    assert found["best"].tolist() == [-1, -1, 1, -1 if active else 1]
    assert found["margin"].tolist() == [0, 0, 1, 0 if active else 1]


def test_triangles_sum_the_edges_that_face_each_corner(npartitions, tmp_path):
    edges = skewed_edges(60, 700, skew=2).assign(weight=np.arange(700) % 9 - 3)
    g = wg.Graph.from_edges(edges, weight="weight", directed=False, duplicates="max", npartitions=npartitions)
    graph = nx.Graph(multigraph(computed(g.edges).query("src != dst"), False))
    expected = {v: graph.subgraph(graph[v]).size("weight") for v in graph}
    g.save(tmp_path)
    for same in (g, pickle.loads(pickle.dumps(g)), wg.Graph.open(tmp_path)):
        assert column(p.sum_triangles(same, "facing", wg.edge("weight")).vertices) == expected


def test_a_sweep_may_differ_each_time_and_may_run_steps_at_once():
    factors = iter([2, 3, 5, 7])

    def sweep(g):
        g = p.spread(p.assign(g, x=p.vertex("x") * next(factors)), "x", lambda x: x)
        return p.assign(g, change=p.vertex("x").sum())

    g = p.assign(wg.Graph.from_edges({"src": [1], "dst": [2]}), x=p.vertex("vertex"))
    assert column(p.iterate(g, sweep, max_iter=4).vertices) == {1: 210, 2: 210}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: p.assign(g, x=wg.src()), TypeError, "no value in a formula over vertices"),
        (lambda g: p.assign(g, x=p.vertex("name")), TypeError, "x must give numbers"),
        (lambda g: p.assign(g, vertex=1), ValueError, "a name other than 'vertex'"),
        (lambda g: p.assign(g, m=p.position().mean()), ValueError, "cannot be a mean"),
        (lambda g: p.read_total(g, "m"), KeyError, "no total 'm'"),
        (lambda g: p.position("edge"), ValueError, "side must be"),
        (lambda g: p.reduce_per_vertex(g, "out", x=p.vertex("far").sum()), TypeError, "formula over edges"),
        (lambda g: p.reduce_per_vertex(g, "up", x=wg.count()), ValueError, "direction must be"),
        (lambda g: g.filter(p.position() > 0), TypeError, "formula over edges"),
        (lambda g: g.groupby(wg.src()).agg(x=p.position().sum()), TypeError, "formula over edges"),
        (lambda g: p.look_up(g, "x", "name", "far").vertices.compute(), IndexError, "'far' has 2"),
        (lambda g: p.best_neighbor_key(g, "far").vertices.compute(), IndexError, "'far' has 2"),
        (lambda g: p.best_neighbor_key(g, "far", 0.5), TypeError, "weight must give whole numbers"),
        (lambda g: p.best_neighbor_key(g, "far", active="far"), TypeError, "active must give booleans"),
        (lambda g: p.best_neighbor_key(g, "far", score=lambda t: wg.edge("weight")), TypeError, "not an edge"),
        (lambda g: p.spread(g, "far", lambda x: x + 0.5), TypeError, "offer must give whole numbers"),
        (lambda g: p.sum_triangles(g, "x"), ValueError, "to_undirected"),
        (lambda g: p.iterate(g, lambda g: g), ValueError, "total called 'change'"),
    ],
)
def test_misuse_is_named(call, error, message):
    people = {"vertex": [1, 2], "name": ["a", "b"], "far": [0, 2]}
    with pytest.raises(error, match=message):
        call(wg.Graph.from_edges({"src": [1], "dst": [2], "w": [1]}, weight="w", vertices=people))


def test_the_two_ends_and_a_total_may_come_from_one_assignment(device):
    g = wg.Graph.from_edges({"src": [0, 1, 2, 3], "dst": [1, 2, 0, 0]})
    g = p.assign(g, x=p.position() + 1, y=p.position() * 2, t=p.position().sum())
    x, y, t = wg.src("x"), wg.dst("y"), p.total("t")
    found = p.reduce_per_vertex(g, "in", a=(x * y).sum(), b=(t * x + y).sum()).vertices.compute()
    assert (found["a"].tolist(), found["b"].tolist()) == ([0, 2, 8, 0], [42, 8, 16, 0])
    katz = wg.katz(g.filter(x < y), alpha=0.5, normalized=False).compute()
    assert katz["katz"].tolist() == [1, 1.5, 1.75, 1]
