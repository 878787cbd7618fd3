import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import wg_dask as wg
from tests.support import skewed_edges

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_graphs_come_back_whole(kind, npartitions):
    graph = kind()
    graph.add_node("alone", age=3)
    for i, (u, v, w) in enumerate(skewed_edges(20, 100).itertuples(index=False)):
        graph.add_edge(f"v{u}", f"v{v}", weight=w, **({"road": f"A{i}"} if i % 2 else {}))
    g = wg.Graph.from_networkx(graph, attrs=["road"], properties=["age"], npartitions=npartitions)
    back = g.to_networkx()

    def listed(graph):
        ends = list if graph.is_directed() else sorted
        return sorted((ends([u, v]), data["weight"], data.get("road", "")) for u, v, data in graph.edges(data=True))

    assert (type(back), dict(back.nodes), listed(back)) == (kind, dict(graph.nodes), listed(graph))
    np.testing.assert_allclose(g.to_scipy().toarray(), nx.to_numpy_array(graph, sorted(graph)))


def test_missing_weights_are_ones():
    assert list(wg.Graph.from_networkx(nx.path_graph(3)).edges.columns) == ["src", "dst"]
    some = nx.Graph([(0, 1, {"km": 2.5}), (1, 2)])
    assert wg.Graph.from_networkx(some, weight="km").edges.compute()["weight"].tolist() == [2.5, 1]
    assert len(wg.Graph.from_networkx(nx.Graph()).to_networkx()) == 0


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil"])
def test_sparse_matrices_come_back_whole(form, npartitions):
    edges = skewed_edges(30, 200)
    matrix = scipy.sparse.coo_array((edges["weight"], (edges["src"], edges["dst"])), (33, 33)).asformat(form)
    g, dense = wg.Graph.from_scipy(matrix, npartitions=npartitions), matrix.toarray()
    assert (g.num_vertices, g.num_edges) == (33, np.count_nonzero(dense))
    np.testing.assert_allclose(g.to_scipy().toarray(), dense, rtol=1e-6)
    assert np.array_equal(g.filter(wg.src() < wg.dst()).to_scipy(None).toarray(), np.triu(dense, 1) > 0)
    both = wg.Graph.from_scipy(scipy.sparse.coo_array(dense + dense.T), directed=False)
    np.testing.assert_allclose(both.to_scipy().toarray(), dense + dense.T, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: wg.Graph.from_networkx(nx.grid_2d_graph(2, 2)), TypeError, "all integers or all strings"),
        (lambda: wg.Graph.from_networkx(nx.path_graph(2), weight="km"), KeyError, "attribute 'km'"),
        (lambda: wg.Graph.from_networkx(nx.path_graph(2), properties=["age"]), KeyError, "no node.*'age'"),
        (lambda: wg.Graph.from_networkx({}), TypeError, "must be a NetworkX graph"),
        (lambda: wg.Graph.from_scipy(np.eye(2)), TypeError, "must be a SciPy sparse"),
        (lambda: wg.Graph.from_scipy(scipy.sparse.eye_array(2, 3)), ValueError, "must be square"),
        (lambda: wg.Graph.from_scipy(scipy.sparse.csr_array([[0, 1], [2, 0]]), False), ValueError, r"\(0, 1\)"),
    ],
)
def test_what_cannot_be_converted_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
