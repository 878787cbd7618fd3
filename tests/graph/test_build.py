import pickle
from datetime import date, datetime
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import wg_dask as wg
from tests.support import assert_frames_match, canonical, computed, skewed_edges

pytestmark = pytest.mark.usefixtures("device")

IDS = {
    "negative": np.array([-(2**31), -1, 0, 5, 2**31 - 1], np.int32),
    "above 2^53": np.array([2**53, 2**53 + 1, 2**63 - 1, -(2**63), 3]),
    "unsigned": np.array([0, 1, 2**63, 2**64 - 1, 7], np.uint64),
    "narrow": np.array([-128, 127, 0, 1, 2], np.int8),
    "strings": np.array(["007", "7", "", "é", "NA", "z", "\U0001f600", "\uffff"], object),
}


def rows(frame):
    return list(computed(frame).itertuples(index=False, name=None))


@pytest.mark.parametrize("kind", IDS)
def test_ids_come_back_as_given_in_canonical_order(kind, npartitions):
    rng = np.random.default_rng(0)
    ids = IDS[kind]
    edges = pd.DataFrame({"src": rng.choice(ids, 60), "dst": rng.choice(ids, 60), "weight": rng.integers(3, size=60)})
    g = wg.Graph.from_edges(dd.from_pandas(edges, 4), weight="weight", npartitions=npartitions)
    assert (g.num_vertices, g.num_edges, g.npartitions) == (len(ids), 60, npartitions)
    assert rows(g.edges) == sorted(edges.itertuples(index=False, name=None))
    assert g.vertices.compute()["vertex"].tolist() == sorted(ids)
    assert g.positions(ids).tolist() == [sorted(ids).index(id) for id in ids]
    assert g.ids(g.positions(ids)).tolist() == ids.tolist()
    assert g.ids([0]).dtype == ids.dtype


def test_every_kind_of_frame_gives_one_graph(target):
    edges = skewed_edges(50, 400)
    arrays = {name: edges[name].to_numpy() for name in edges}
    frames = [
        edges.set_axis(np.arange(400)[::-1]),
        edges.astype({"src": "category", "dst": "Int64", "weight": "float32[pyarrow]"}),
        dd.from_pandas(edges, 5),
        pa.Table.from_pandas(edges),
        {name: target.asarray(array) for name, array in arrays.items()},
        {name: np.repeat(array, 2).astype(array.dtype.newbyteorder())[::2] for name, array in arrays.items()},
        {name: array.tolist() for name, array in arrays.items()},
    ]
    for frame in frames:
        assert_frames_match(computed(wg.Graph.from_edges(frame, weight="weight").edges), canonical(edges))


def test_a_source_that_reorders_its_rows_gives_the_same_graph(npartitions):
    edges = skewed_edges(20, 300)
    shuffled = dd.from_map(lambda part: part.sample(frac=1), [edges[:100], edges[100:]])
    for _ in range(2):
        g = wg.Graph.from_edges(shuffled, weight="weight", npartitions=npartitions)
        assert_frames_match(computed(g.edges), canonical(edges))


def test_the_graph_shares_no_memory_with_its_input_or_its_results():
    edges, teams = {"src": np.array([1, 2]), "dst": np.array([2, 2]), "w": np.array([1.0, 2.0])}, np.array([5, 6])
    g = wg.Graph.from_edges(edges, weight="w", vertices={"vertex": edges["src"], "team": teams})
    for array in (*edges.values(), teams, g.ids([0, 1])):
        array[:] = 0
    for frame in (g.edges.compute(), g.vertices.compute()):
        frame.iloc[:, :] = 0
    assert (rows(g.edges), rows(g.vertices)) == ([(1, 2, 1.0), (2, 2, 2.0)], [(1, 5), (2, 6)])


def test_columns_of_different_integer_types_meet_without_loss():
    def ids(src, dst):
        return wg.Graph.from_edges({"src": src, "dst": dst}).vertices.compute()["vertex"].tolist()

    assert ids(np.array([-1], np.int8), np.array([2**40])) == [-1, 2**40]
    assert ids(np.array([2**53 + 1]), np.array([2**64 - 1], np.uint64)) == [2**53 + 1, 2**64 - 1]
    assert ids(np.array([-1]), np.array([2**53 + 1], np.uint64)) == [-1, 2**53 + 1]
    with pytest.raises(ValueError, match="'dst' does not fit"):
        ids(np.array([-1]), np.array([2**64 - 1], np.uint64))


