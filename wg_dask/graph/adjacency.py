"""A graph's partitions, cut to fit the budget, and the sizes of their rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from wg_dask.graph.expressions import Expr, leaves
from wg_dask.graph.partition import OFFSETS, ROWS, arcs_per_tile, cut_tile, row_count
from wg_dask.graph.state import ARCS, GraphState
from wg_dask.ops.counts import even_ranges
from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.operator import Tiling, kept, operator, scratch
from wg_dask.ops.shuffle import MOST_OVER_SHARE
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_kernels.csr import invert
from wg_kernels.targets import Target


def tiles(g: GraphState) -> Sequence[Node]:
    """The graph's partitions, cut and planned anew if they were made for another budget or target."""
    shared, most, tuned_for = g.parts[0].derived, arcs_per_tile(g.edge_fields), settings().target_name

    def suits(parts: Sequence[Node], planned_for: str | None) -> bool:
        return planned_for == tuned_for and all(part.spec.rows.hi <= MOST_OVER_SHARE * most for part in parts)

    if suits(g.parts, g.parts[0].notes.get("tuned_for")):
        return g.parts
    if not suits(*shared.get("tiles", ((), None))):
        cuts = [
            kept(cut_tile(part, start=start, stop=stop, tuned_for=tuned_for))
            for part in g.parts
            for start, stop in even_ranges(part.spec.rows.hi, -(-part.spec.rows.hi // most))
        ]
        shared["tiles"] = cuts, tuned_for
    return shared["tiles"][0]


def attributes_read(exprs: Iterable[Expr]) -> set[str]:
    return {leaf.args[0].column for leaf in leaves(exprs) if leaf.op == "edge" and leaf.args[0].table == ARCS}


def _infer_sizes(part: TableSpec) -> TableSpec:
    return TableSpec(Range(0, row_count(part)), {ROWS: Field.of(np.int32), "size": Field.of(np.int64)})


@operator(_infer_sizes, lambda call: Tiling(call.output.max_nbytes, call.output.max_nbytes))
def row_sizes(target: Target, part: Table) -> Table:
    return Table.of(rows=part.extras[ROWS].get(target).copy(), size=target.xp.diff(part.extras[OFFSETS].get(target)))


def _infer_inverse(rows: TableSpec, size: int) -> TableSpec:
    return TableSpec(Range.of(size), {VALUE: Field.of(np.int32)})


@operator(_infer_inverse, scratch(12))
def invert_rows(target: Target, rows: Table, size: int) -> Table:
    """For each of ``size`` positions, where ``rows`` lists it, or -1."""
    return Table.of(**{VALUE: invert(target, rows.array(target, VALUE), size)})
