"""Katz centrality by power iteration."""

from typing import Any

import numpy as np

from wg_dask.algorithms.weights import TINY, checked_weight, weighed
from wg_dask.graph.arguments import check_iterations, check_number
from wg_dask.graph.expressions import Expr, as_expr, src, total, vertex
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.iteration import iterate_inflows
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, finished_frame, read_total
from wg_dask.runtime.progress import progress

USUAL_ALPHA = 0.1
SAFE_SHARE = 0.85


@progress("katz")
def katz(
    g: Graph,
    alpha: float | None = None,
    beta: float = 1.0,
    tol: float = 1e-6,
    max_iter: int = 1000,
    normalized: bool = True,
    weight: str | None = "weight",
) -> Any:
    """The walks that end at each vertex, with longer ones counting for less. It runs when called.

    Parameters
    ----------
    g
        The graph.
    alpha
        The factor for each edge of a walk. It must be below 1 over the graph's largest eigenvalue. By default
        it is 0.1 or, if that is less, 0.85 over the largest in-weight of a vertex, which always converges.
    beta
        What each vertex has of its own.
    tol
        Stop once a sweep changes the values by less than this share of their sum. With 0, run ``max_iter`` sweeps.
    max_iter
        Raise if this many sweeps do not reach ``tol``.
    normalized
        Whether to scale the result so that its squares sum to 1.
    weight
        The edge attribute that multiplies a walk's worth, or None to ignore weights.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex`` and ``katz``.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.katz(wg.Graph.from_edges({"src": [1, 2], "dst": [2, 3]}), alpha=0.5, normalized=False).compute()
       vertex  katz
    0       1  1.00
    1       2  1.50
    2       3  1.75
    """
    check_number("alpha", 0 if alpha is None else alpha, 0)
    check_number("beta", beta)
    check_iterations(tol, max_iter)
    state = state_of(g).keeping([])
    w = checked_weight(state, weight)[0]
    if alpha is None:
        heaviest = assign(
            reduce_per_vertex(state, "dst", inflow=w.astype(np.float64).sum()), most=vertex("inflow").max()
        )
        alpha = SAFE_SHARE / max(read_total(heaviest, "most"), SAFE_SHARE / USUAL_ALPHA)
    state = assign(state, katz=np.float64(beta), size=abs(as_expr(np.float64(beta))).sum())
    state = summed_walks(state, w, alpha, np.float64(beta), total("size") + TINY, tol, max_iter)
    return finished_frame(unit_length(state) if normalized else state, "katz", ["katz"])


def summed_walks(
    g: GraphState, w: Expr, alpha: float, beta: Any, scale: Any, tol: float, max_iter: int, plain: bool = False
) -> GraphState:
    """Iterate on the property ``katz``. Its change is measured against ``scale``."""

    def sweep(g: GraphState) -> GraphState:
        g = reduce_per_vertex(g, "dst", inflow=weighed(src("katz"), w).sum())
        value = float(alpha) * vertex("inflow") + beta
        return assign(g, katz=value, size=abs(value).sum(), change=(abs(value - vertex("katz")) / scale).sum())

    return iterate_inflows(g, w, sweep, "katz", tol, max_iter, plain)


def unit_length(g: GraphState) -> GraphState:
    # Shares first, whose squares cannot overflow.
    share = vertex("katz") / (total("size") + TINY)
    g = assign(g, katz=share, squares=(share * share).sum())
    return assign(g, katz=vertex("katz") / (np.sqrt(total("squares")) + TINY))
