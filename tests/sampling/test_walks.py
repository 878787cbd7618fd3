import dask
import dask.array as da
import networkx as nx
import numpy as np
import pytest

import wg_dask as wg
from tests.support import on_host, skewed_edges


@pytest.mark.parametrize("weight", [None, "weight"])
def test_walks_follow_live_edges_and_are_the_same_everywhere(target, npartitions, weight):
    edges = skewed_edges(300, 1500) * [2, 2, 1]
    starts = np.unique(edges["src"])

    def walks(put, **options):
        g = wg.Graph.from_edges(edges, weight="weight", **options).filter(wg.edge("weight") > 0.2)
        return wg.random_walks(g, put(starts), 12, 0.5, 3, seed=2, weight=weight)

    found = on_host(walks(target.xp.asarray, npartitions=npartitions))
    live = set(zip(*edges[edges.weight > 0.2][["src", "dst"]].to_numpy().T, strict=True))
    ends = {(v, -1) for v in [-1, *edges["src"], *edges["dst"]] if v not in {src for src, _ in live}}
    assert found[:, 0].tolist() == starts.tolist()
    assert set(zip(found[:, :-1].ravel(), found[:, 1:].ravel(), strict=True)) <= live | ends
    with dask.config.set({"wg-dask.device": "cpu"}):
        assert walks(lambda ids: da.from_array(ids, 50)).compute().tolist() == found.tolist()


def test_a_walk_that_ends_is_never_taken_for_a_vertex(device):
    words = wg.Graph.from_edges({"src": ["a"], "dst": ["b"]})
    assert wg.random_walks(words, ["a"], 2).tolist() == [["a", "b", None]]
    assert wg.random_walks(words, [], 2).shape == (0, 3)
    signed = wg.Graph.from_edges({"src": [4], "dst": [-1]})
    assert wg.random_walks(signed, [4], 1).tolist() == [[4, -1]]
    with pytest.raises(ValueError, match="positions=True"):
        wg.random_walks(signed, [4], 2)
    assert wg.random_walks(signed, [4], 2, positions=True).tolist() == [[1, 0, -1]]
    for options, message in [({"p": 0}, "p must"), ({"q": np.inf}, "q must"), ({"length": -1}, "length must")]:
        with pytest.raises(ValueError, match=message):
            wg.random_walks(signed, [4], **{"length": 1, **options})


@pytest.mark.parametrize(("location", "options"), [("auto", {}), ("disk", {"p": 0.5, "q": 2, "dim": 32})])
def test_node2vec_recovers_planted_communities(device, location, options):
    planted = nx.planted_partition_graph(8, 100, 0.12, 0.005, seed=0)
    names = np.random.default_rng(0).permutation(800) * 5
    src, dst = names[np.array(planted.edges).T]
    g = wg.Graph.from_edges({"src": src, "dst": dst}, directed=False)
    e = wg.node2vec(g, seed=0, location=location, **options)
    community = dict(zip(names, np.arange(800) // 100, strict=True))
    labels = np.array([community[vertex] for vertex in e.ids])
    nearest = e.nearest(e.compute(), k=2)[0][:, 1]
    assert (labels[nearest] == labels).mean() >= 0.95
    untrained = wg.Embedding(e.shape)
    assert (labels[untrained.nearest(untrained.compute(), k=2)[0][:, 1]] == labels).mean() < 0.2


def test_a_seed_repeats_node2vec_and_dead_ends_do_no_harm(device):
    g = wg.Graph.from_edges({"src": ["a", "b"], "dst": ["b", "c"]}, vertices=list("abcd"))
    first, second, other = (wg.node2vec(g, 4, seed, walks=3).compute() for seed in (1, 1, 2))
    assert np.isfinite(first).all()
    assert first.tolist() == second.tolist() != other.tolist()
    assert wg.node2vec(wg.Graph.from_edges({"src": [], "dst": []}), 4).shape == (0, 4)


def test_walks_that_cannot_fit_are_refused():
    g = wg.Graph.from_edges({"src": [0], "dst": [1]})
    with pytest.raises(ValueError, match="the limit is 16,777,216"):
        wg.random_walks(g, [0], 10**9)
    with pytest.raises(MemoryError, match=r"the walks would take 72\.76 TiB.*Dask array"):
        wg.random_walks(g, np.zeros(10**6, int), 10**7)
    with pytest.raises(MemoryError, match="use a smaller length"):
        wg.node2vec(g, length=10**7)
