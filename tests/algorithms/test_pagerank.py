import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import computed, data_file, l1_distance, networkx_ranks, skewed_edges

pytestmark = pytest.mark.usefixtures("device")


def ranks(edges, vertices=None, **options):
    g = wg.Graph.from_edges(edges, weight="weight" if "weight" in edges else None, vertices=vertices)
    return computed(wg.pagerank(g, **options))["pagerank"].tolist()


def test_known_answers():
    assert ranks({"src": [1, 2, 3], "dst": [0, 0, 0]}) == pytest.approx([0.541985] + [0.152672] * 3, abs=1e-6)
    pair = ranks({"src": [3, 5], "dst": [5, 3]}, range(2, 6))
    assert pair == pytest.approx([0.065217, 0.434783] * 2, abs=1e-6)
    assert ranks({"src": [], "dst": []}, range(4)) == [0.25] * 4


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weights_masks_and_dangling_vertices_match_networkx(directed, dtype, npartitions):
    edges = skewed_edges(400, 12_000).assign(cost=np.arange(12_000) % 3)
    options = {"directed": directed, "vertices": range(410), "duplicates": "keep", "npartitions": npartitions}
    g = wg.Graph.from_edges(edges, weight="weight", attrs=["cost"], **options)
    cases = [
        (g, "weight", edges),
        (g, None, edges[["src", "dst"]]),
        (g, "cost", edges.assign(weight=edges["cost"])),
        (g.filter(wg.edge("cost") > 0), "weight", edges[edges["cost"] > 0]),
        (
            g.filter(wg.src() % 3 > 0),
            "weight",
            edges[(edges["src"] if directed else edges[["src", "dst"]].min(axis=1)) % 3 > 0],
        ),
    ]
    tol, accuracy = (1e-6, 1e-5) if dtype == "float32" else (1e-11, 1e-8)
    for graph, weight, rows in cases:
        found = computed(wg.pagerank(graph, tol=tol, max_iter=200, dtype=dtype, weight=weight))
        assert found["pagerank"].dtype == dtype
        assert l1_distance(found, networkx_ranks(rows, directed, range(410))) < accuracy


def test_personalization_takes_the_jumps_and_the_dangling_mass():
    edges, wanted = skewed_edges(200, 300), {3: 1, 150: 3}
    g = wg.Graph.from_edges(edges, weight="weight", vertices=range(200))
    expected = networkx_ranks(edges, vertices=range(200), alpha=0.7, personalization=wanted)
    for form in (wanted, pd.Series(wanted), pd.DataFrame({"vertex": [150, 3], "share": [0.75, 0.25]})):
        assert l1_distance(computed(wg.pagerank(g, 0.7, personalization=form)), expected) < 1e-5


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_weights_beyond_float32_do_no_harm(scale):
    edges = skewed_edges(50, 400).astype({"weight": float})
    assert ranks(edges.assign(weight=edges["weight"] * scale)) == pytest.approx(ranks(edges), rel=1e-4)


@pytest.mark.parametrize("kind", ["directed", "undirected"])
def test_graphalytics_answers(kind, npartitions):
    g = wg.read_edges(data_file(f"ldbc/example-{kind}.e"), directed=kind == "directed", npartitions=npartitions)
    expected = np.loadtxt(data_file(f"ldbc/example-{kind}-PR"))
    np.testing.assert_allclose(computed(wg.pagerank(g, tol=0, max_iter=2, weight=None)), expected, rtol=1e-4)


def test_it_stops_at_the_first_sweep_that_is_under_tol():
    edges = skewed_edges(100, 150)
    sweeps = [np.array(ranks(edges, tol=0, max_iter=n, dtype="float64")) for n in range(1, 40)]
    first = next(i for i in range(1, 39) if np.abs(sweeps[i] - sweeps[i - 1]).sum() < 1e-3)
    assert ranks(edges, tol=1e-3, dtype="float64") == pytest.approx(sweeps[first], rel=1e-12)
    with pytest.raises(RuntimeError, match=f"did not converge in max_iter={first} sweeps"):
        ranks(edges, tol=1e-3, max_iter=first)


def test_the_result_joins_back_and_leaves_the_graph_as_it_was():
    g = wg.Graph.from_edges({"src": ["a", "b"], "dst": ["b", "c"]}).join({"vertex": list("abc"), "share": [1, 0, 1]})
    result = wg.pagerank(g.filter(wg.src("share") == 1))
    assert list(g.join(result).vertices.columns) == ["vertex", "share", "pagerank"]
    a, b, c = result.compute()["pagerank"]
    assert a == c < b


@pytest.mark.parametrize(
    ("weights", "options", "error", "message"),
    [
        ([1, -1], {}, ValueError, r"not negative.*\(1, 3\)"),
        ([1, np.inf], {}, ValueError, r"finite.*\(1, 3\)"),
        ([1e308, 1e308], {}, ValueError, "more than float64 holds"),
        ([1e-320, 0], {}, ValueError, "or less"),
        ([1, 1], {"personalization": {}}, ValueError, "not all zero"),
        ([1, 1], {"personalization": {1: "a"}}, TypeError, "personalization must hold weights"),
        ([1, 1], {"alpha": 1.5}, ValueError, "alpha must be.*1.5"),
        ([1, 1], {"tol": -1}, ValueError, "tol must be"),
        ([1, 1], {"max_iter": 0}, ValueError, "max_iter must be"),
        ([1, 1], {"dtype": "int32"}, TypeError, "dtype must be"),
        ([1, 1], {"dtype": "nonsense"}, TypeError, "dtype must be"),
        ([1, 1], {"weight": "cost"}, KeyError, "no edge attribute 'cost'"),
        ([1, 1], {"personalization": {1: 1, 9: 1}}, KeyError, "9 is not a vertex"),
        ([1, 1], {"personalization": {1: 0}}, ValueError, "not all zero"),
        ([1, 1], {"personalization": {1: 2, 2: -1}}, ValueError, "not negative"),
    ],
)
def test_bad_arguments_are_named(weights, options, error, message):
    with pytest.raises(error, match=message):
        ranks({"src": [1, 1], "dst": [2, 3], "weight": weights}, **options)
