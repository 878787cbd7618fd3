"""Formulas over vertices: several new properties, and sums over the graph, in one pass."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wg_dask.graph.expressions import ID, Aggregate, Expr, as_expr
from wg_dask.graph.reduction import Reduction, from_aggregates
from wg_dask.graph.scan import bytes_read, columns_read
from wg_dask.graph.scope import Inputs, Scope, Slot, output_stores, remembered
from wg_dask.graph.state import GraphState
from wg_dask.ops.counts import even_ranges
from wg_dask.ops.frames import dask_frame
from wg_dask.ops.operator import Call, Tiling, operator, persist, tile_rows
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.block import Block
from wg_dask.runtime.config import settings
from wg_dask.runtime.schedule import fetch, start
from wg_kernels.fold import Fold, one_segment
from wg_kernels.targets import Target

ROWS_PER_WORKER = 1 << 20
"""A result is split over a cluster's workers only into partitions of at least this many rows."""
FRAME_COPIES = 4


def _infer(
    *tables: TableSpec,
    columns: Mapping[Slot, Sequence[str]],
    exprs: Mapping[str, Expr],
    totals: Reduction,
    vertices: int,
) -> TableSpec:
    types = Scope({key: spec for (_, key), spec in zip(columns, tables, strict=True)})
    fields = {name: Field.of(types.term(expr).dtype) for name, expr in exprs.items()}
    extras = {name: TensorSpec((1,), totals.dtypes[output.state]) for name, output in totals.outputs.items()}
    return TableSpec(Range.of(vertices if fields else 0), fields, extras)


def _tiling(call: Call) -> Tiling:
    return Tiling(bytes_read(call.attrs["columns"], call.inputs), call.output.max_nbytes + call.attrs["vertices"] // 16)


@operator(_infer, _tiling)
def map_vertices(
    target: Target,
    *tables: Table,
    columns: Mapping[Slot, Sequence[str]],
    exprs: Mapping[str, Expr],
    totals: Reduction,
    vertices: int,
) -> Table:
    def make() -> tuple[Fold, list[np.dtype[Any]]]:
        scope = Scope({key: table.spec for (_, key), table in zip(columns, tables, strict=True)})
        terms = scope.terms(list(exprs.values()))
        return Fold(scope.terms(totals.inputs), totals.reducer(), stores=output_stores(terms)), [t.dtype for t in terms]

    fold, dtypes = remembered((totals.token, "map"), make)
    arrays, states = [target.xp.empty(vertices, dtype) for dtype in dtypes], fold.reducer.blank(target, 1)
    fold(
        target,
        one_segment(target, vertices),
        states,
        Inputs(target, dict(zip(columns, tables, strict=True)), None, arrays),
    )
    extras = {name: Block(states[output.state]) for name, output in totals.outputs.items()}
    return Table(dict(zip(exprs, map(Column.of, arrays), strict=True)), extras)


def assign(g: GraphState, /, **formulas: Any) -> GraphState:
    """Lazily add vertex properties from expressions, and totals from their sums, mins and maxes.

    Each formula sees the graph as it was before the call.
    """
    # With one memory, so that what the formulas have in common is compiled, and computed, once.
    done: dict[int, Expr] = {}
    exprs = {name: as_expr(f) for name, f in formulas.items() if not isinstance(f, Aggregate)}
    totals = from_aggregates(g, {name: f for name, f in formulas.items() if name not in exprs}, done)
    exprs = {name: g.resolve(expr, done) for name, expr in exprs.items()}
    columns = columns_read([*exprs.values(), *totals.inputs])
    tables = [g.tables[key] for _, key in columns]
    return g.with_table(map_vertices(*tables, columns=columns, exprs=exprs, totals=totals, vertices=g.num_vertices))


def computed(g: GraphState) -> GraphState:
    """The graph, with its lazy properties computed and held. Otherwise each reader would compute them again."""
    for table in g.tables.values():
        start([table])
    return g


def _reader(name: str) -> Callable[[Table], Any]:
    return lambda table: table.extras[name].peek()[0].item()


def read_total(g: GraphState, name: str, label: str | None = None) -> Any:
    """Compute a total, wait for it, and return it."""
    total = g.totals[name]
    return fetch([g.tables[total.table]], _reader(total.column), label)[0]


def result_partitions(rows: int, row_bytes: int) -> int:
    """How many partitions a result of at most this many rows needs."""
    across_workers = min(len(settings().workers), rows // ROWS_PER_WORKER)
    return max(1, across_workers, -(-rows // tile_rows(row_bytes)))


def vertex_frame(g: GraphState, label: str, names: Sequence[str]) -> Any:
    """A Dask frame of these vertex properties, in the order of the ids."""
    props = [g.properties[name] for name in names]
    keys = list(dict.fromkeys(prop.table for prop in props))
    picks = {prop.name: (keys.index(prop.table), prop.column) for prop in props}
    row_bytes = sum(g.field_of(prop).max_nbytes(g.num_vertices) for prop in props) // max(g.num_vertices, 1) + 8
    ranges = even_ranges(g.num_vertices, result_partitions(g.num_vertices, FRAME_COPIES * row_bytes))
    parts = [([g.tables[key] for key in keys], Range(*rows)) for rows in ranges]
    return dask_frame(label, parts, picks, g.cudf, [0, *(stop for _, stop in ranges)])


def finished_frame(g: GraphState, label: str, names: Sequence[str]) -> Any:
    """A Dask frame of the ids and these properties, which are computed now."""
    persist([*g.keeping(names).tables.values()], label)
    return vertex_frame(g, label, [ID, *names])
