"""The NetworkX backend: NetworkX's own tests, and what those leave out."""

import copy
import inspect
import json
import os
from pathlib import Path

import networkx as nx
import pytest
from networkx.utils.backends import _registered_algorithms

import wg_dask as wg
from tests.support import run_python
from wg_dask.interop.networkx import EXPECTED_FAILURES, backend
from wg_dask.interop.networkx_info import NOTES

pytestmark = [
    pytest.mark.skipif(
        "wg_dask" not in nx.utils.backends.backends, reason="the entry points need an installed package"
    ),
    pytest.mark.filterwarnings("ignore:Note. conversions to backend graphs are saved"),
]

MODULES = """link_analysis.tests.test_pagerank link_analysis.tests.test_hits centrality.tests.test_katz_centrality
components.tests.test_connected components.tests.test_weakly_connected shortest_paths.tests.test_unweighted
shortest_paths.tests.test_weighted traversal.tests.test_bfs tests.test_dag tests.test_cluster tests.test_core
community.tests.test_louvain community.tests.test_leiden community.tests.test_label_propagation
community.tests.test_quality"""


def test_networkxs_own_tests_pass(tmp_path, monkeypatch):
    monkeypatch.delenv("NETWORKX_FALLBACK_TO_NX", raising=False)
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"NETWORKX_TEST_BACKEND": "wg_dask", "PYTHONPATH": os.pathsep.join(paths)}
    modules = [f"networkx.algorithms.{name}" for name in MODULES.split()]
    options = "-q", "--tb=short", "-p", "tests.interop.networkx_plugin", "-p", "no:cacheprovider"
    done = run_python("-m", "pytest", *options, "--pyargs", *modules, env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-20_000:]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["passed"].keys() == NOTES.keys()
    declined = "clustering", "average_clustering", "louvain_communities", "leiden_communities"
    reasons = {
        *EXPECTED_FAILURES.values(),
        *(f"'{n}' not implemented by wg_dask with the given arguments" for n in declined),
    }
    assert set(summary["given up"].values()) <= reasons


@pytest.mark.parametrize("name", NOTES)
def test_signatures_are_networkxs(name):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(getattr(backend, name)) == parameters(_registered_algorithms[name].orig_func)


def miserables():
    """Nodes that are neither numbers nor strings, and are out of order."""
    return nx.relabel_nodes(nx.les_miserables_graph(), lambda name: (len(name), name))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nx.pagerank, {}),
        (nx.pagerank, {"dangling": {(7, "Valjean"): 1}, "nstart": {(6, "Javert"): 2, "absent": 1}, "weight": None}),
        (nx.katz_centrality, {"alpha": 0.01, "weight": "weight"}),
        (nx.single_source_dijkstra_path_length, {"source": (6, "Javert"), "cutoff": 3}),
        (nx.single_source_shortest_path_length, {"source": (6, "Javert"), "cutoff": 1.5}),
        (nx.core_number, {}),
    ],
)
@pytest.mark.parametrize("directed", [True, False])
def test_answers_are_networkxs_to_the_last_digits(function, options, directed):
    graph = nx.DiGraph(miserables().edges(data=True)) if directed else miserables()
    found, expected = function(graph, **options, backend="wg_dask"), function(graph, **options)
    assert found == pytest.approx(expected, rel=1e-10)
    assert {type(value) for value in found.values()} == {type(value) for value in expected.values()}


@pytest.mark.parametrize("method", ["power_iteration", "svd"])
def test_hits_unnormalized_and_its_limit(method):
    graph = nx.DiGraph(miserables().edges(data=True))
    found, expected = (nx.hits(graph, normalized=False, method=method, backend=b) for b in ("wg_dask", "networkx"))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == pytest.approx({node: abs(value) for node, value in theirs.items()}, abs=1e-5)
    with pytest.raises(nx.PowerIterationFailedConvergence):
        nx.hits(nx.path_graph(50), max_iter=1, method=method, backend="wg_dask")


@pytest.mark.parametrize("nstart", [None, {0: 1, 1: 5, 2: 0, 3: 2}])
def test_hits_with_many_answers_gives_the_one_that_networkx_starts_towards(nstart):
    found, expected = (nx.hits(nx.star_graph(3), nstart=nstart, backend=b) for b in ("wg_dask", "networkx"))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == pytest.approx(theirs)


def test_leiden_never_passes_modularity_off_as_networkxs_default_metric():
    graph = nx.barbell_graph(5, 0)
    with pytest.raises(NotImplementedError):
        nx.community.leiden_communities(graph, backend="wg_dask")
    with nx.config(fallback_to_nx=False), pytest.raises(NotImplementedError):
        nx.community.leiden_communities(wg.Graph.from_networkx(graph))
    found = nx.community.leiden_communities(graph, metric="modularity", backend="wg_dask")
    assert found == [set(range(5)), set(range(5, 10))]


def test_the_expected_failures_find_no_worse_communities():
    graph = nx.karate_club_graph()
    ours, theirs = (nx.community.louvain_communities(graph, None, seed=2, backend=b) for b in ("wg_dask", "networkx"))
    assert nx.community.modularity(graph, ours, None) > nx.community.modularity(graph, theirs, None)


def test_a_cached_conversion_survives_a_copy():
    graph = miserables()
    ranks = nx.pagerank(graph, backend="wg_dask")
    assert nx.pagerank(copy.deepcopy(graph), backend="wg_dask") == pytest.approx(ranks)


def test_our_own_graphs_go_straight_in():
    graph = nx.les_miserables_graph()
    g = wg.Graph.from_networkx(graph)
    assert nx.pagerank(g) == pytest.approx(nx.pagerank(graph))
    assert nx.single_source_dijkstra_path_length(g, "Javert") == nx.single_source_dijkstra_path_length(graph, "Javert")
    assert nx.clustering(g, "Javert") == pytest.approx(nx.clustering(graph, "Javert"))
    with nx.config(fallback_to_nx=True):
        assert nx.diameter(g) == nx.diameter(graph)


def test_what_we_cannot_run_is_declined_and_networkx_then_runs_it():
    graph = nx.DiGraph([(0, 1, {"weight": -0.1}), (0, 2, {"weight": 2}), (1, 2)])
    for call in (
        nx.clustering,
        nx.pagerank,
        lambda g, **o: nx.single_source_dijkstra_path_length(g, 0, weight=lambda *e: 1, **o),
    ):
        with pytest.raises(NotImplementedError):
            call(graph, backend="wg_dask")
        with nx.config.backend_priority(algos=["wg_dask"]):
            assert call(graph) == call(graph, backend="networkx")


def test_importing_networkx_loads_nothing_heavy_of_ours():
    done = run_python("-c", "import sys, networkx; print({'numpy', 'dask', 'numba'} & set(sys.modules))")
    assert (done.stdout, done.stderr) == ("set()\n", "")
