"""Scans that look for the first thing wrong with a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.expressions import Expr, position
from wg_dask.graph.ids import ids_at
from wg_dask.graph.partition import DST, OFFSETS, ROWS, SRC, row_count
from wg_dask.graph.per_vertex import reduce_graph
from wg_dask.graph.state import GraphState
from wg_dask.ops.operator import Tiling, operator, persist
from wg_dask.ops.spec import TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.errors import DataError
from wg_kernels.targets import Target


def first_edge(g: GraphState, condition: Expr) -> tuple[Any, ...] | None:
    """The ids of the first live arc, in canonical order, on which the condition holds."""
    place = position(SRC).astype(np.int64) * g.num_vertices + position(DST)
    found = reduce_graph(g, place.min(), [condition])
    return tuple(ids_at(g.ids, divmod(found, g.num_vertices)).tolist()) if found < g.num_vertices**2 else None


@operator(
    lambda part, **attrs: TableSpec(Range.of(0)),
    lambda call: Tiling(4 * call.rows + 12 * row_count(call.inputs[0]), 12 * call.rows + 16),
)
def check_partition(target: Target, part: Table, vertices: int, number: int) -> Table:
    rows, offsets = (part.extras[name].get(target) for name in (ROWS, OFFSETS))
    indices = part.array(target, DST)
    if len(offsets) != len(rows) + 1 or offsets[0] != 0 or offsets[-1] != len(indices):
        raise DataError(f"partition {number} is broken: its offsets do not span its {len(indices)} arcs")
    faults = [
        ("offset", offsets[1:], offsets[1:] <= offsets[:-1], "does not rise"),
        ("row", rows, (rows < 0) | (rows >= vertices), f"is not one of the {vertices} vertices"),
        ("row", rows[1:], rows[1:] <= rows[:-1], "does not rise"),
        ("index", indices, (indices < 0) | (indices >= vertices), f"is not one of the {vertices} vertices"),
    ]
    for what, values, wrong, problem in faults:
        if wrong.any():
            at = int(wrong.argmax())
            raise DataError(f"partition {number} is broken: the {what} {int(values[at])} at {at} {problem}")
    return Table({})


def expensive_check(g: GraphState, values: Sequence[Expr]) -> None:
    """Raise on the first broken index, or the first live arc on which one of the values is NaN."""
    persist([check_partition(part, vertices=g.num_vertices, number=i) for i, part in enumerate(tiles(g))], "checking")
    floats = [value for value in values if g.types().term(value).dtype.kind == "f"]
    is_nan = [value.isna() for value in floats]
    for other in is_nan[1:]:
        is_nan[0] |= other
    if is_nan and (edge := first_edge(g, is_nan[0])):
        raise DataError(f"e_op gives NaN on the edge {edge}")