def test_attributes_keep_their_types_and_nulls(npartitions):
    edges = pd.DataFrame(
        {
            "src": [2, 1, 1, 1, 1],
            "dst": [1, 2, 2, 2, 3],
            "kind": ["z", "b", None, "a", "a"],
            "big": pd.array([2**62 + 1, None, 3, 4, 5], "Int64"),
            "flag": [True, False, True, False, True],
            "half": np.array([0.5, 1, 2, np.nan, 3], np.float16),
            "time": pd.to_datetime(["2020-01-01", None, "2021-01-01", "2022-01-01", "2023-01-01"]).tz_localize("CET"),
        }
    )
    g = wg.Graph.from_edges(edges, attrs=list(edges)[2:], npartitions=npartitions)
    pd.testing.assert_frame_equal(computed(g.edges), edges.iloc[[3, 1, 2, 4, 0]].reset_index(drop=True))


@pytest.mark.parametrize("directed", [True, False])
def test_an_empty_graph_works(directed, npartitions):
    g = wg.Graph.from_edges({"src": [], "dst": [], "w": []}, weight="w", directed=directed, npartitions=npartitions)
    assert (g.num_vertices, g.num_edges, g.positions([]).size, g.ids([]).size) == (0, 0, 0, 0)
    grouped = g.groupby(wg.src(), wg.dst()).agg(n=wg.count()), g.groupby(wg.dst()).agg(w=wg.edge("weight").max())
    for frame in (g.edges, g.vertices, g.degrees(), wg.pagerank(g), g.subgraph([]).edges, *grouped):
        assert len(computed(frame)) == 0


def test_listed_vertices_may_be_isolated_but_must_cover_the_edges():
    edge = {"src": [0], "dst": [1]}
    for listed in (range(10), set(range(10)), [*range(10), 3], da.arange(10, chunks=3), {"vertex": np.arange(10)}):
        degrees = computed(wg.Graph.from_edges(edge, vertices=listed).degrees())
        assert degrees.to_dict("list") == {
            "vertex": list(range(10)), "in_degree": [0, 1] + [0] * 8, "out_degree": [1] + [0] * 9
        }  # fmt: skip
    assert rows(wg.Graph.from_edges({"src": [], "dst": []}, vertices=["b", "a"]).vertices) == [("a",), ("b",)]
    with pytest.raises(KeyError, match="names the vertex 1, which is not among vertices="):
        wg.Graph.from_edges(edge, vertices=[0, 2])


def test_undirected_rows_merge_by_default(npartitions):
    g = wg.Graph.from_edges({"src": [0, 1, 1], "dst": [1, 0, 2]}, directed=False, npartitions=npartitions)
    assert (g.num_edges, rows(g.degrees())) == (2, [(0, 1), (1, 2), (2, 1)])
    edges = {"src": ["a", "c", "b"], "dst": ["b", "b", "c"], "w": [1.0, 2.0, 3.0]}
    with pytest.raises(ValueError, match=r"\('b', 'c'\).*duplicates="):
        wg.Graph.from_edges(edges, weight="w", directed=False, npartitions=npartitions)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("how", ["keep", "sum", "min", "max"])
def test_duplicates_combine_as_pandas_groups_do(how, directed, npartitions):
    edges = skewed_edges(30, 3000)
    g = wg.Graph.from_edges(edges, weight="weight", directed=directed, duplicates=how, npartitions=npartitions)
    if not directed:
        edges[["src", "dst"]] = np.sort(edges[["src", "dst"]], axis=1)
    if how != "keep":
        edges = edges.astype({"weight": float}).groupby(["src", "dst"], as_index=False).agg(how)
    assert g.num_edges == len(edges)
    assert_frames_match(computed(g.edges), canonical(edges))
    if not directed:
        assert computed(g.degrees())["degree"].tolist() == np.bincount(edges[["src", "dst"]].stack()).tolist()


@pytest.mark.parametrize("directed", [True, False])
def test_the_index_is_the_edge_id_so_frames_align(directed, npartitions):
    g = wg.Graph.from_edges(
        skewed_edges(40, 300), weight="weight", directed=directed, duplicates="keep", npartitions=npartitions
    )
    edges = g.edges.compute()
    assert edges.index.tolist() == list(range(300))
    heavy = edges[edges["weight"] > 0.5]
    for found in (g.filter(wg.edge("weight") > 0.5).edges, g.edges[g.edges["weight"] > 0.5]):
        pd.testing.assert_frame_equal(found.compute().sort_index(), heavy, check_index_type=False)


def test_a_hub_is_split_evenly_over_partitions():
    g = wg.Graph.from_edges({"src": np.zeros(80_000, int), "dst": np.arange(80_000)}, npartitions=8)
    assert all(9000 < size < 11_000 for size in g.edges.map_partitions(len).compute())
    assert rows(g.degrees())[0] == (0, 1, 80_000)


