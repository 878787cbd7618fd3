"""PageRank, Katz and HITS, which stop by NetworkX's rules."""

import numbers
from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np

from wg_dask.algorithms.hits import scored
from wg_dask.algorithms.katz import summed_walks, unit_length
from wg_dask.algorithms.pagerank import ranked
from wg_dask.algorithms.weights import TINY, joined
from wg_dask.graph.expressions import as_expr, src, total, vertex
from wg_dask.graph.graph import Graph
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, finished_frame
from wg_dask.interop.networkx.graphs import View, networkx_errors

Scores = dict[Any, float]
Given = Mapping[Any, float] | None
SWEEPS_PER_RESTART = 20
"""NetworkX's ``max_iter`` for HITS by SVD counts the restarts of ARPACK, each of which is about this many products."""


def _with(view: View, state: GraphState, name: str, values: Given, otherwise: Any) -> tuple[GraphState, Any]:
    """The graph with a dict's values as a property, and that; with no dict, ``otherwise``."""
    return (state, otherwise) if values is None else joined(state, view.frame(name, values), name)


def _shares(view: View, values: Given) -> Given:
    if values is None:
        return None
    whole = sum(float(value) for node, value in values.items() if node in view)
    if not whole:
        raise ZeroDivisionError("the values add up to zero")
    return {node: value / whole for node, value in values.items()}


def _check_sweeps(max_iter: int) -> None:
    if max_iter <= 0:
        raise nx.PowerIterationFailedConvergence(max_iter)


def pagerank(
    G: Graph,
    alpha: float = 0.85,
    personalization: Given = None,
    max_iter: int = 100,
    tol: float = 1e-06,
    nstart: Given = None,
    weight: Any = "weight",
    dangling: Given = None,
) -> Scores:
    if not (view := View(G)):
        return {}
    even = np.float64(1 / len(view))
    state, jump = _with(view, view.state, "jump", _shares(view, personalization), even)
    state, escape = _with(view, state, "escape", _shares(view, dangling), jump)
    state, start = _with(view, state, "start", _shares(view, nstart), even)
    _check_sweeps(max_iter)
    with networkx_errors(max_iter):
        limits = np.dtype(np.float64), max(len(view) * tol, TINY), max_iter
        state = ranked(state, view.weight(weight), alpha, jump, escape, start, *limits, plain=True)
    return view.by_node(finished_frame(state, "pagerank", ["pagerank"]), "pagerank")


def katz_centrality(
    G: Graph,
    alpha: float = 0.1,
    beta: Any = 1.0,
    max_iter: int = 1000,
    tol: float = 1e-06,
    nstart: Given = None,
    normalized: bool = True,
    weight: Any = None,
) -> Scores:
    if not (view := View(G)):
        return {}
    if isinstance(beta, numbers.Real):
        state, own = view.state, np.float64(beta)
    elif set(beta) == set(view.nodes):
        state, own = _with(view, view.state, "beta", beta, None)
    else:
        raise nx.NetworkXError("beta must be a number, or have a value for every node")
    state, start = _with(view, state, "start", nstart, np.float64(0))
    _check_sweeps(max_iter)
    with networkx_errors(max_iter):
        w = state.weight(view.weight(weight))
        state = summed_walks(assign(state, katz=start), w, alpha, own, len(view), max(tol, TINY), max_iter, plain=True)
    return view.by_node(finished_frame(unit_length(state) if normalized else state, "katz", ["katz"]), "katz")


def _first_authorities(view: View, hubs: Given) -> tuple[GraphState, Any]:
    """NetworkX's power iteration starts from the hubs."""
    if hubs is not None and (missing := set(view.nodes) - set(hubs)):
        raise nx.NetworkXError(f"nstart has no value for the nodes {missing}")
    if hubs is not None and not sum(hubs[node] for node in view.nodes):
        raise nx.NetworkXError("the values of nstart add up to zero")
    state, start = _with(view, view.state, "start", _shares(view, hubs), np.float64(1))
    votes = src("hub") * state.weight(view.weight("weight"))
    return reduce_per_vertex(assign(state, hub=as_expr(start)), "dst", first=votes.sum()), vertex("first")


def _hits_by_power(view: View, max_iter: int, tol: float, nstart: Given, normalized: bool) -> GraphState:
    state, start = _first_authorities(view, nstart)
    with networkx_errors(max_iter):
        # The start is not scaled, so the first sweep's change tells nothing.
        state = scored(state, view.weight("weight"), start, tol, max_iter + 1)
    if normalized:
        return state
    names = "hub", "authority"
    state = assign(state, **{f"top_{name}": vertex(name).max() for name in names})
    return assign(state, **{name: vertex(name) / (total(f"top_{name}") + TINY) for name in names})


def _hits_as_svd(view: View, max_iter: int, tol: float, nstart: Given, normalized: bool) -> GraphState:
    state, start = _with(view, view.state, "start", nstart, np.float64(1))
    with networkx_errors(max_iter):
        state = scored(state, view.weight("weight"), start, tol, SWEEPS_PER_RESTART * max_iter, normalized)
    if normalized:
        return state
    # The authorities are then a unit vector, and the hubs its product with the adjacency matrix.
    state = assign(state, squares=(vertex("authority") ** 2).sum())
    length = np.sqrt(total("squares")) + TINY
    return assign(state, hub=vertex("votes") / length, authority=vertex("authority") / length)


def hits(
    G: Graph,
    max_iter: int = 100,
    tol: float = 1e-08,
    nstart: Given = None,
    normalized: bool = True,
    *,
    method: str = "power_iteration",
) -> tuple[Scores, Scores]:
    if method not in ("power_iteration", "svd"):
        raise ValueError(f"method not supported: {method}")
    if not (view := View(G)):
        return {}, {}
    _check_sweeps(max_iter)
    solve = _hits_as_svd if method == "svd" else _hits_by_power
    state = solve(view, max_iter, max(tol, 1e-14), nstart, normalized)
    frame = finished_frame(state, "hits", ["hub", "authority"])
    return view.by_node(frame, "hub"), view.by_node(frame, "authority")
