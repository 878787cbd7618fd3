"""Keyed reductions against pandas. The kernels' signatures come from fixed lists, so few are compiled."""

import functools
import gc
import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wg_dask as wg
from tests.support import assert_frames_match, computed, skewed_edges
from wg_dask.graph import vertex_maps

pytestmark = pytest.mark.usefixtures("device")

IDS = {
    "dense": lambda n: np.arange(n),
    "gapped": lambda n: (np.arange(n) - n // 2) * (2**55 + 1),
    "unsigned": lambda n: np.uint64(2**64 - 1) - np.arange(n, dtype=np.uint64) * np.uint64(3),
    "strings": lambda n: np.array([f"{i * 7919 % 1000:03}é" for i in range(n)], object),
}
KEYS = {
    "small": lambda codes: codes.astype(np.int8),
    "huge": lambda codes: (codes - 3) * (2**56 + 1),
    "strings": lambda codes: np.array([f"k{code}" for code in codes], object),
    "nullable": lambda codes: pd.array(np.where(codes == 0, None, codes), "Int64"),
    "null strings": lambda codes: np.array([f"k{code}" if code else None for code in codes], object),
}
MASKS = {
    "none": (None, lambda arcs: arcs),
    "edge": (wg.edge("u") < 0.5, lambda arcs: arcs[arcs["u"] < 0.5]),
    "ends": (wg.src("x") != wg.dst("x"), lambda arcs: arcs[arcs["src_x"] != arcs["dst_x"]]),
}


@st.composite
def cases(draw, dtype):
    """A graph, and a frame of its live arcs with their ends' properties."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, m = draw(st.integers(1, 60)), draw(st.sampled_from([0, 1, 9, 300, 300, 9000]))
    ids = IDS[draw(st.sampled_from(list(IDS)))](n)
    edges = skewed_edges(n, m, rng.integers(2**32)).assign(u=rng.random(m))
    edges["src"], edges["dst"] = ids[edges["src"]], ids[edges["dst"]]
    edges["weight"] = (rng.random(m) * 200 - 100 * (dtype[0] != "u")).astype(dtype)
    keys = KEYS[draw(st.sampled_from(list(KEYS)))](rng.integers(draw(st.sampled_from([1, 4, 100])), size=n))
    people = pd.DataFrame({"vertex": ids, "team": keys, "x": rng.integers(1, 4, n).astype(dtype)})
    directed, count = draw(st.booleans()), draw(st.sampled_from([1, 2, 3, 8]))
    options = {"directed": directed, "duplicates": "keep", "npartitions": count}
    g = wg.Graph.from_edges(edges, weight="weight", attrs=["u"], vertices=people, **options)
    if not directed:
        mirrored = edges[edges["src"] != edges["dst"]].rename(columns={"src": "dst", "dst": "src"})
        edges = pd.concat([edges, mirrored], ignore_index=True)
    for side in ("src", "dst"):
        rows = pd.Index(ids).get_indexer(edges[side])
        edges[f"{side}_team"], edges[f"{side}_x"] = people["team"].array[rows], people["x"].array[rows]
    condition, select = MASKS[draw(st.sampled_from(list(MASKS)))]
    return g if condition is None else g.filter(condition), select(edges).reset_index(drop=True)


@pytest.fixture
def tiny_outputs(monkeypatch):
    """Have even a few keys shuffled into several partitions."""
    monkeypatch.setattr(vertex_maps, "tile_rows", lambda row_bytes: 25)


def wide(column):
    return column.astype({"f": "float64", "u": "uint64"}.get(column.dtype.kind, "int64"))


def check(found, expected):
    assert list(found.columns) == list(expected.columns)
    for name in found:
        assert found[name].isna().tolist() == expected[name].isna().tolist()
        if found[name].dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected[name].astype(float), rtol=1e-9, atol=1e-9)
        else:
            assert found[name].dropna().tolist() == expected[name].dropna().tolist()


@pytest.mark.parametrize("sides", ["src", "dst", "src dst"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8"])
@settings(max_examples=20)
@given(data=st.data())
def test_groupby_equals_pandas(tiny_outputs, sides, dtype, data):
    g, arcs = data.draw(cases(dtype))
    value, sides = wg.edge("weight") * wg.dst("x"), sides.split()
    grouped = g.groupby(*(getattr(wg, side)("team") for side in sides))
    found = computed(grouped.agg(sum=value.sum(), min=value.min(), max=value.max(), mean=value.mean(), size=wg.count()))
    groups = wide(arcs["weight"] * arcs["dst_x"]).groupby([arcs[f"{side}_team"] for side in sides], dropna=False)
    expected = groups.agg(["sum", "min", "max", "mean", "size"]).reset_index()
    check(found, expected.rename(columns={f"{sides[0]}_team": "team"} if len(sides) == 1 else {}))
    assert [found[name].dtype for name in ("sum", "min")] == [wide(arcs["weight"]).dtype, dtype]


def user_reducer(a, b):
    return a[0] + b[0], np.maximum(a[1], b[1])


REDUCERS = {
    "plus": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "minimum": min,
    "maximum": max,
    "elementwise_minimum": lambda a, b: tuple(map(min, a, b)),
    "elementwise_maximum": lambda a, b: tuple(map(max, a, b)),
    user_reducer: user_reducer,
}


@pytest.mark.parametrize("reduce_op", [*REDUCERS, "any"], ids=lambda op: getattr(op, "__name__", op))
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@settings(max_examples=20)
@given(data=st.data(), side=st.sampled_from(["src", "dst"]), init=st.sampled_from([None, (2, -5)]))
def test_transform_reduce_equals_a_plain_fold(tiny_outputs, reduce_op, dtype, data, side, init):
    g, arcs = data.draw(cases(dtype))
    reduce = getattr(wg, f"transform_reduce_e_by_{side}_key")
    options = {"src_value": "x", "dst_value": ("x",), "edge_value": "weight", "init": init, "reduce_op": reduce_op}
    found = computed(reduce(g, "team", lambda s, d, sx, dx, w: (sx - dx[0], w), **options))
    pairs = pd.Series(list(zip(wide(arcs["src_x"] - arcs["dst_x"]), wide(arcs["weight"]), strict=True)), dtype=object)
    groups = list(pairs.groupby(arcs[f"{side}_team"], dropna=False))
    check(found[["key"]], pd.DataFrame({"key": pd.array([key for key, _ in groups], object)}))
    results = list(zip(found["value_0"], found["value_1"], strict=True))
    if reduce_op == "any":
        assert all(result in set(group) for result, (_, group) in zip(results, groups, strict=True))
    else:
        expected = [functools.reduce(REDUCERS[reduce_op], [*group, *[init] * bool(init)]) for _, group in groups]
        np.testing.assert_allclose(results, expected, rtol=1e-9, atol=1e-9)


@pytest.fixture
def g(device, npartitions):
    edges = {"src": ["a", "b", "c"], "dst": ["c", "b", "a"], "w": [2, 3, 7], "kind": ["y", None, "x"]}
    people = {"vertex": ["a", "b", "c", "d"], "team": [1, 1, 2, 3], "vip": [True, False, True, False]}
    return wg.Graph.from_edges(edges, weight="w", attrs=["kind"], vertices=people, npartitions=npartitions)


def by_team(g, e_op=lambda s, d, sv, dv, w: w, **options):
    frame = wg.transform_reduce_e_by_src_key(g, "team", e_op, edge_value="weight", **options)
    return computed(frame).to_numpy().tolist()


def test_init_is_folded_in_once_for_each_key_that_has_an_edge(g):
    assert by_team(g, init=10) == [[1, 15], [2, 17]]
    assert by_team(g, init=0.5) == [[1, 5.5], [2, 7.5]]
    assert by_team(g, init=5, reduce_op="minimum") == [[1, 2], [2, 5]]
    assert by_team(g.filter(wg.edge("weight") < 7), lambda *values: 1, init=10) == [[1, 12]]
    assert by_team(g, init=10, reduce_op=np.multiply) == [[1, 60], [2, 70]]


def test_an_init_that_cannot_win_does_not_round_large_integers(g):
    assert by_team(g, lambda s, d, sv, dv, w: w + (2**60 + 1), init=np.inf, reduce_op="minimum")[0] == [1, 2**60 + 3]


def test_what_is_kept_for_a_graph_does_not_pile_up():
    def held():
        return sum(tier["current"] for name, tier in wg.memory_stats().items() if name != "moved")

    edges = skewed_edges(5000, 20_000).assign(a=1, b=2)
    g = wg.Graph.from_edges(edges, attrs=["a", "b"], vertices={"vertex": range(5000), "k": np.arange(5000) % 3})

    def query(value):
        joined = g.join({"vertex": range(5000), "j": np.arange(5000) % 5})
        joined.groupby(wg.dst("k"), wg.dst("j")).agg(total=value.sum()).compute()
        del joined
        return held()

    gc.collect()
    sizes = [query(value) for value in (wg.edge("a"), wg.edge("b"), wg.edge("a") + wg.edge("b"), wg.edge("a"))]
    assert sizes[1] < sizes[0] + 1.1 * edges["b"].nbytes
    assert sizes[3] <= sizes[2] <= sizes[1]


def test_argmin_gives_the_users_ids(g):
    assert by_team(g, lambda s, d, sv, dv, w: (w, d), reduce_op="minimum") == [[1, 2, "c"], [2, 7, "a"]]


def test_a_users_reducer_widens_its_state_to_its_result(g):
    assert by_team(g, reduce_op=np.hypot) == [[1, pytest.approx(13**0.5)], [2, 7]]


def test_keys_may_be_edge_attributes_or_two_of_one_end(g):
    def counts(*keys):
        return computed(g.groupby(*keys).agg(n=wg.count())).astype(object).fillna("null").to_dict("list")

    assert counts(wg.edge("kind")) == {"kind": ["x", "y", "null"], "n": [1, 1, 1]}
    assert counts(wg.dst("team"), wg.edge("weight")) == {"dst_team": [1, 1, 2], "weight": [3, 7, 2], "n": [1, 1, 1]}
    assert counts(wg.dst("vip"), wg.dst("team")) == {
        "dst_vip": [False, True, True],
        "dst_team": [1, 1, 2],
        "n": [1] * 3,
    }


def test_times_reduce_and_group():
    times = pd.to_datetime(["2020-01-03", "2020-01-01", "2020-01-03"]).tz_localize("CET")
    g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 2, 1], "t": times}, attrs=["t"])
    assert computed(g.groupby(wg.src()).agg(t=wg.edge("t").min()))["t"].tolist() == [times[1], times[2]]
    assert computed(g.groupby(wg.edge("t")).agg(n=wg.count())).to_dict("list") == {"t": [*times[1:]], "n": [1, 2]}


def test_nan_wins_however_the_edges_are_ordered(g):
    def e_op(s, d, sv, dv, w):
        return wg.where(w == 3, np.nan, w), w

    assert np.isnan(by_team(g, e_op, reduce_op="elementwise_minimum")[0][1])
    assert by_team(g, e_op, reduce_op="maximum")[0][2] == 3
    with pytest.raises(ValueError, match=r"NaN on the edge \('b', 'b'\)"):
        by_team(g, e_op, do_expensive_check=True)
    assert by_team(g.filter(wg.edge("weight") != 3), e_op, do_expensive_check=True) == [[1, 2, 2], [2, 7, 7]]


@pytest.mark.parametrize(("block", "message"), [("dst", "the index 99 at 0"), ("offsets", "offsets do not span")])
def test_the_expensive_check_names_broken_csr(block, message):
    g = wg.Graph.from_edges({"src": [1, 2], "dst": [2, 1]})
    part = g._state.parts[0].value
    (part[block].values if block == "dst" else part.extras[block]).peek("device")[0] = 99
    with pytest.raises(ValueError, match=message):
        wg.transform_reduce_e_by_src_key(g, "vertex", lambda *values: 1, do_expensive_check=True)


def test_reductions_are_lazy_and_trace_once(g, nothing_runs):
    calls = []
    with nothing_runs():
        masked = g.filter(wg.src("vip"))
        result = wg.transform_reduce_e_by_dst_key(masked, "team", lambda *values: calls.append(values) or 1)
        others = masked.groupby(wg.src("team"), wg.dst("team")).agg(n=wg.count()), g.degrees(), g.edges, g.vertices
    assert [len(frame) for frame in dask.compute(result, *others)] == [2, 2, 4, 3, 4]
    assert len(calls) == 1


def test_the_transpose_and_the_keys_are_made_once(g):
    def steps():
        result = g.filter(wg.edge("weight") > 0).groupby(wg.dst("team")).agg(w=wg.edge("weight").sum())
        names = {step.name for step in wg.explain(result).steps}
        assert result.compute()["w"].tolist() == [10, 2]
        return names & {"compress-arcs", "encode-keys", "group-rows"}

    assert (len(steps()), len(steps())) == (3, 0)


def test_one_partition_is_one_task_and_many_are_shuffled(tiny_outputs):
    edges = skewed_edges(200, 5000)
    expected = edges.groupby("src", as_index=False).size().set_axis(["vertex", "n"], axis=1)
    one, many = (wg.Graph.from_edges(edges, npartitions=count).groupby(wg.src()) for count in (1, 4))
    for grouped in (one, many):
        assert_frames_match(computed(grouped.agg(n=wg.count())), expected)
    assert sum(isinstance(task, dask.task_spec.Task) for task in one.agg(n=wg.count()).dask.values()) == 1
    sizes = many.agg(n=wg.count()).map_partitions(len).compute()
    assert many.agg(n=wg.count()).compute().index.tolist() == list(range(len(expected)))
    assert len(sizes) > 4
    assert max(sizes) <= 30


@pytest.mark.parametrize("sources", [1, 2**25], ids=["one hub", "many sources"])
def test_a_long_float32_sum_stays_exact(sources):
    count = 2**25
    edges = {"src": np.arange(count, dtype=np.int32) % sources, "dst": np.zeros(count, np.int32)}
    g = wg.Graph.from_edges(edges).join({"vertex": np.arange(sources), "team": np.zeros(sources, np.int8)})
    tenth = wg.where(wg.dst("team") == 0, np.float32(0.1), np.float32(0))
    for keys in ([wg.src("team")], [wg.src("team"), wg.dst("team")]):
        (total,) = g.groupby(*keys).agg(total=tenth.sum()).compute()["total"]
        assert total == pytest.approx(count * 0.1, rel=1e-6)


def test_scratch_grows_with_vertices_and_keys_not_with_edges(device, no_cluster):
    def scratch(edges):
        people = {"vertex": np.arange(1000), "team": np.arange(1000) % 10}
        g = wg.Graph.from_edges(skewed_edges(1000, edges), weight="weight", vertices=people)
        g, peaks = g.filter(wg.edge("weight") > 0.1), []
        for keys in ([wg.src("team")], [wg.src("team"), wg.dst("team")]):
            result = g.groupby(*keys).agg(total=(wg.edge("weight") * wg.dst("team")).sum())
            held = wg.memory_stats(reset=True)["device"]["current"]
            tracemalloc.start()
            result.compute()
            peaks.append(tracemalloc.get_traced_memory()[1] + wg.memory_stats()["device"]["peak"] - held)
            tracemalloc.stop()
        return np.array(peaks)

    scratch(40_000)  # compiles
    # A byte for each edge would add 4 MB.
    assert (scratch(4_000_000) - scratch(40_000) < 200_000).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.groupby("team"), ValueError, "a key must be"),
        (lambda g: g.groupby(), ValueError, "one key or two"),
        (lambda g: g.groupby(wg.src("team")).agg(), ValueError, "at least one column"),
        (lambda g: g.groupby(wg.src("team")).agg(team=wg.count()), ValueError, "different names"),
        (lambda g: g.groupby(wg.src("team")).agg(w=wg.edge("weight")), TypeError, r"w= must be.*\.sum\(\)"),
        (lambda g: g.groupby(wg.src("team")).agg(w=wg.dst().sum()), TypeError, "not a number"),
        (lambda g: by_team(g, reduce_op="mean"), ValueError, "reduce_op must be.*'mean'"),
        (lambda g: by_team(g, reduce_op=lambda a, b: (a, b)), ValueError, "must return one value"),
        (lambda g: by_team(g, reduce_op=lambda a, b: a if a > b else b), TypeError, r"wg\.where"),
        (lambda g: by_team(g, init=(1, 2)), ValueError, "init must be"),
        (lambda g: by_team(g, lambda s, d, sv, dv, w: sv), TypeError, "src_value"),
        (lambda g: by_team(g, lambda *values: "word"), TypeError, "'word'"),
        (lambda g: by_team(g, src_value="age"), KeyError, "no vertex property 'age'"),
        (lambda g: by_team(g.edges), TypeError, "g must be a wg_dask.Graph"),
    ],
)
@pytest.mark.parametrize("npartitions", [1])
def test_bad_arguments_raise_at_the_call(g, nothing_runs, call, error, message):
    with nothing_runs(), pytest.raises(error, match=message):
        call(g)
