import pickle
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import on_host, skewed_edges
from wg_dask.sampling import sampler
from wg_dask.sampling.index import index_of

EDGES = skewed_edges(400, 12_000).assign(src=lambda e: 3 * e.src - 50, dst=lambda e: 3 * e.dst - 50)
EDGES.loc[::7, "weight"] = 0
VERTICES = np.arange(401) * 3 - 50
SEEDS = np.concatenate([VERTICES[::9], VERTICES[[400, 0, 0]], EDGES["src"].mode(), EDGES["dst"].mode()])


def graph(directed=True, **options):
    return wg.Graph.from_edges(
        EDGES, weight="weight", directed=directed, vertices=VERTICES, duplicates="keep", **options
    )


def arrays(s):
    return [on_host(a).tolist() for a in (s.nodes, s.positions, *(a for layer in s.layers for a in layer))]


def assert_is_a_sample(s, g, seeds, fanouts, weight=None, direction="out", expand="all"):
    """Holds it to the graph's own list of edges."""
    edges, nodes = g.edges.compute(), on_host(s.nodes)
    edges = edges[edges[weight] > 0] if weight else edges
    arcs = edges.rename(columns={"src": "dst", "dst": "src"}) if direction == "in" else edges
    if not g.directed:
        arcs = pd.concat([arcs, arcs[arcs.src != arcs.dst].rename(columns={"src": "dst", "dst": "src"})])
    rows = {vertex: dict(row["dst"]) for vertex, row in arcs.groupby("src")}
    reached, first = list(seeds), 0
    assert len(s.layers) == len(fanouts)
    for k, layer in zip(fanouts, s.layers, strict=True):
        offsets, centres, neighbors, ids = map(on_host, (layer.offsets, layer.centers, layer.neighbors, layer.edge_ids))
        own = range(first, len(reached))
        sizes = [len(rows.get(reached[i], ())) for i in own]
        assert np.diff(offsets).tolist() == [size if k < 0 else min(size, k) for size in sizes]
        assert (offsets[0], centres.tolist()) == (0, np.repeat(own, np.diff(offsets)).tolist())
        assert len(set(zip(centres, ids, strict=True))) == len(ids)
        assert nodes[neighbors].tolist() == [rows[nodes[c]][i] for c, i in zip(centres, ids, strict=True)]
        first = len(reached) if expand == "new" else 0
        reached += [v for v in dict.fromkeys(nodes[neighbors].tolist()) if v not in set(reached)]
        assert neighbors.tolist() == [reached.index(v) for v in nodes[neighbors].tolist()]
    assert nodes.tolist() == reached
    assert on_host(s.positions).tolist() == g.positions(reached).tolist()


@pytest.mark.parametrize("kind", ["directed", "undirected", "masked", "undirected, masked"])
@pytest.mark.parametrize("direction", ["out", "in"])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_sample_has_the_right_edges_in_the_right_places(device, kind, direction, weight):
    g = graph("undirected" not in kind, npartitions=3)
    g = g.filter((wg.edge("weight") < 0.7) & (wg.src() != 1)) if "masked" in kind else g
    for fanouts, expand in [([3, 2], "all"), ([5, 0, 1], "all"), ([70, 2], "new"), ([1, -1], "new"), ([], "all")]:
        options = {"weight": weight, "direction": direction, "expand": expand}
        assert_is_a_sample(wg.sample_neighbors(g, SEEDS, fanouts, seed=1, **options), g, SEEDS, fanouts, **options)


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("direction", ["out", "in"])
def test_one_seed_gives_one_sample_everywhere(target, npartitions, weight, direction):
    def draw(g, seeds=SEEDS):
        return [arrays(wg.sample_neighbors(g, seeds, f, weight, direction, seed=7)) for f in ([6, 3, 2], [100, 20])]

    with dask.config.set({"wg-dask.device": "cpu"}):
        expected = draw(graph(npartitions=1), SEEDS.tolist())
    g = graph(npartitions=npartitions)
    for seeds in (SEEDS, SEEDS, target.xp.asarray(SEEDS, np.int32), target.xp.asarray(SEEDS, np.int32)):
        assert draw(g, seeds) == expected
    assert arrays(wg.sample_neighbors(g, SEEDS, [6, 3, 2], weight, direction, seed=8)) != expected[0]


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("tier", ["host", "disk"])
def test_a_graph_in_a_slower_tier_gives_the_same_sample(target, weight, tier, monkeypatch):
    edges = skewed_edges(3000, 600_000, skew=2)

    def draw():
        g = wg.Graph.from_edges(edges, weight="weight")
        found = [arrays(wg.sample_neighbors(g, target.xp.arange(40), [9, 4], weight, "in", seed=s)) for s in (1, 2)]
        walks = [wg.random_walks(g, np.arange(300), 6, p, 1 / p, 3, weight).tolist() for p in (0.5, 1)]
        walks.append(wg.random_walks(g.filter(wg.src() > 600), np.arange(300, 900), 40, seed=1).tolist())
        return found, walks, index_of(g, "in", weight).topology.indices.whole.location

    *expected, _ = draw()
    budgets = {"wg-dask.device-memory": "3MB"} if target.name == "gpu" else {"wg-dask.host-memory": "3MB"}
    if tier == "disk" and target.name == "gpu":
        # The host's least budget beside a GPU would hold a graph of this size.
        monkeypatch.setattr("wg_dask.tensor.whole.FIXED_SHARE", 0)
    with dask.config.set(budgets):
        assert draw() == (*expected, tier if target.name == "gpu" else "disk")


