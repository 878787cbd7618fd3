import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import assert_frames_match, canonical, computed, skewed_edges


@pytest.fixture
def g(device):
    return wg.Graph.from_edges({"src": [1, 2], "dst": [2, 3]})


def test_properties_are_never_narrowed(g):
    frame = pd.DataFrame(
        {
            "vertex": np.array([3, 9, 1, 2], np.uint8),
            "big": [2**62 + 1, 0, 2**62 + 2, 5],
            "exact": [0.1, 0.2, 1e-300, np.nan],
            "maybe": pd.array([None, True, False, True], "boolean"),
            "team": ["b", "unused", None, "a"],
            "born": pd.to_datetime(["2020-01-01 00:00:00.000000001"] * 4).tz_localize("UTC"),
        }
    )
    expected = frame.iloc[[2, 3, 0]].reset_index(drop=True).astype({"vertex": "int64"})
    pd.testing.assert_frame_equal(computed(g.join(frame).vertices), expected)
    assert_frames_match(computed(g.join(dd.from_pandas(frame[["vertex", "big"]], 3)).vertices), expected.iloc[:, :2])


def test_fill_value_is_one_value_or_one_for_each_column(g):
    frame = pd.DataFrame({"id": [2], "n": np.array([5], np.int8), "team": ["a"], "t": pd.to_datetime(["2020-01-01"])})

    def joined(columns, fill):
        return computed(g.join(frame[["id", *columns]], on="id", fill_value=fill).vertices)

    assert joined(["n"], -1)["n"].tolist() == [-1, 5, -1]
    assert joined(["n"], -1)["n"].dtype == np.int8
    assert joined(["n"], 1000)["n"].tolist() == [1000, 5, 1000]
    assert joined(["n"], 0.5)["n"].tolist() == [0.5, 5, 0.5]
    assert joined(["n", "team"], np.nan).isna().sum().tolist() == [0, 2, 2]
    both = joined(["team", "t"], {"team": "none", "t": pd.Timestamp("1999-01-01")})
    assert (both["team"].tolist(), both["t"].dt.year.tolist()) == (["none", "a", "none"], [1999, 2020, 1999])
    assert computed(g.join(frame[:0], on="id", fill_value=np.nan).vertices)["n"].isna().all()
    wide = g.join({"vertex": [1], "x": np.ones(1, np.float32)}, fill_value=1e300)
    assert computed(wide.vertices)["x"].tolist() == [1, 1e300, 1e300]
    with pytest.raises(TypeError, match="does not suit column 'day'"):
        g.join({"vertex": [1], "day": [pd.Timestamp("2020").date()]}, fill_value=pd.Timestamp("2020-01-01 10:00"))
    with pytest.raises(TypeError, match="fill_value 0 does not suit column 'team'"):
        joined(["n", "team"], 0)
    with pytest.raises(ValueError, match=r"vertex 1 has no row.*'team'"):
        joined(["n", "team"], {"n": 0})
    with pytest.raises(ValueError, match=r"fill_value names \['m'\]"):
        joined(["n"], {"m": 0})


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([1, 2, 2, 3], ValueError, "vertex 2 has several rows"),
        ([1, 2, 2, 9], ValueError, "vertex 2 has several rows"),
        ([1, 3, 8, 9], ValueError, "vertex 2 has no row"),
        ([6, 7, 8, 9], ValueError, "no id in column 'vertex' is a vertex"),
        (["1", "2", "3", "4"], TypeError, "holds strings, but the graph's ids are int64"),
        ([1.0, 2.0, 3.0, 4.0], TypeError, "holds float64"),
        ([1, 2, 3, None], ValueError, "null id"),
    ],
)
def test_a_join_that_cannot_be_right_raises(g, ids, error, message):
    with pytest.raises(error, match=message):
        g.join({"vertex": ids, "x": [1, 2, 3, 4]})


def test_a_filter_keeps_the_values_it_was_given(g):
    before = g.join({"vertex": [1, 2, 3], "x": [1, 0, 0]}).filter(wg.src("x") == 1)
    after = before.join({"vertex": [1, 2, 3], "x": [0, 1, 0]})
    assert after.edges.compute().to_numpy().tolist() == [[1, 2]]
    assert after.vertices.compute()["x"].tolist() == [0, 1, 0]


@pytest.mark.parametrize("directed", [True, False])
def test_filters_and_subgraphs_match_pandas(device, directed, npartitions):
    edges = skewed_edges(60, 900).map(lambda v: f"v{v}" if isinstance(v, int) else v).assign(kind=list("xyz") * 300)
    if not directed:
        edges[["src", "dst"]] = np.sort(edges[["src", "dst"]], axis=1)
    ids = sorted({*edges["src"], *edges["dst"]})
    people = pd.DataFrame({"vertex": ids, "age": np.arange(len(ids)) % 7})
    options = {"weight": "weight", "attrs": ["kind"], "duplicates": "keep", "npartitions": npartitions}
    g = wg.Graph.from_edges(edges, directed=directed, vertices=people, **options)

    masked = g.filter(wg.src("age") > 2).filter(wg.edge("kind") != "y")
    live = edges[(edges["src"].map(people.set_index("vertex")["age"]) > 2) & (edges["kind"] != "y")]
    assert (masked.num_vertices, masked.num_edges) == (len(ids), len(live))
    assert_frames_match(computed(masked.edges), canonical(live))
    ends = pd.concat([live["src"], live["dst"]]).value_counts().reindex(ids, fill_value=0)
    assert computed(masked.degrees()).iloc[:, 1:].sum(axis=1).tolist() == ends.tolist()

    chosen = ids[::2]
    sub = masked.subgraph(chosen[::-1] + chosen[:3])
    assert_frames_match(computed(sub.vertices), people[::2])
    assert_frames_match(computed(sub.edges), canonical(live[live["src"].isin(chosen) & live["dst"].isin(chosen)]))
    assert sub.positions(chosen).tolist() == list(range(len(chosen)))
    with pytest.raises(KeyError, match="'nobody' is not a vertex"):
        g.subgraph(["nobody"])


def test_to_undirected_honours_the_mask_and_keeps_properties(device, npartitions):
    edges = {"src": [1, 2, 2, 3], "dst": [2, 1, 3, 3], "w": [1, 2, 9, 4]}
    g = wg.Graph.from_edges(edges, weight="w", vertices={"vertex": [1, 2, 3], "x": [7, 8, 9]}, npartitions=npartitions)
    both = g.filter(wg.edge("weight") < 9).to_undirected("sum")
    assert both.edges.compute().to_numpy().tolist() == [[1, 2, 3], [3, 3, 4]]
    assert both.vertices.compute()["x"].tolist() == [7, 8, 9]
    assert g.to_undirected("keep").to_undirected("max").num_edges == 3
    with pytest.raises(ValueError, match=r"\(1, 2\)"):
        g.to_undirected()
