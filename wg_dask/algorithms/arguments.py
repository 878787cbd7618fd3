"""Checks and conversions of the arguments that algorithms share."""

import contextlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from wg_dask.graph.checks import first_edge
from wg_dask.graph.derive import locate
from wg_dask.graph.expressions import ID, Expr, total, vertex, where
from wg_dask.graph.join import join_frame
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.sources import column_names
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, read_total
from wg_dask.ops.operator import persist
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError

FLOAT32_WEIGHTS = (1e-20, 1e20)
"""Outside this range of out-weights, a rank divided by one could leave float32's range."""


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ArgumentError(f"{name} must be a number from 0 to 1, not {value!r}")


def check_iterations(tol: Any, max_iter: Any) -> None:
    if not isinstance(tol, numbers.Real) or not float(tol) >= 0:
        raise ArgumentError(f"tol must be a number of 0 or more, not {tol!r}")
    if not isinstance(max_iter, numbers.Integral) or int(max_iter) < 1:
        raise ArgumentError(f"max_iter must be a whole number of 1 or more, not {max_iter!r}")


def check_float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    with contextlib.suppress(TypeError):
        if dtype is not None and np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise DTypeError(f"dtype must be 'float32' or 'float64', not {dtype!r}")


def out_weights(g: GraphState, weight: str | None, dtype: np.dtype[Any]) -> tuple[GraphState, Expr, Expr]:
    """The graph with each vertex's total out-weight; the weight; and that total, in ``dtype`` if it is safe.

    Raises on a weight that is negative or infinite.
    """
    w = g.weight(weight)
    g = reduce_per_vertex(g, "src", out=where(w >= 0, w, np.nan).sum() if w.op == "edge" else w.sum())
    out, (low, high) = vertex("out"), FLOAT32_WEIGHTS
    unsafe = (out != 0) & ~((out > low) & (out < high))
    narrow = assign(g, out=out.astype(dtype), unsafe=unsafe.sum())
    if not read_total(narrow, "unsafe", "summing weights"):
        return narrow, w, out
    if edge := first_edge(g, ~((w >= 0) & (w < np.inf))):
        raise DataError(f"weights must be finite and not negative, but that of the edge {edge} is not")
    g = assign(g, out=out, overflows=(np.isinf(out) | ((out > 0) & np.isinf(1 / out))).sum())
    if read_total(g, "overflows"):
        raise DataError("the weights of a vertex add up to more than float64 holds, or less: scale them")
    return g, w, out


def distribution(g: GraphState, weights: Any, name: str = "personalization") -> tuple[GraphState, Expr]:
    """The graph with weights on some of its vertices, and their share of the whole at each vertex."""
    if isinstance(weights, pd.Series) or (isinstance(weights, Mapping) and np.ndim(weights.get(ID, 0)) == 0):
        series = pd.Series(weights)
        weights = {ID: series.index, name: series}
    columns = column_names(weights, name)
    if len(columns) != 2 or ID not in columns:
        raise ArgumentError(f"{name} must have the column {ID!r} and one of weights, not {columns}")
    persist(locate(g, weights[ID], name))
    column = next(column for column in columns if column != ID)
    try:
        g = join_frame(g, weights, ID, 0)
    except DTypeError:
        raise DTypeError(f"{name} must hold weights that are numbers") from None
    given = vertex(str(column)).astype(np.float64)
    g = assign(g, **{name: given, "whole": where(given >= 0, given, np.nan).sum()})
    if not 0 < read_total(g, "whole") < np.inf:
        raise ArgumentError(f"{name} must hold finite weights that are not negative, and not all zero")
    return g, vertex(name) / total("whole")