def test_batches_of_one_size_class_share_a_recording(target):
    g, rng = graph(), np.random.default_rng(0)
    for count in (40, 64, 33, 50):
        seeds = rng.choice(VERTICES, count)
        s = wg.sample_neighbors(g, target.xp.asarray(seeds), [4, 3], seed=count)
        assert isinstance(s.nodes, target.array_type)
        assert arrays(s) == arrays(wg.sample_neighbors(g, seeds.tolist(), [4, 3], seed=count))
        with pytest.raises(KeyError, match="seeds has 2, which is not a vertex"):
            wg.sample_neighbors(g, target.xp.asarray([*seeds[1:], 2]), [4, 3])
        wg.sample_neighbors(g, target.xp.asarray(seeds), [4, 3])


@pytest.mark.parametrize("headroom", [0.5, 1.1, 1.9, 5])
def test_a_guess_at_the_size_changes_no_sample_and_wastes_at_most_half(target, monkeypatch, headroom):
    monkeypatch.setattr(sampler, "HEADROOM", headroom)
    g, busy, lonely = graph(), VERTICES[:40], VERTICES[[400] * 40]
    for seed, seeds in enumerate([busy, busy, busy, lonely, lonely, busy]):
        s = wg.sample_neighbors(g, target.xp.asarray(seeds), [4, 3], seed=seed)
        assert arrays(s) == arrays(wg.sample_neighbors(g, seeds.tolist(), [4, 3], seed=seed))
        used = sum(map(np.size, arrays(s)))
        assert len(s._data) <= 2 * used + 4
        assert not s._data[used:].any()
        assert len(pickle.loads(pickle.dumps(s))._data) == used


def test_threads_share_a_graph(device):
    g = graph()

    def draw(seed):
        return arrays(wg.sample_neighbors(g, SEEDS, [4, 4], seed=seed % 3))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, range(30))) == [draw(seed) for seed in range(3)] * 10


def test_a_fanout_above_1024(device):
    g = wg.Graph.from_edges({"src": np.zeros(9000, int), "dst": np.arange(9000), "w": np.arange(9000.0)}, weight="w")
    for weight in (None, "weight"):
        assert_is_a_sample(wg.sample_neighbors(g, [0, 0], [1500], weight), g, [0, 0], [1500], weight)
    assert len(wg.sample_neighbors(g, [0], [2**40]).edge_ids) == 9000


@pytest.mark.parametrize(
    "ids",
    [["b", "é", "a"], np.array([2**63 + 1, 5, 2**64 - 1], np.uint64), np.array([-7, 2**60, 3]), [2, 0, 1]],
    ids=str,
)
def test_ids_come_back_as_given(device, ids):
    g = wg.Graph.from_edges({"src": ids[:2], "dst": ids[1:]})
    s = wg.sample_neighbors(g, ids[2:], [1, 1], direction="in", expand="new")
    assert s.nodes.tolist() == list(ids[::-1])
    frame = pickle.loads(pickle.dumps(s)).to_frame()
    assert frame.to_dict("list") == {"hop": [0, 1], "src": [ids[1], ids[0]], "dst": [ids[2], ids[1]]}
    pd.testing.assert_frame_equal(frame[["src", "dst"]], g.edges.compute().loc[frame.index], check_dtype=False)


def test_empty_graphs_and_seed_lists(device):
    nothing = wg.Graph.from_edges({"src": [], "dst": []})
    for g, seeds in [(nothing, []), (graph(), np.array([], int)), (graph().filter(wg.edge("weight") > 2), SEEDS)]:
        s = wg.sample_neighbors(g, seeds, [2, -1], "weight" if g is not nothing else None)
        assert (s.nodes.tolist(), len(s.to_frame())) == (list(seeds), 0)
        assert [layer.offsets.tolist() for layer in s.layers] == [[0] * (len(seeds) + 1)] * 2
    with pytest.raises(KeyError):
        wg.sample_neighbors(nothing, np.array([0]), [1])


