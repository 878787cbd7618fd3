"""Reduce the arcs of each vertex, or of the whole graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_dask.graph.adjacency import adjacency
from wg_dask.graph.expressions import Aggregate, Expr
from wg_dask.graph.partition import PLAN, ROWS, SRC, row_count
from wg_dask.graph.reduction import Reduction, from_aggregates
from wg_dask.graph.scan import Scan, prepare
from wg_dask.graph.state import GraphState
from wg_dask.ops.convert import value_at
from wg_dask.ops.operator import Call, Tiling, operator, scratch
from wg_dask.ops.spec import Field, Range, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.runtime import machine
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch
from wg_dask.runtime.store import store
from wg_kernels.fold import evaluate, fold, merge_at
from wg_kernels.language import Array
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, load


def states_of(target: Target, table: Table, reduction: Reduction) -> list[Array]:
    return [table.array(target, name) for name in reduction.state_fields]


def state_columns(states: Sequence[Array], reduction: Reduction) -> dict[str, Column]:
    return dict(zip(reduction.state_fields, map(Column.of, states), strict=True))


def _infer_rows(part: TableSpec, *tables: TableSpec, scan: Scan, reduction: Reduction) -> TableSpec:
    return TableSpec(Range(0, row_count(part)), {ROWS: Field.of(np.int32), **reduction.state_fields})


def _rows_tiling(call: Call) -> Tiling:
    hubs = call.inputs[0].extras[PLAN].max_nbytes // 16 - row_count(call.inputs[0])
    states = call.output.rows.hi + max(hubs, call.rows >> 10)
    return Tiling(call.attrs["scan"].reads(call), states * call.attrs["reduction"].state_bytes)


@operator(_infer_rows, _rows_tiling)
def reduce_rows(target: Target, part: Table, *tables: Table, scan: Scan, reduction: Reduction) -> Table:
    """A state for each row of a partition."""
    reducer, rows = reduction.reducer(), part.extras[ROWS]
    states = reducer.blank(target, len(rows))
    if not scan.is_idle(target, part, tables):
        scope = scan.scope(target, part, tables)
        values, guards = ([scope.term(expr) for expr in exprs] for exprs in (reduction.inputs, scan.guards))
        fold(target, part.extras[PLAN].get(target), values, reducer, states, guards=guards)
    return Table({ROWS: Column(Field.of(np.int32).type, rows), **state_columns(states, reduction)})


def row_states(
    g: GraphState, side: str, reduction: Reduction, guards: Sequence[Expr]
) -> tuple[Sequence[Node], list[Node]]:
    """The partitions by ``side``, and the states of the rows of each."""
    walk = adjacency(g, side, [*reduction.inputs, *guards])
    scan, inputs = prepare(g, walk, reduction.inputs, guards)
    return walk.parts, [reduce_rows(*nodes, scan=scan, reduction=reduction) for nodes in inputs]


def _outputs(reduction: Reduction) -> dict[str, Field]:
    return {name: Field(output.type) for name, output in reduction.outputs.items()}


def _infer_vertices(*partials: TableSpec, reduction: Reduction, vertices: int) -> TableSpec:
    return TableSpec(Range.of(vertices), _outputs(reduction))


def _vertices_tiling(call: Call) -> Tiling:
    reduction = call.attrs["reduction"]
    converted = sum(f.row_bytes for f in call.output.fields.values() if f.row_bytes != 8)
    converted += sum(8 for output in reduction.outputs.values() if output.divisor is not None)
    return Tiling(max(s.max_nbytes for s in call.inputs), call.output.rows.hi * (reduction.state_bytes + converted))


@operator(_infer_vertices, _vertices_tiling)
def collect_vertices(target: Target, *partials: Table, reduction: Reduction, vertices: int) -> Table:
    """One row for every vertex. A hub that spans partitions has a state in each."""
    reducer = reduction.reducer()
    merged = reducer.blank(target, vertices)
    for partial in partials:
        with store.holding():
            merge_at(target, merged, partial.array(target, ROWS), states_of(target, partial, reduction), reducer)
    return Table(reduction.finish(target, merged, {}))


def reduce_per_vertex(g: GraphState, side: str, **aggregates: Aggregate) -> GraphState:
    """Lazily add vertex properties that reduce the arcs whose end on ``side`` is that vertex.

    A vertex with no such arc gets the reducer's identity: 0 for a sum.
    """
    reduction = from_aggregates(g, aggregates)
    partials = row_states(g, side, reduction, g.guards)[1]
    return g.with_table(collect_vertices(*partials, reduction=reduction, vertices=g.num_vertices))


@operator(lambda states, reduction: TableSpec(Range.of(1), reduction.state_fields), scratch(1))
def reduce_states(target: Target, states: Table, reduction: Reduction) -> Table:
    loads = [load(array, ELEMENT) for array in states_of(target, states, reduction)]
    return Table(state_columns(evaluate(target, len(states), [], loads, reduction.reducer())[1], reduction))


def _read_states(table: Table) -> list[Any]:
    return [value_at(machine.cpu(), column, 0) for column in table.columns.values()]


def reduce_graph(g: GraphState, aggregate: Aggregate, guards: Sequence[Expr] = ()) -> Any:
    """The sum, count, min or max over all arcs that pass the mask and ``guards``, computed now."""
    reduction = from_aggregates(g, {"result": aggregate})
    partials = row_states(g, SRC, reduction, [*g.guards, *map(g.resolve, guards)])[1]
    results = fetch([reduce_states(partial, reduction=reduction) for partial in partials], _read_states)
    assert reduction.ufuncs is not None
    return getattr(np, reduction.ufuncs[0]).reduce(np.array(results, reduction.dtypes[0]).ravel()).item()
