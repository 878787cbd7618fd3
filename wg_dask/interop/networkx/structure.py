"""Triangles, clustering and cores."""

from collections.abc import Callable, Iterable
from typing import Any

import networkx as nx

from wg_dask.algorithms.clustering import clustering as clustering_frame
from wg_dask.algorithms.core_number import core_number as core_frame
from wg_dask.algorithms.triangles import triangles as triangle_frame
from wg_dask.graph.expressions import count, position
from wg_dask.graph.graph import Graph
from wg_dask.graph.per_vertex import reduce_graph
from wg_dask.interop.networkx.graphs import View


def _for_nodes(G: Graph, nodes: Any, algorithm: Callable[[Graph], Any], name: str) -> Any:
    """The value of one node, or a dict for several or for all."""
    view = View(G)
    values = view.by_node(algorithm(G), name)
    if nodes is None or nodes in view:
        return values if nodes is None else values[nodes]
    if not isinstance(nodes, Iterable):
        raise nx.NetworkXError(f"{nodes} is neither a node of the graph nor a sequence of nodes")
    return {node: values[node] for node in nodes if node in view}


def _refuse_multigraph(G: Graph) -> None:
    if G.is_multigraph():
        raise nx.NetworkXNotImplemented("not implemented for multigraph type")


def triangles(G: Graph, nodes: Any = None) -> Any:
    if nodes is not None:
        _refuse_multigraph(G)
    return _for_nodes(G, nodes, triangle_frame, "triangles")


def clustering(G: Graph, nodes: Any = None, weight: Any = None) -> Any:
    _refuse_multigraph(G)
    return _for_nodes(G, nodes, clustering_frame, "clustering")


def average_clustering(G: Graph, nodes: Any = None, weight: Any = None, count_zeros: bool = True) -> float:
    values = [value for value in clustering(G, nodes).values() if count_zeros or value]
    return sum(values) / len(values)


def core_number(G: Graph) -> dict[Any, int]:
    view = View(G)
    if reduce_graph(view.state, count(), [position("src") == position("dst")]):
        raise nx.NetworkXNotImplemented("Input graph has self loops, which NetworkX's core_number does not permit")
    return view.by_node(core_frame(G), "core_number")
