"""Connected components, as sets in the order of their first nodes."""

from collections.abc import Iterator
from typing import Any

import networkx as nx

from wg_dask.algorithms.connected_components import connected_components as label_components
from wg_dask.graph.graph import Graph
from wg_dask.interop.networkx.graphs import View


def connected_components(G: Graph) -> Iterator[set[Any]]:
    return iter(View(G).groups(label_components(G), "component"))


def number_connected_components(G: Graph) -> int:
    return int(label_components(G).compute()["component"].nunique())


def is_connected(G: Graph) -> bool:
    if not G.num_vertices:
        raise nx.NetworkXPointlessConcept("Connectivity is undefined when there are no nodes")
    return number_connected_components(G) == 1


def node_connected_component(G: Graph, n: Any) -> set[Any]:
    for component in connected_components(G):
        if n in component:
            return component
    raise KeyError(n)


weakly_connected_components = connected_components
number_weakly_connected_components = number_connected_components
is_weakly_connected = is_connected
