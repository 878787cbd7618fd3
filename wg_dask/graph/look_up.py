"""Vertex properties that hold positions: making them from ids, reading at them, and turning them back."""

from dataclasses import replace
from typing import Any

import numpy as np

from wg_dask.graph.derive import locate
from wg_dask.graph.expressions import ID
from wg_dask.graph.ids import find_positions
from wg_dask.graph.state import GraphState
from wg_dask.ops.operator import Call, Tiling, operator, persist, scratch
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.block import Block
from wg_dask.runtime.errors import PositionError
from wg_kernels.arrays import take
from wg_kernels.targets import Target


def _infer(rows: TableSpec, table: TableSpec, at: str, column: str, name: str, partial: bool) -> TableSpec:
    field = table.fields[column]
    return TableSpec(rows.rows, {name: replace(field, nullable=field.nullable or partial)})


def _tiling(call: Call) -> Tiling:
    read = call.inputs[1].select([call.attrs["column"]])
    return Tiling(8 * call.rows + read.max_nbytes - read.label_bytes, call.rows * (10 + call.output.row_bytes))


@operator(_infer, _tiling)
def read_at(target: Target, rows: Table, table: Table, at: str, column: str, name: str, partial: bool) -> Table:
    order, source = rows.array(target, at), table[column]
    if not partial:
        return Table({name: source.take(target, order)})
    values = take(target, source.values.get(target), order, partial=True)
    return Table({name: replace(source, values=Block(values), valid=Block(order >= 0))})


def look_up(
    g: GraphState, name: str, of: str, at: str, source: GraphState | None = None, partial: bool = False
) -> GraphState:
    """Lazily add a property: ``of``, read at the positions that ``at`` holds, in this graph or the ``source``.

    If ``partial``, a position of -1 gives a null; ``of`` must then have no nulls of its own.
    """
    source = source or g
    rows, read = g.properties[at], source.properties[of]
    tables = g.tables[rows.table], source.tables[read.table]
    return g.with_table(read_at(*tables, at=rows.column, column=read.column, name=name, partial=partial))


@operator(lambda rows, ids, at, name: TableSpec(rows.rows, {name: Field.of(np.int32)}), scratch(outputs=2))
def rank_column(target: Target, rows: Table, ids: Table, at: str, name: str) -> Table:
    return find_positions.run(target, Table({name: rows[at]}), ids, names=[name], unknown=None)


def position_in(g: GraphState, name: str, at: str, other: GraphState) -> GraphState:
    """Lazily add a property: the position in the ``other`` graph of the id that ``at`` holds, or -1."""
    prop = g.properties[at]
    return g.with_table(rank_column(g.tables[prop.table], other.ids, at=prop.column, name=name))


@operator(lambda *rows, name, vertices: TableSpec(Range.of(vertices), {name: Field.of(np.bool_)}), scratch(8))
def flag_rows(target: Target, *rows: Table, name: str, vertices: int) -> Table:
    flags = target.xp.zeros(vertices, np.bool_)
    for table in rows:
        flags[table.array(target, name)] = True
    return Table({name: Column.of(flags)})


def flagged(g: GraphState, name: str, ids: Any) -> GraphState:
    """Add a property that is true at one id or at several. An unknown one raises now, as the argument ``name``."""
    rows = locate(g, [ids] if isinstance(ids, str) or np.isscalar(ids) else ids, name)
    persist(rows)
    return g.with_table(flag_rows(*rows, name=name, vertices=g.num_vertices))


def as_ids(g: GraphState, name: str, partial: bool = False) -> GraphState:
    """Lazily turn a property that holds positions into the ids at those."""
    return look_up(g, name, ID, name, partial=partial)


def _infer_nulls(table: TableSpec, column: str, name: str) -> TableSpec:
    return TableSpec(table.rows, {name: replace(table.fields[column], nullable=True)})


@operator(_infer_nulls, scratch())
def mask_negative(target: Target, table: Table, column: str, name: str) -> Table:
    values = table.array(target, column)
    return Table({name: Column(table[column].type, Block(target.xp.maximum(values, 0)), Block(values >= 0))})


def null_below_zero(g: GraphState, name: str) -> GraphState:
    """Lazily make a property null where it is negative."""
    prop = g.properties[name]
    return g.with_table(mask_negative(g.tables[prop.table], column=prop.column, name=name))


def _infer_positions(table: TableSpec, column: str, name: str, shown: str) -> TableSpec:
    return TableSpec(table.rows, {name: Field.of(np.int32)})


@operator(_infer_positions, scratch(3))
def check_positions(target: Target, table: Table, column: str, name: str, shown: str) -> Table:
    values = table.array(target, column)
    if len(values) and not 0 <= (least := int(values.min())) <= (most := int(values.max())) < len(values):
        raise PositionError(f"{shown!r} has {least if least < 0 else most}, but the graph has {len(values)} vertices")
    return Table.of(**{name: values.astype(np.int32)})


def with_positions(g: GraphState, name: str, given: str) -> GraphState:
    """Lazily add a user's integer property under another name, fit to be read at. It raises unless that is safe."""
    prop = g.properties[given]
    return g.with_table(check_positions(g.tables[prop.table], column=prop.column, name=name, shown=given))
