"""PageRank by power iteration."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wg_dask.algorithms.weights import distribution, out_weights, weighed
from wg_dask.graph.arguments import check_float_dtype, check_iterations, check_share
from wg_dask.graph.expressions import ID, as_expr, src, total, vertex, where
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.iteration import iterate_inflows
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, vertex_frame
from wg_dask.runtime.progress import progress


@progress("pagerank")
def pagerank(
    g: Graph,
    alpha: float = 0.85,
    tol: float = 1e-6,
    max_iter: int = 100,
    personalization: Any = None,
    dtype: DTypeLike = "float32",
    weight: str | None = "weight",
) -> Any:
    """The share of its time that a random walk spends at each vertex. It runs when called.

    Parameters
    ----------
    g
        The graph.
    alpha
        The chance of following an edge. Otherwise, and at a vertex with no edge to follow, the walk jumps.
    tol
        Stop once a sweep changes the ranks by less than this in L1. With 0, run ``max_iter`` sweeps.
    max_iter
        Raise if this many sweeps do not reach ``tol``.
    personalization
        Where jumps land, instead of evenly: a dict or a series from ids to weights, or a frame of
        ``vertex`` and one column of weights.
    dtype
        ``"float32"`` or ``"float64"``. Sums are always taken in float64.
    weight
        The edge attribute that the walk follows in proportion to, or None to ignore weights.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex`` and ``pagerank``, which sums to 1, in the order of the ids.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.pagerank(wg.Graph.from_edges({"src": [1, 2, 3], "dst": [0, 0, 0]})).compute().round(3)
       vertex  pagerank
    0       0     0.542
    1       1     0.153
    2       2     0.153
    3       3     0.153
    """
    check_share("alpha", alpha)
    check_iterations(tol, max_iter)
    dtype, state = check_float_dtype(dtype), state_of(g).keeping([])
    even = np.float64(1 / max(state.num_vertices, 1))
    state, jump = (state, even) if personalization is None else distribution(state, personalization)
    state = ranked(state, weight, alpha, jump, jump, even, dtype, tol, max_iter)
    return vertex_frame(state, "pagerank", [ID, "pagerank"])


def ranked(
    state: GraphState,
    weight: str | None,
    alpha: float,
    jump: Any,
    escape: Any,
    start: Any,
    dtype: np.dtype[Any],
    tol: float,
    max_iter: int,
    plain: bool = False,
) -> GraphState:
    """``jump``, ``escape`` and ``start`` are a vertex's share of jumps, of those from dead ends, and at first."""
    state, w, out = out_weights(state, weight, dtype)

    def spread(state: GraphState, rank: Any, **totals: Any) -> GraphState:
        share = where(out > 0, rank / out, 0).astype(out_dtype)
        return assign(state, pagerank=rank, share=share, dangling=where(out > 0, 0, rank).sum(), **totals)

    def sweep(state: GraphState) -> GraphState:
        state = reduce_per_vertex(state, "dst", inflow=weighed(src("share"), w).sum())
        rank = (alpha * (vertex("inflow") + total("dangling") * escape) + (1 - alpha) * jump).astype(dtype)
        return spread(state, rank, change=abs(rank - vertex("pagerank")).sum())

    out_dtype = state.types().term(state.resolve(out)).dtype
    begin = functools.partial(spread, rank=as_expr(start).astype(dtype))
    return iterate_inflows(state, w, sweep, "pagerank", tol, max_iter, plain, begin)