@pytest.mark.parametrize("kind", ["plain", "dask"])
def test_from_csr_matches_scipy(kind, target):
    matrix = scipy.sparse.random(40, 40, 0.1, "csr", random_state=0)
    wrap = target.asarray if kind == "plain" else lambda array: da.from_array(array, chunks=len(array) // 3)
    g = wg.Graph.from_csr(wrap(matrix.indptr), wrap(matrix.indices), wrap(matrix.data))
    coo = matrix.tocoo()
    assert g.num_vertices == 40
    assert_frames_match(
        computed(g.edges), canonical(pd.DataFrame({"src": coo.row, "dst": coo.col, "weight": coo.data}))
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([0, 2], [0]), ValueError, "indptr must run from 0 to len"),
        (([], []), ValueError, "is empty"),
        (([0, 2, 1, 2], [0, 1]), ValueError, r"indptr\[2\] is less"),
        (([0, 2], [0, 1]), ValueError, r"indices\[1\] is 1"),
        (([0, 1], [-1]), ValueError, r"indices\[0\] is -1"),
        (([0, 1], [0.0]), TypeError, "indices must hold integers"),
        (([0, 1], [0], [1.0, 2.0]), ValueError, "differ in length"),
    ],
)
def test_broken_csr_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        wg.Graph.from_csr(*arguments)


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ({"src": [1, None]}, {}, ValueError, "'src' has a null id"),
        ({"dst": np.array([1, np.nan])}, {}, ValueError, "'dst' has a null id"),
        ({"src": np.ma.array([1, -999], mask=[0, 1])}, {}, ValueError, "'src' has a null id"),
        ({"src": "ab"}, {}, TypeError, "'src' must be a list or an array"),
        ({"k": pd.Categorical(["low", "high"], ["low", "high"], True)}, {"attrs": ["k"]}, TypeError, "ordered"),
        ({"t": [date(2020, 1, 1), datetime(2020, 1, 1, 5)]}, {"attrs": ["t"]}, TypeError, "mixes dates"),
        (
            {"src": [1, 1], "dst": [2, 2], "w": [np.inf, -np.inf]},
            {"weight": "w", "duplicates": "sum"},
            ValueError,
            "no value",
        ),
        ({"src": [1.0, 2.0]}, {}, TypeError, "'src' holds float64"),
        ({"src": ["a", "b"]}, {}, TypeError, "of one type"),
        ({"src": [1, "b"]}, {}, TypeError, "'src' must hold values of one type"),
        ({"cost": [1.0, np.nan]}, {"weight": "cost"}, ValueError, "'cost' has a weight that is null or NaN"),
        ({"cost": ["1", "2"]}, {"weight": "cost"}, TypeError, "'cost' holds strings"),
        ({"cost": [Decimal(1), Decimal(2)]}, {"attrs": ["cost"]}, TypeError, "'cost' holds decimal.*cast it"),
        ({}, {"source": "from"}, KeyError, "no column called 'from'"),
        ({}, {"attrs": ["src"]}, ValueError, "attrs cannot include 'src'"),
        ({}, {"duplicates": "first"}, ValueError, "duplicates must be one of.*'first'"),
        ({"w": [1, 2], "t": [1, 2]}, {"weight": "w", "attrs": ["t"], "duplicates": "sum"}, ValueError, r"\['t'\]"),
        ({}, {"npartitions": 0}, ValueError, "npartitions must be.*not 0"),
        ({}, {"directed": "no"}, ValueError, "directed must be"),
        ({}, {"vertices": range(2**40)}, ValueError, "the limit is"),
    ],
)
def test_bad_input_raises_at_the_call(columns, options, error, message):
    with pytest.raises(error, match=message) as caught:
        wg.Graph.from_edges({"src": [1, 2], "dst": [2, 3], **columns}, **options)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, wg.WgError)
    assert (type(copy), str(copy), copy.code) == (type(caught.value), str(caught.value), caught.value.code)


def test_unknown_ids_and_positions_are_named():
    g = wg.Graph.from_edges({"src": np.array([1], np.uint64), "dst": np.array([2**64 - 1], np.uint64)})
    for unknown in (7, -1):
        with pytest.raises(KeyError, match=f"{unknown} is not a vertex"):
            g.positions([1, unknown])
    with pytest.raises(TypeError, match="holds strings, but the graph's ids are uint64"):
        g.positions(["1"])
    with pytest.raises(IndexError, match="positions has 2"):
        g.ids([0, 2])


def test_a_graph_is_a_dask_collection(npartitions):
    edges = skewed_edges(30, 200)
    g = wg.Graph.from_edges(edges, weight="weight", npartitions=npartitions).filter(wg.edge("weight") > 0.5)
    assert dask.is_dask_collection(g)
    assert dask.tokenize.tokenize(g) == dask.tokenize.tokenize(g.persist())
    assert dask.tokenize.tokenize(g) != dask.tokenize.tokenize(g.filter(wg.edge("weight") > 0.6))
    copies = g.persist(), g.compute(), *dask.persist(g), *dask.optimize(g), pickle.loads(pickle.dumps(g))
    for copy in copies:
        assert_frames_match(computed(copy.edges), canonical(edges[edges["weight"] > 0.5]))
    assert dask.delayed(lambda graph: graph.num_vertices)(g).compute() == 30
