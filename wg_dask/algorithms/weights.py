"""Weights on edges and on vertices: checked, and in the forms that algorithms need."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from wg_dask.graph.checks import first_edge
from wg_dask.graph.derive import locate
from wg_dask.graph.expressions import ID, Expr, count, total, vertex, where
from wg_dask.graph.join import join_frame
from wg_dask.graph.per_vertex import reduce_arcs, reduce_per_vertex
from wg_dask.graph.sources import column_names
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, read_total
from wg_dask.ops.operator import persist
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError

TINY = np.finfo(np.float64).tiny
"""Added to a divisor, so that zeros stay zeros."""
FLOAT32_WEIGHTS = (1e-20, 1e20)
"""Outside this range of out-weights, a rank divided by one could leave float32's range."""


def refuse_bad_weights(g: GraphState, w: Expr) -> None:
    if edge := first_edge(g, ~((w >= 0) & (w < np.inf))):
        raise DataError(f"weights must be finite and not negative, but that of the edge {edge} is not")


def weighed(value: Expr, w: Expr) -> Expr:
    """An edge's value times its weight. Weights of 1 cost the edge loop nothing."""
    return value if w.op == "constant" else value * w


def checked_weight(g: GraphState, weight: str | None) -> tuple[Expr, float, int]:
    """The weight, which must be finite and not negative; its largest value; and a bound on the live arcs."""
    w = g.weight(weight)
    if w.op == "constant":
        return w, 1, g.num_arcs
    found = reduce_arcs(g, {"most": where(w >= 0, w, np.nan).max(), "arcs": count()})
    if not found["most"] < np.inf:
        refuse_bad_weights(g, w)
    return w, max(found["most"], 0), found["arcs"]


def whole_weight(g: GraphState, weight: str | None) -> Expr:
    """The weight in fixed point, so that its sums are exact and the same in any order. They fit 62 bits."""
    w, most, arcs = checked_weight(g, weight)
    if w.op == "constant":
        return w
    # Two factors, since the one power of two may be beyond float64.
    exponent = 60 - arcs.bit_length() - math.frexp(most)[1]
    scaled = w.astype(np.float64) * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2)
    return np.rint(scaled).astype(np.int64)


def out_weights(g: GraphState, weight: str | None, dtype: np.dtype[Any]) -> tuple[GraphState, Expr, Expr]:
    """The graph with each vertex's total out-weight; the weight; and that total, in ``dtype`` if it is safe.

    Raises on a weight that is negative or infinite.
    """
    w = g.weight(weight)
    out, (low, high) = vertex("out"), FLOAT32_WEIGHTS
    known, label = g.parts[0].derived if g.mask is None else {}, ("out-weights", weight, dtype)
    if label in known:
        return g.with_table(known[label]), w, out
    g = reduce_per_vertex(g, "src", out=where(w >= 0, w, np.nan).sum() if w.op == "edge" else w.sum())
    unsafe = (out != 0) & ~((out > low) & (out < high))
    narrow = assign(g, out=out.astype(dtype), unsafe=unsafe.sum())
    if not read_total(narrow, "unsafe", "summing weights"):
        known[label] = narrow.tables[narrow.properties["out"].table]
        return narrow, w, out
    refuse_bad_weights(g, w)
    g = assign(g, out=out, overflows=(np.isinf(out) | ((out > 0) & np.isinf(1 / out))).sum())
    if read_total(g, "overflows"):
        raise DataError("the weights of a vertex add up to more than float64 holds, or less: scale them")
    return g, w, out


def joined(g: GraphState, values: Any, name: str, fill: Any = None) -> tuple[GraphState, Expr]:
    """The graph with the argument ``name`` as a property, and that: a dict or a series by id, or a frame."""
    if isinstance(values, pd.Series) or (isinstance(values, Mapping) and np.ndim(values.get(ID, 0)) == 0):
        series = pd.Series(values)
        values = {ID: series.index, name: series}
    columns = column_names(values, name)
    if len(columns) != 2 or ID not in columns:
        raise ArgumentError(f"{name} must have the column {ID!r} and one other, not {columns}")
    persist(locate(g, values[ID], name))
    try:
        g = join_frame(g, values, ID, fill)
    except DTypeError:
        if fill is None:
            raise
        raise DTypeError(f"{name} must hold weights that are numbers") from None
    return g, g.resolve(vertex(str(next(column for column in columns if column != ID))))


def distribution(g: GraphState, weights: Any, name: str = "personalization") -> tuple[GraphState, Expr]:
    """The graph with weights on some of its vertices, and their share of the whole at each vertex."""
    with_weights, given = joined(g, weights, name, 0)
    given = given.astype(np.float64)
    whole = f"whole {name}"
    g = assign(with_weights, **{name: given, whole: where(given >= 0, given, np.nan).sum()})
    if not 0 < read_total(g, whole) < np.inf:
        raise ArgumentError(f"{name} must hold finite weights that are not negative, and not all zero")
    return g, vertex(name) / total(whole)
