"""Hubs and authorities by power iteration."""

from typing import Any

import numpy as np

from wg_dask.algorithms.weights import TINY, checked_weight, weighed
from wg_dask.graph.arguments import check_iterations
from wg_dask.graph.expressions import as_expr, dst, src, total, vertex
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.iteration import iterate
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, finished_frame
from wg_dask.runtime.progress import progress


@progress("hits")
def hits(g: Graph, tol: float = 1e-8, max_iter: int = 1000, weight: str | None = "weight") -> Any:
    """Kleinberg's scores: a good hub points to good authorities, and the reverse. It runs when called.

    Parameters
    ----------
    g
        The graph.
    tol
        Stop once a sweep changes the authorities by less than this in L1. With 0, run ``max_iter`` sweeps.
    max_iter
        Raise if this many sweeps do not reach ``tol``.
    weight
        The edge attribute that multiplies an edge's vote, or None to ignore weights.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex``, ``hub`` and ``authority``. Each sums to 1, unless no edge has any weight.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.hits(wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3]})).compute().round(3)
       vertex    hub  authority
    0       1  0.618      0.000
    1       2  0.382      0.382
    2       3  0.000      0.618
    """
    check_iterations(tol, max_iter)
    state = scored(state_of(g).keeping([]), weight, np.float64(1), tol, max_iter)
    return finished_frame(state, "hits", ["hub", "authority"])


def scored(g: GraphState, weight: str | None, start: Any, tol: float, max_iter: int, scaled: bool = True) -> GraphState:
    """Add ``hub`` and ``authority``, from these first authorities. ``scaled`` weights keep any sum in range."""
    w, most, _ = checked_weight(g, weight)
    w = w / np.float64(most) if scaled and most and not 1e-100 < most < 1e100 else w

    def share(g: GraphState, side: str, votes: Any) -> tuple[GraphState, Any]:
        g = assign(reduce_per_vertex(g, side, votes=weighed(votes, w).sum()), all=vertex("votes").sum())
        return g, vertex("votes") / (total("all") + TINY)

    def with_hubs(g: GraphState) -> GraphState:
        g, hub = share(g, "src", dst("authority"))
        return assign(g, hub=hub)

    def sweep(g: GraphState) -> GraphState:
        g, authority = share(with_hubs(g), "dst", src("hub"))
        return assign(g, authority=authority, change=abs(authority - vertex("authority")).sum())

    return with_hubs(iterate(assign(g, authority=as_expr(start)), sweep, "hits", tol, max_iter))
