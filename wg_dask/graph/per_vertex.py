"""Reduce the arcs of each vertex, or of the whole graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wg_dask.graph.adjacency import adjacency
from wg_dask.graph.expressions import Aggregate, Expr
from wg_dask.graph.partition import PLAN, ROWS, SRC, row_count
from wg_dask.graph.reduction import Reduction, from_aggregates
from wg_dask.graph.scan import Scan, prepare
from wg_dask.graph.state import GraphState
from wg_dask.ops.convert import value_at
from wg_dask.ops.operator import Call, Tiling, in_turn, kept, one_at_a_time, operator, scratch, tile_rows
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime import machine
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node, same
from wg_dask.runtime.schedule import fetch
from wg_kernels.arrays import take
from wg_kernels.csr import invert
from wg_kernels.fold import Fold, fold_of_states, merge_at, one_segment
from wg_kernels.language import Array
from wg_kernels.pieces import LONGEST_PIECE
from wg_kernels.targets import Target


def states_of(target: Target, table: Table, reduction: Reduction) -> list[Array]:
    return [table.array(target, name) for name in reduction.state_fields]


def state_columns(states: Sequence[Array], reduction: Reduction) -> dict[str, Column]:
    return dict(zip(reduction.state_fields, map(Column.of, states), strict=True))


def _infer_rows(part: TableSpec, *tables: TableSpec, scan: Scan, reduction: Reduction) -> TableSpec:
    return TableSpec(Range(0, row_count(part)), {ROWS: Field.of(np.int32), **reduction.state_fields})


def _rows_workspace(part: TableSpec, reduction: Reduction) -> int:
    return (row_count(part) + 2 * part.rows.hi // LONGEST_PIECE) * reduction.state_bytes


def rows_tiling(call: Call) -> Tiling:
    return Tiling(call.attrs["scan"].reads(call), _rows_workspace(call.inputs[0], call.attrs["reduction"]))


def _fold_rows(target: Target, part: Table, *tables: Table, scan: Scan, reduction: Reduction) -> list[Array]:
    """A state for each row of a partition, and then a blank one."""
    reducer, inputs = reduction.reducer(), scan.inputs(target, part, tables)
    states = reducer.blank(target, len(part.extras[ROWS]) + 1)
    if not scan.is_idle(inputs):
        fold = scan.compiled(inputs, lambda s: Fold(s.terms(reduction.inputs), reducer, s.terms(scan.guards)))
        fold(target, part.extras[PLAN].get(target), states, inputs)
    return states


@operator(_infer_rows, rows_tiling)
def reduce_rows(target: Target, part: Table, *tables: Table, scan: Scan, reduction: Reduction) -> Table:
    states = [state[:-1] for state in _fold_rows(target, part, *tables, scan=scan, reduction=reduction)]
    return Table({ROWS: Column(Field.of(np.int32).type, part.extras[ROWS]), **state_columns(states, reduction)})


def scan_rows(
    g: GraphState, side: str, reduction: Reduction, guards: Sequence[Expr], repeated: bool = False
) -> tuple[Scan, list[list[Node]]]:
    """The scan that reduces each row by ``side``, and its inputs for each partition."""
    return prepare(g, adjacency(g, side, [*reduction.inputs, *guards], repeated), reduction.inputs, guards)


def _outputs(reduction: Reduction) -> dict[str, Field]:
    return {name: Field(output.type) for name, output in reduction.outputs.items()}


def _infer_vertices(*inputs: TableSpec, reduction: Reduction, vertices: int, **attrs: Any) -> TableSpec:
    return TableSpec(Range.of(vertices), _outputs(reduction))


def _vertex_bytes(reduction: Reduction) -> int:
    """A vertex's state, and its outputs that are not the state itself."""
    converted = (8 if o.divisor is not None else Field(o.type).row_bytes % 8 for o in reduction.outputs.values())
    return reduction.state_bytes + sum(converted)


def _vertices_tiling(call: Call) -> Tiling:
    return Tiling(
        max(s.max_nbytes for s in call.inputs),
        call.output.rows.hi * _vertex_bytes(call.attrs["reduction"]),
    )


def by_partition(inputs: Sequence[Any], width: int) -> list[tuple[Any, ...]]:
    """The inputs of an operator that takes ``width`` of them for each partition."""
    return [tuple(inputs[start : start + width]) for start in range(0, len(inputs), width)]


def _sweep_tiling(call: Call) -> Tiling:
    each = [rows_tiling(replace(call, inputs=i)) for i in by_partition(call.inputs, call.attrs["scan"].width)]
    states = call.output.rows.hi * _vertex_bytes(call.attrs["reduction"])
    return one_at_a_time(each, states)


def _collect(
    target: Target, get: Callable[[Any], Table], items: Sequence[Any], reduction: Reduction, vertices: int
) -> Table:
    """One row for every vertex, from the row states of each item. A hub has a state in several."""
    reducer = reduction.reducer()
    merged = reducer.blank(target, vertices)

    def merge(item: Any) -> None:
        partial = get(item)
        merge_at(target, merged, partial.array(target, ROWS), states_of(target, partial, reduction), reducer)

    in_turn(merge, items)
    return Table(reduction.finish(target, merged, {}))


@operator(_infer_vertices, _vertices_tiling)
def collect_vertices(target: Target, *partials: Table, reduction: Reduction, vertices: int) -> Table:
    return _collect(target, same, partials, reduction, vertices)


