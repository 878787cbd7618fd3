"""Modularity, from each community's total degree and inner weight."""

from dataclasses import replace
from typing import Any

import numpy as np

from wg_dask.algorithms.weights import checked_weight, joined
from wg_dask.graph.arguments import check_number
from wg_dask.graph.expressions import Expr, dst, position, src, vertex, where
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.keys import encode
from wg_dask.graph.per_vertex import reduce_graph, reduce_per_vertex
from wg_dask.graph.scatter import reduce_at_destinations, reduce_by_position
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, read_total
from wg_dask.runtime.progress import progress


@progress("modularity")
def modularity(g: Graph, communities: Any, resolution: float = 1.0, weight: str | None = "weight") -> float:
    """The share of the weight that lies within communities, less the share that chance would put there.

    Direction is ignored, and parallel edges add up. A graph with no weight has a modularity of 0.

    Parameters
    ----------
    g
        The graph.
    communities
        A label for every vertex: a frame of ``vertex`` and one other column, such as `louvain` returns, a dict
        or a series by id, or the name of a vertex property.
    resolution
        What the share expected by chance is multiplied by.
    weight
        The edge attribute to weigh by, or None to ignore weights.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.modularity(wg.Graph.from_edges({"src": [1, 3], "dst": [2, 4]}), {1: "a", 2: "a", 3: "b", 4: "b"})
    0.5
    """
    check_number("resolution", resolution, 0)
    state = state_of(g)
    if not state.num_vertices:
        return 0.0
    return quality(*labelled(state, communities), resolution, weight)


def labelled(g: GraphState, communities: Any) -> tuple[GraphState, Expr]:
    """The graph with a ``communities`` argument as a property, and that property."""
    named = isinstance(communities, str)
    return (g, g.resolve(vertex(communities))) if named else joined(g, communities, "communities")


def with_degrees(g: GraphState, w: Expr) -> tuple[GraphState, Expr, Expr]:
    """The graph with each vertex's weight out and in; and those. Their sum is its degree, a loop counted twice."""
    if g.directed:
        g = reduce_at_destinations(reduce_per_vertex(g, "src", out=w.sum()), "in", w.sum())
        return g, vertex("out"), vertex("in")
    g = reduce_per_vertex(g, "src", out=w.sum(), loops=where(position("src") == position("dst"), w, False).sum())
    return g, vertex("out"), vertex("loops")


def quality(g: GraphState, label: Expr, resolution: float, weight: str | None, directed: bool = False) -> float:
    """If ``directed``, chance keeps each vertex's weight out and in, not just their sum."""
    w, most, _ = checked_weight(g, weight)
    w = w if w.op == "constant" else w / np.float64(most or 1)
    code = encode(g, label, "community")
    g = assign(replace(g, tables={**g.tables, code.codes[0].key: code.codes[0]}), community=code.code)
    g, out, into = with_degrees(g, w)
    for name, amount in {"leaving": out, "entering": into}.items():
        g = reduce_by_position(g, name, (vertex("community"), amount.astype(np.float64).sum()))
    volume = vertex("leaving") + vertex("entering")
    pairs = 4 * vertex("leaving") * vertex("entering") if directed else volume * volume
    g = assign(g, whole=volume.sum(), chance=pairs.sum())
    whole = read_total(g, "whole", "modularity")
    inner = reduce_graph(g, w.sum(), [*g.listed_once, src("community") == dst("community")])
    return 2 * inner / whole - float(resolution) * read_total(g, "chance") / whole**2 if whole else 0.0
