import datetime
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from dask.tokenize import tokenize

import wg_dask as wg
from wg_kernels.compiler import cache

COLUMNS = pd.DataFrame(
    {
        "i": np.array([2**31 - 1, -7, 0, 100_000], np.int32),
        "u": np.array([255, 1, 0, 9], np.uint8),
        "f": np.array([0.1, -2.5, 0, 1e10], np.float32),
        "b": [True, False, False, True],
        "gap": [1.5, np.nan, 2.5, np.nan],
        "word": ["x", "y", "x", "z"],
        "other": ["x", "x", None, "w"],
        "day": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03", "2262-04-11"]).as_unit("s"),
        "instant": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-02", "1700-01-01"]).as_unit("ns")
        + pd.to_timedelta([0, 1, 0, 0]),
        "zoned": pd.to_datetime(["2020-01-01 01:00"] * 4).tz_localize("CET"),
    }
)


@pytest.fixture
def g(device):
    return wg.Graph.from_edges(COLUMNS.assign(src=range(4), dst=0), attrs=list(COLUMNS))


def values(g, expr):
    return g.groupby(wg.src()).agg(value=expr.max()).compute()["value"].to_numpy()


FORMULAS = {
    "int32 wraps": lambda c: c("i") * c("i") + 1,
    "float32 stays narrow": lambda c: c("f") * 0.1 + 1,
    "a NumPy constant widens": lambda c: c("f") * np.float64(0.1),
    "ints divide to floats": lambda c: (3 - c("i")) / (c("u") + 2),
    "uint8 wraps": lambda c: c("u") + 1,
    "floor division": lambda c: c("i") // 3 + 10 % c("u") + c("f") // 0.1,
    "powers": lambda c: c("i") ** 3 + abs(c("f")) ** 0.5,
    "logic": lambda c: ~c("b") & (c("i") < 0) | (c("u") >= 255) ^ (c("f") == 0.1),
    "where": lambda c: np.where(c("b"), c("u"), -c("f")),
    "ufuncs": lambda c: np.log1p(np.maximum(c("f"), 0)) + np.sqrt(np.clip(c("i"), 0, 50)),
    "astype": lambda c: c("i").astype("int64") * 4 + c("b").astype("int8"),
    "a constant past the dtype": lambda c: (c("u") < 1000) & (c("u") > -1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas_give_numpys_values_and_dtype(g, name):
    with np.errstate(all="ignore"):
        expected = FORMULAS[name](lambda column: COLUMNS[column].to_numpy())
    found = values(g, FORMULAS[name](wg.edge))
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-6 if found.dtype.kind == "f" else 0)


E = wg.edge
CONDITIONS = [
    (E("word") == "x", "1010"),
    (E("word") != "absent", "1111"),
    (E("word").isin(["y", "z", "absent"]), "0101"),
    (E("word") == E("other").fillna("x"), "1010"),
    (E("other").fillna("w") == "w", "0011"),
    (E("other").isna() | E("gap").isna(), "0111"),
    (E("gap").notna() & (E("gap") < 2), "1000"),
    (E("other").notna() & (E("other") == "w"), "0001"),
    (E("gap").fillna(9) > 2, "0111"),
    (E("i").isin([0, -7, 2**40, 0.5, *range(10, 900)]), "0110"),
    (E("f").isin([0.1]), "1000"),
    (E("u").isin([]), "0000"),
    (E("day") >= "2020-01-02", "0111"),
    (E("day") < pd.Timestamp("2020-01-02 00:00:00.5"), "1100"),
    (E("day") == datetime.date(2020, 1, 3), "0010"),
    (E("instant") < datetime.datetime(9999, 1, 1), "1111"),
    (np.datetime64("2020-01-02") < E("instant"), "0100"),
    (E("day") < E("instant"), "0100"),
    (E("day") == E("instant"), "1000"),
    (E("day").isin(["2020-01-01", pd.Timestamp("2020-01-02 00:00:00.5")]), "1000"),
    (E("zoned") == pd.Timestamp("2020-01-01", tz="UTC"), "1111"),
]


@pytest.mark.parametrize(("condition", "expected"), CONDITIONS, ids=[repr(c)[:50] for c, _ in CONDITIONS])
def test_strings_times_and_nulls_compare(g, condition, expected):
    assert g.filter(condition).edges.compute()["src"].tolist() == [i for i in range(4) if expected[i] == "1"]


REFUSALS = [
    (lambda: E("gap") > 1, ValueError, r"edge\('gap'\) has nulls.*fillna"),
    (lambda: E("other") == "x", ValueError, "has nulls"),
    (lambda: E("day") < E("zoned"), TypeError, "no zone.*with a zone"),
    (lambda: E("zoned") < "2020-01-01", TypeError, "with a zone.*no zone"),
    (lambda: E("day") < "soon", TypeError, "'soon' is not a time"),
    (lambda: E("day") < 5, TypeError, "cannot take"),
    (lambda: E("word") == 1, TypeError, r"edge\('word'\) \(strings\) and 1"),
    (lambda: E("word") < "y", TypeError, "less cannot take"),
    (lambda: E("i").isin(["1"]), TypeError, "isin cannot take"),
    (lambda: E("f") & E("b"), TypeError, "bitwise_and cannot take"),
    (lambda: E("i") ** E("i") > 1, TypeError, "constant power"),
    (lambda: E("i") + 1, TypeError, "filter takes a condition"),
    (lambda: E("weight") > 1, KeyError, "unweighted"),
    (lambda: wg.src("team") == 1, KeyError, "no vertex property 'team'"),
    (lambda: E("b") if E("b") else ~E("b"), TypeError, r"wg\.where"),
    (lambda: 0 < E("i") < 5, TypeError, r"wg\.where"),
    (lambda: math.sqrt(E("f")), TypeError, "NumPy's functions"),
    (lambda: E("i") == [1, 2], TypeError, "can hold a number"),
    (lambda: E("i").astype("foo"), TypeError, "astype takes"),
    (lambda: sum([E("i")] * 500) > 0, ValueError, "nest at most"),
    (lambda: E("gap").notna() | (E("gap") > 1), ValueError, "has nulls"),
    (lambda: np.gcd(E("i"), 2), TypeError, "gcd"),
]


@pytest.mark.parametrize(("make", "error", "message"), REFUSALS)
def test_what_has_no_meaning_raises_at_the_call(g, nothing_runs, make, error, message):
    with nothing_runs(), pytest.raises(error, match=message):
        g.filter(make())


def test_a_filter_on_notna_lets_a_property_be_used(g):
    assert values(g.filter(E("gap").notna()), E("gap") * 2).tolist() == [3, 5]


def test_the_deepest_expression_compiles_and_pickles(g):
    deep = pickle.loads(pickle.dumps(sum([E("u").astype("int64")] * 120)))
    assert values(g, deep).tolist() == (COLUMNS["u"].astype(int) * 120).tolist()


def test_an_expression_pickles_and_tokenises():
    def make(constant):
        return wg.where(wg.src("team").isin(["a"]), wg.edge("w") * constant, 0)

    assert tokenize(pickle.loads(pickle.dumps(make(2)))) == tokenize(make(2))
    assert len({tokenize(make(constant)) for constant in (1, 2, 2.0, True, np.float32(2))}) == 5


def test_users_text_never_reaches_a_kernel(device):
    name, word = 'x"); print(1) # wg_marker', "*/ wg_marker"
    g = wg.Graph.from_edges({"src": [1], "dst": [2], name: [word]}, attrs=[name])
    result = g.filter(wg.edge(name) == word).groupby(wg.edge(name)).agg(**{name + "!": wg.count()}).compute()
    assert result.to_dict("list") == {name: [word], name + "!": [1]}
    assert not any("wg_marker" in path.read_text() for path in cache.folder().glob("*.py"))
