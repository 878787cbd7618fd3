"""Every algorithm against published answers, and against NetworkX on public and on awkward graphs."""

import functools

import numpy as np
import pandas as pd
import pytest
import scipy.io

import wg_dask as wg
from tests.algorithms.references import CHECKS, awkward_pair, column, multigraph
from tests.support import computed, data_file

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("kind", ["directed", "undirected"])
@pytest.mark.parametrize("answer", ["BFS", "SSSP", "WCC", "CDLP", "LCC"])
def test_graphalytics_answers(kind, answer, npartitions):
    g = wg.read_edges(data_file(f"ldbc/example-{kind}.e"), directed=kind == "directed", npartitions=npartitions)
    expected, source = np.loadtxt(data_file(f"ldbc/example-{kind}-{answer}")), 1 if kind == "directed" else 2
    run, unreachable, tolerance = {
        "BFS": (lambda: wg.bfs(g, source), 2.0**63, 0),
        "SSSP": (lambda: wg.sssp(g, source), np.inf, 1e-4),
        "WCC": (lambda: wg.connected_components(g), np.nan, 0),
        "CDLP": (lambda: wg.label_propagation(g, max_iter=2), np.nan, 0),
        "LCC": (lambda: wg.clustering(g), np.nan, 1e-6),
    }[answer]
    np.testing.assert_allclose(computed(run()).iloc[:, :2].astype(float).fillna(unreachable), expected, rtol=tolerance)


FILES = {
    "cugraph/karate.csv": False,
    "cugraph/netscience.mtx": False,
    "cugraph/dolphins_multi_edge.csv": True,
    "cugraph/dolphins_s_loop.csv": True,
    "cugraph/negative-vertex-id.csv": True,
    "cugraph/email-Eu-core.csv": True,
    "snap/facebook_combined.txt.gz": False,
    "snap/wiki-Vote.txt": True,
}


@functools.cache
def public_graph(name, directed):
    """Read by other code than ours."""
    if name.endswith(".mtx"):
        entries = scipy.sparse.tril(scipy.io.mmread(data_file(name), spmatrix=False))
        edges = pd.DataFrame({"src": entries.row + 1, "dst": entries.col + 1, "weight": entries.data})
        return multigraph(edges, directed, range(1, entries.shape[0] + 1))
    edges = pd.read_csv(data_file(name), sep=r"\s+", comment="#", header=None, usecols=[0, 1], names=["src", "dst"])
    return multigraph(edges if directed else edges[edges["src"] < edges["dst"]], directed)


def check_file(name, directed, algorithm):
    CHECKS[algorithm](wg.read_edges(data_file(name), directed=directed), public_graph(name, directed))


@pytest.mark.parametrize("algorithm", CHECKS)
@pytest.mark.parametrize("name", FILES)
def test_public_graphs_agree_with_networkx(name, algorithm):
    check_file(name, FILES[name], algorithm)


@pytest.mark.parametrize("algorithm", [name for name in CHECKS if name != "communities"])
@pytest.mark.parametrize("directed", [True, False])
def test_masks_loops_and_parallel_edges_agree_with_networkx(directed, algorithm, npartitions):
    CHECKS[algorithm](*awkward_pair(directed, npartitions))


NAMES = "connected_components triangles clustering core_number katz hits label_propagation louvain leiden pagerank"


@pytest.mark.parametrize("vertices", [0, 3])
@pytest.mark.parametrize("directed", [True, False])
def test_graphs_with_no_edges(vertices, directed):
    g = wg.Graph.from_edges({"src": [], "dst": []}, vertices=range(vertices), directed=directed, npartitions=2)
    alone = dict.fromkeys(["connected_components", "label_propagation", "louvain", "leiden"], (0, 1, 2))
    expected = {**alone, "katz": [3**-0.5] * 3, "pagerank": [1 / 3] * 3}
    for name in NAMES.split():
        assert [*column(getattr(wg, name)(g)).values()] == pytest.approx([*expected.get(name, [0] * 3)][:vertices])
    for search in (wg.bfs, wg.sssp):
        assert column(search(g, list(range(vertices))[:1])) == ({0: 0} if vertices else {})
    assert wg.modularity(g, wg.connected_components(g)) == 0