@operator(_infer_vertices, _sweep_tiling)
def sweep_rows(target: Target, *inputs: Table, scan: Scan, reduction: Reduction, vertices: int) -> Table:
    """``reduce_rows`` on each partition in turn, collected as it goes. ``inputs`` are those of each."""

    def reduce(each: Sequence[Table]) -> Table:
        return reduce_rows.run(target, *each, scan=scan, reduction=reduction)

    return _collect(target, reduce, by_partition(inputs, scan.width), reduction, vertices)


@operator(
    lambda part, vertices: TableSpec(Range.of(vertices), {ROWS: Field.of(np.int32)}),
    lambda call: Tiling(4 * row_count(call.inputs[0]), call.output.max_nbytes + 12 * row_count(call.inputs[0])),
)
def place_vertices(target: Target, part: Table, vertices: int) -> Table:
    """Each vertex's row in the partition or, if it has none, the one after the last."""
    rows = part.extras[ROWS].get(target)
    return Table.of(rows=invert(target, rows, vertices, missing=len(rows)))


def _gather_tiling(call: Call) -> Tiling:
    sweep = _sweep_tiling(replace(call, inputs=call.inputs[:-1]))
    return replace(sweep, reads=sweep.reads + call.inputs[-1].max_nbytes)


@operator(_infer_vertices, _gather_tiling)
def gather_rows(target: Target, *inputs: Table, scan: Scan, reduction: Reduction, vertices: int) -> Table:
    """``sweep_rows`` for a lone partition, whose states are gathered by the last input, not merged."""
    states = _fold_rows(target, *inputs[:-1], scan=scan, reduction=reduction)
    rows = inputs[-1].array(target, ROWS)
    return Table(reduction.finish(target, [take(target, state, rows) for state in states], {}))


def reduce_per_vertex(g: GraphState, side: str, /, **aggregates: Aggregate) -> GraphState:
    """Lazily add vertex properties that reduce the arcs whose end on ``side`` is that vertex.

    A vertex with no such arc gets the reducer's identity: 0 for a sum.
    """
    reduction = from_aggregates(g, aggregates)
    scan, inputs = scan_rows(g, side, reduction, g.guards, repeated=True)
    attrs = {"reduction": reduction, "vertices": g.num_vertices}
    if len(inputs) == 1 and g.num_vertices <= tile_rows(_vertex_bytes(reduction) + 12):
        part = inputs[0][0]
        if ROWS not in part.derived:
            part.derived[ROWS] = kept(place_vertices(part, vertices=g.num_vertices))
        return g.with_table(gather_rows(*inputs[0], part.derived[ROWS], scan=scan, **attrs))
    # With one process and room for every vertex's state, the partitions need no results of their own.
    if len(settings().workers) <= 1 and g.num_vertices <= tile_rows(_vertex_bytes(reduction) + 8):
        return g.with_table(sweep_rows(*(node for nodes in inputs for node in nodes), scan=scan, **attrs))
    partials = [reduce_rows(*nodes, scan=scan, reduction=reduction) for nodes in inputs]
    return g.with_table(collect_vertices(*partials, **attrs))


@operator(lambda states, reduction: TableSpec(Range.of(1), reduction.state_fields), scratch(1))
def reduce_states(target: Target, states: Table, reduction: Reduction) -> Table:
    reducer = reduction.reducer()
    whole = reducer.blank(target, 1)
    fold_of_states(reducer)(target, one_segment(target, len(states)), whole, states_of(target, states, reduction))
    return Table(state_columns(whole, reduction))


def _read_states(table: Table) -> list[Any]:
    return [value_at(machine.cpu(), column, 0) for column in table.columns.values()]


def reduce_partitions(
    g: GraphState, aggregate: Aggregate | Mapping[str, Aggregate], guards: Sequence[Expr]
) -> tuple[Reduction, list[Node]]:
    """For each of the graph's tiles, a lazy table of one state: that of the arcs that pass ``guards``."""
    reduction = from_aggregates(g, aggregate if isinstance(aggregate, Mapping) else {"result": aggregate})
    scan, inputs = scan_rows(g, SRC, reduction, [*map(g.resolve, guards)])
    partials = [reduce_rows(*nodes, scan=scan, reduction=reduction) for nodes in inputs]
    return reduction, [reduce_states(partial, reduction=reduction) for partial in partials]


def reduce_arcs(g: GraphState, aggregates: Mapping[str, Aggregate], guards: Sequence[Expr] = ()) -> dict[str, Any]:
    """Each aggregate over all arcs that pass the mask and ``guards``, computed now in one pass."""
    reduction, states = reduce_partitions(g, aggregates, [*g.guards, *guards])
    assert reduction.ufuncs is not None
    columns = zip(reduction.ufuncs, zip(*fetch(states, _read_states), strict=True), reduction.dtypes, strict=True)
    whole = [getattr(np, ufunc).reduce(np.array(values, dtype)).item() for ufunc, values, dtype in columns]
    return {
        name: whole[o.state] if o.divisor is None else whole[o.state] / (whole[o.divisor] or np.nan)
        for name, o in reduction.outputs.items()
    }


def reduce_graph(g: GraphState, aggregate: Aggregate, guards: Sequence[Expr] = ()) -> Any:
    """``reduce_arcs`` for one aggregate."""
    return reduce_arcs(g, {"result": aggregate}, guards)["result"]
