"""Reduce the arcs of each vertex, or of the whole graph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wg_dask.graph.expressions import Aggregate, Expr
from wg_dask.graph.partition import PLAN, ROWS, SRC, row_count
from wg_dask.graph.reduction import Reduction, from_aggregates
from wg_dask.graph.scan import Adjacency, Scan, prepare
from wg_dask.graph.scope import Inputs
from wg_dask.graph.state import GraphState
from wg_dask.graph.transpose import adjacency
from wg_dask.graph.workers import each_tile, most_read
from wg_dask.ops.convert import value_at
from wg_dask.ops.operator import Call, Tiling, in_turn, operator, scratch, tile_rows
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime import machine
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch
from wg_kernels.fold import Fold, fold_of_states, merge_at, one_segment
from wg_kernels.language import Array
from wg_kernels.pieces import most_hub_pieces
from wg_kernels.targets import Target


def states_of(target: Target, table: Table, reduction: Reduction) -> list[Array]:
    return [table.array(target, name) for name in reduction.state_fields]


def state_columns(states: Sequence[Array], reduction: Reduction) -> dict[str, Column]:
    return dict(zip(reduction.state_fields, map(Column.of, states), strict=True))


def _infer_rows(part: TableSpec, *tables: TableSpec, scan: Scan, reduction: Reduction) -> TableSpec:
    return TableSpec(Range(0, row_count(part)), {ROWS: Field.of(np.int32), **reduction.state_fields})


def _hub_bytes(part: TableSpec, reduction: Reduction) -> int:
    return most_hub_pieces(row_count(part), part.rows.hi, of_arcs=True) * reduction.state_bytes


def rows_tiling(call: Call) -> Tiling:
    part, reduction = call.inputs[0], call.attrs["reduction"]
    return Tiling(call.attrs["scan"].reads(call), row_count(part) * reduction.state_bytes + _hub_bytes(part, reduction))


def _fold(inputs: Inputs, scan: Scan, reduction: Reduction) -> Callable[..., None]:
    """The fold of a partition's rows, which has yet to be given the states."""
    fold = scan.compiled(inputs, lambda s: Fold(s.terms(reduction.inputs), reduction.reducer(), s.terms(scan.guards)))
    return functools.partial(fold, inputs.target, inputs.part.extras[PLAN].get(inputs.target), inputs=inputs)


@operator(_infer_rows, rows_tiling)
def reduce_rows(target: Target, part: Table, *tables: Table, scan: Scan, reduction: Reduction) -> Table:
    reducer, inputs, rows = reduction.reducer(), scan.inputs(target, part, tables), part.extras[ROWS]
    if scan.is_idle(inputs):
        states = reducer.blank(target, len(rows))
    else:
        _fold(inputs, scan, reduction)(states := reducer.empty(target, len(rows)), resuming=False)
    return Table({ROWS: Column(Field.of(np.int32).type, rows), **state_columns(states, reduction)})


def scan_rows(
    g: GraphState, side: str, reduction: Reduction, guards: Sequence[Expr], repeated: bool = False
) -> tuple[Adjacency, Scan, list[list[Node]]]:
    """The arcs in rows by ``side``, the scan that reduces each row, and its inputs for each partition."""
    arcs = adjacency(g, side, [*reduction.inputs, *guards], repeated)
    return arcs, *prepare(g, arcs, reduction.inputs, guards)


def _outputs(reduction: Reduction) -> dict[str, Field]:
    return {name: Field(output.type) for name, output in reduction.outputs.items()}


def _infer_vertices(*inputs: TableSpec, reduction: Reduction, vertices: int, **attrs: Any) -> TableSpec:
    return TableSpec(Range.of(vertices), _outputs(reduction))


def _vertex_bytes(reduction: Reduction) -> int:
    """A vertex's state, and its outputs that are not the state itself."""
    converted = (8 if o.divisor is not None else Field(o.type).row_bytes % 8 for o in reduction.outputs.values())
    return reduction.state_bytes + sum(converted)


def _vertices_tiling(call: Call) -> Tiling:
    return Tiling(max(s.max_nbytes for s in call.inputs), call.output.rows.hi * _vertex_bytes(call.attrs["reduction"]))


@operator(_infer_vertices, _vertices_tiling)
def collect_vertices(target: Target, *partials: Table, reduction: Reduction, vertices: int) -> Table:
    """One row for every vertex, from the row states of each partition. A hub has a state in several."""
    reducer = reduction.reducer()
    merged = reducer.blank(target, vertices)

    def merge(partial: Table) -> None:
        merge_at(target, merged, partial.array(target, ROWS), states_of(target, partial, reduction), reducer)

    in_turn(merge, partials)
    return Table(reduction.finish(target, merged, {}))


def _sweep_tiling(call: Call) -> Tiling:
    scan, reduction = call.attrs["scan"], call.attrs["reduction"]
    hubs = max(_hub_bytes(part, reduction) for part in call.inputs[:: scan.width])
    return Tiling(most_read(call, scan, call.inputs), hubs + call.output.rows.hi * _vertex_bytes(reduction))


@operator(_infer_vertices, _sweep_tiling)
def sweep_rows(target: Target, *inputs: Table, scan: Scan, reduction: Reduction, vertices: int) -> Table:
    """Fold each partition in turn straight into the vertices' states. ``inputs`` are those of each."""
    states = reduction.reducer().blank(target, vertices)
    for i, tile in enumerate(each_tile(target, scan, inputs)):
        if not scan.is_idle(tile):
            _fold(tile, scan, reduction)(states, places=tile.part.extras[ROWS].get(target), resuming=i > 0)
    return Table(reduction.finish(target, states, {}))


def reduce_per_vertex(g: GraphState, side: str, /, **aggregates: Aggregate) -> GraphState:
    """Lazily add vertex properties that reduce the arcs whose end on ``side`` is that vertex.

    A vertex with no such arc gets the reducer's identity: 0 for a sum.
    """
    reduction = from_aggregates(g, aggregates)
    arcs, scan, inputs = scan_rows(g, side, reduction, g.guards, repeated=True)
    attrs = {"reduction": reduction, "vertices": g.num_vertices}
    # With one process and room for every vertex's state, the partitions need no results of their own.
    if len(settings().workers) <= 1 and g.num_vertices <= tile_rows(_vertex_bytes(reduction) + 8):
        table = sweep_rows(*(node for nodes in inputs for node in nodes), scan=scan, **attrs)
    else:
        table = collect_vertices(*(reduce_rows(*nodes, scan=scan, reduction=reduction) for nodes in inputs), **attrs)
        # The busiest vertices come first, so the last partition has the most rows, and they are best left in place.
        table.home = arcs.parts[-1].home
    return g.with_table(table if g.is_renumbered else arcs.by_position(table, [*aggregates]))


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
    _, scan, inputs = scan_rows(g, SRC, reduction, [*map(g.resolve, guards)])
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