def test_string_ids_come_back_as_labels_and_predecessors():
    g = wg.Graph.from_edges({"src": ["b", "c", "z"], "dst": ["c", "a", "y"]})
    for method in (wg.connected_components, wg.louvain, wg.leiden):
        assert column(method(g)) == {"a": "a", "b": "a", "c": "a", "y": "y", "z": "y"}
    for search in (wg.bfs, wg.sssp):
        assert column(search(g, "b"), "predecessor") == {"a": "c", "c": "b"}
    assert list(g.join(wg.bfs(g, "b")).vertices.columns) == ["vertex", "distance", "predecessor"]


def test_ids_above_two_to_the_53_stay_exact():
    big = np.array([2**64 - 1, 2**64 - 2, 5], np.uint64)
    g = wg.Graph.from_edges({"src": big[:1], "dst": big[1:2]}, vertices=big)
    assert column(wg.bfs(g, 2**64 - 1), "predecessor") == {2**64 - 2: 2**64 - 1}
    assert set(column(wg.connected_components(g)).values()) == {5, 2**64 - 2}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: wg.bfs(g, 9), KeyError, "9 is not a vertex"),
        (lambda g: wg.sssp(g, [1, 9]), KeyError, "9 is not a vertex"),
        (lambda g: wg.bfs(g, "1"), TypeError, "'source' holds strings"),
        (lambda g: wg.bfs(g, None), TypeError, "source must be"),
        (lambda g: wg.bfs(g, 1, direction="up"), ValueError, "direction must be.*'up'"),
        (lambda g: wg.bfs(g, 1, max_depth=-1), ValueError, "max_depth must be.*-1"),
        (lambda g: wg.sssp(g, 1), ValueError, r"not negative.*\(2, 3\)"),
        (lambda g: wg.louvain(g), ValueError, r"not negative.*\(2, 3\)"),
        (lambda g: wg.leiden(g), ValueError, r"not negative.*\(2, 3\)"),
        (lambda g: wg.hits(g), ValueError, r"not negative.*\(2, 3\)"),
        (lambda g: wg.katz(g), ValueError, r"not negative.*\(2, 3\)"),
        (lambda g: wg.modularity(g, "vertex"), ValueError, r"not negative.*\(2, 3\)"),
        (lambda g: wg.sssp(g, 1, weight="km"), KeyError, "no edge attribute 'km'"),
        (lambda g: wg.louvain(g, seed=0.5), ValueError, "seed must be"),
        (lambda g: wg.leiden(g, resolution=-1), ValueError, "resolution must be"),
        (lambda g: wg.louvain(g, max_level=0), ValueError, "max_level must be"),
        (lambda g: wg.label_propagation(g, 0), ValueError, "max_iter must be"),
        (lambda g: wg.modularity(g, {1: 0, 2: 0}), ValueError, "3 has no"),
        (lambda g: wg.modularity(g, "team"), KeyError, "no vertex property 'team'"),
        (lambda g: wg.katz(g, alpha=-1), ValueError, "alpha must be"),
        (lambda g: wg.katz(g, alpha=2, weight=None), RuntimeError, "did not converge"),
        (lambda g: wg.katz(g, alpha=1e30, weight=None), RuntimeError, "did not converge"),
        (lambda g: wg.hits(g, max_iter=1, weight=None), RuntimeError, "did not converge"),
        (lambda g: wg.triangles("g"), TypeError, "g must be a wg_dask.Graph"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(wg.Graph.from_edges({"src": [1, 2, 3], "dst": [2, 3, 1], "w": [1.0, -1.0, 1.0]}, weight="w"))


@pytest.mark.parametrize("scale", [1e-310, 1e308 / 2])
def test_hits_does_not_depend_on_the_scale_of_the_weights(device, scale):
    def scores(scale):
        edges = {"src": [1, 1, 2, 4], "dst": [2, 3, 3, 3], "w": np.array([1, 2, 2, 2]) * scale}
        return wg.hits(wg.Graph.from_edges(edges, weight="w")).compute().to_numpy()

    np.testing.assert_allclose(scores(scale), scores(1.0), atol=1e-9)