def test_no_seed_differs_on_each_call_but_a_lazy_sample_does_not(device):
    g, lazy_seeds = graph(), da.from_array(SEEDS, 20)
    assert arrays(wg.sample_neighbors(g, SEEDS, [2])) != arrays(wg.sample_neighbors(g, SEEDS, [2]))
    lazy = wg.sample_neighbors(g, lazy_seeds, [3, 2])
    pd.testing.assert_frame_equal(lazy.to_frame().compute(), lazy.to_frame().compute())
    for s, seeds in zip(dask.compute(lazy.persist())[0], np.split(SEEDS, [20, 40]), strict=True):
        assert_is_a_sample(s, g, seeds, [3, 2])
    one_hop = wg.sample_neighbors(g, lazy_seeds, [3], seed=5).to_frame().compute()
    assert one_hop.pop("batch").unique().tolist() == [0, 1, 2]
    pd.testing.assert_frame_equal(one_hop, wg.sample_neighbors(g, SEEDS, [3], seed=5).to_frame())
    series = dd.from_pandas(pd.Series(SEEDS), 2)
    assert len(wg.sample_neighbors(g, series, [3]).to_frame().compute()) == len(one_hop)


@pytest.mark.xdist_group("cluster")
def test_a_cluster_gives_the_same_samples_and_walks(cluster):
    from distributed import Client

    def draw():
        g, lazy = graph(directed=False), da.from_array(SEEDS, 20)
        samples = [
            wg.sample_neighbors(g, SEEDS, [4, 2], "weight", seed=1),
            *wg.sample_neighbors(g, lazy, [4, 2], seed=1).compute(),
        ]
        return [*map(arrays, samples), wg.random_walks(g, lazy, 3, 2, 0.5, seed=1).compute().tolist()]

    expected = draw()
    with Client(cluster):
        assert draw() == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fanouts": [-2]}, ValueError, "each of fanouts"),
        ({"fanouts": [1.5]}, ValueError, "each of fanouts"),
        ({"direction": "both"}, ValueError, "direction must"),
        ({"expand": "old"}, ValueError, "expand must"),
        ({"seed": -1}, ValueError, "seed must"),
        ({"weight": "size"}, KeyError, "no edge attribute 'size'"),
        ({"weight": "loss"}, ValueError, "'loss' has -1.0"),
        ({"weight": "endless"}, ValueError, "'endless' has inf"),
        ({"weight": "gap"}, ValueError, "gap"),
        ({"weight": "word"}, TypeError, "must name numbers"),
        ({"seeds": ["a"]}, TypeError, "seeds holds string"),
        ({"seeds": np.array([0.0])}, TypeError, "seeds holds"),
        ({"seeds": da.ones(2)}, TypeError, "of the graph's kind of id"),
        ({"seeds": 0}, TypeError, "must be a list"),
        ({"seeds": np.array([5])}, KeyError, "seeds has 5"),
    ],
)
def test_bad_arguments(device, options, error, message):
    attrs = {"loss": [1, -1], "endless": [1, np.inf], "gap": [1, np.nan], "word": ["a", "b"]}
    g = wg.Graph.from_edges({"src": [0, 0], "dst": [1, 2], **attrs}, attrs=list(attrs))
    with pytest.raises(error, match=message):
        wg.sample_neighbors(g, **{"seeds": [0], "fanouts": [1], **options})


def test_a_sample_past_the_budget_is_refused():
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": "4MB"}):
        g = graph()
        with pytest.raises(MemoryError, match="use fewer seeds"):
            wg.sample_neighbors(g, np.repeat(EDGES["src"].mode(), 1000), [-1])
        assert_is_a_sample(wg.sample_neighbors(g, SEEDS, [2]), g, SEEDS, [2])


def test_a_sample_past_the_limits_is_refused():
    star = wg.Graph.from_edges({"src": np.zeros(2**15, int), "dst": np.arange(2**15)}, directed=False)
    with pytest.raises(ValueError, match=r"the limit is 2\*\*30"):
        wg.sample_neighbors(star, np.zeros(2**16, int), [-1])
    with pytest.raises(ValueError, match="1,001 hops, and the limit is 1,000"):
        wg.sample_neighbors(star, [0], [1] * 1001)


def test_from_csr_takes_tensors(device):
    arrays = [wg.Tensor.from_array(values, npartitions=2) for values in ([0, 2, 3, 3], [2, 1, 0], [0.5, 1.5, 2.5])]
    assert wg.Graph.from_csr(*arrays).edges.compute().to_numpy().tolist() == [[0, 1, 1.5], [0, 2, 0.5], [1, 0, 2.5]]
