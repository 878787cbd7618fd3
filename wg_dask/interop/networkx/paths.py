"""Searches and shortest paths. Their dicts have only the nodes that are reached, the nearest first."""

import math
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

import networkx as nx
import pyarrow as pa

from wg_dask.algorithms.bfs import bfs
from wg_dask.algorithms.sssp import sssp
from wg_dask.graph.graph import Graph
from wg_dask.interop.networkx.graphs import View


def _ids(view: View, nodes: Collection[Any], role: str = "Source", error: type[Exception] = nx.NodeNotFound) -> Any:
    for node in nodes:
        if node not in view:
            raise error(f"{role} {node} is not in G")
    return view.ids_of(nodes)


def _reached(view: View, frame: Any, kind: type) -> dict[Any, Any]:
    distances = view.column(frame, "distance").dropna().sort_values(kind="stable")
    return {view.nodes[i]: kind(d) for i, d in zip(distances.index.tolist(), distances.tolist(), strict=True)}


def _depths(view: View, ids: Any, direction: str = "out", cutoff: float | None = None) -> dict[Any, int]:
    # NetworkX takes a further step while its depth is below the cutoff, which may be a fraction.
    most = None if cutoff is None or cutoff >= len(view) else math.ceil(max(cutoff, 0))
    return _reached(view, bfs(view.g, ids, direction, most), int)


def single_source_shortest_path_length(G: Graph, source: Any, cutoff: float | None = None) -> dict[Any, int]:
    return _depths(view := View(G), _ids(view, [source]), "out", cutoff)


def single_target_shortest_path_length(G: Graph, target: Any, cutoff: float | None = None) -> dict[Any, int]:
    return _depths(view := View(G), _ids(view, [target], "Target"), "in", cutoff)


def descendants(G: Graph, source: Any) -> set[Any]:
    return set(_depths(view := View(G), _ids(view, [source], error=nx.NetworkXError), "out")) - {source}


def ancestors(G: Graph, source: Any) -> set[Any]:
    return set(_depths(view := View(G), _ids(view, [source], error=nx.NetworkXError), "in")) - {source}


def bfs_layers(G: Graph, sources: Any) -> Iterator[list[Any]]:
    view = View(G)
    depths = _depths(view, _ids(view, [sources] if sources in view else list(sources), error=nx.NetworkXError))
    for _, layer in groupby(depths, depths.__getitem__):
        yield list(layer)


def multi_source_dijkstra_path_length(
    G: Graph, sources: Collection[Any], cutoff: float | None = None, weight: Any = "weight"
) -> dict[Any, Any]:
    if not sources:
        raise ValueError("sources must not be empty")
    view = View(G)
    name = view.weight(weight)
    kind = float if name and pa.types.is_floating(view.state.edge_fields[name].type) else int
    lengths = _reached(view, sssp(G, _ids(view, sources), name), kind)
    return {node: length for node, length in lengths.items() if cutoff is None or length <= cutoff or node in sources}


def single_source_dijkstra_path_length(
    G: Graph, source: Any, cutoff: float | None = None, weight: Any = "weight"
) -> dict[Any, Any]:
    return multi_source_dijkstra_path_length(G, {source}, cutoff, weight)
