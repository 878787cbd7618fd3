"""Attach the columns of a frame to a graph's vertices."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.graph.expressions import ID
from wg_dask.graph.ids import check_comparable, find_positions, with_common_types
from wg_dask.graph.sources import column_names, load_frame
from wg_dask.graph.state import GraphState
from wg_dask.ops.convert import convert, to_column, value_at
from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.operator import Call, Tiling, operator, persist, scratch
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table, stack
from wg_dask.ops.types import describe, is_number, is_text, is_time, storage_dtype
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError
from wg_dask.runtime.node import Node
from wg_kernels.csr import invert
from wg_kernels.targets import Target


def join_frame(g: GraphState, frame: Any, on: Any, fill_value: Any) -> GraphState:
    names = {str(name): name for name in column_names(frame) if name != on}
    if ID in names:
        raise ArgumentError(f"the frame has a column {ID!r}, which is the name of the ids: rename it, or join on it")
    return join_chunks(g, load_frame(frame, {ID: on, **names}), on, fill_value)


def join_chunks(g: GraphState, chunks: Sequence[Node], on: Any, fill_value: Any) -> GraphState:
    """The graph with the columns of these tables, whose column ``ID`` the user knows as ``on``."""
    names = [name for name in chunks[0].spec.fields if name != ID]
    if not names:
        raise ArgumentError(f"the frame has no column to join besides {on!r}")
    fills = dict.fromkeys(names, fill_value) if not isinstance(fill_value, Mapping) else dict(fill_value)
    if unknown := fills.keys() - set(names):
        raise ArgumentError(f"fill_value names {sorted(unknown, key=str)}, but the frame's columns are {names}")
    check_comparable(chunks, ID, on, g.ids)
    chunks = with_common_types(chunks, names)
    matches = [keep_known(find_positions(chunk, g.ids, names=[ID], unknown=None)) for chunk in chunks]
    persist(matches, "joining")
    if (
        g.num_vertices
        and any(chunk.spec.rows.hi for chunk in chunks)
        and not any(match.spec.rows.hi for match in matches)
    ):
        raise DataError(f"no id in column {on!r} is a vertex of the graph")
    # A column at a time, so that a wide frame needs no more memory than a narrow one.
    columns = [place_column(g.ids, *matches, name=name, fill=fills.get(name)) for name in names]
    persist(columns, "joining")
    for column in columns:
        g = g.with_table(column)
    return g


@operator(lambda table: table.at_most(table.rows.hi), scratch(17))
def keep_known(target: Target, table: Table) -> Table:
    return table.take(target, target.xp.flatnonzero(table.array(target, ID) >= 0))


def _filler(field: Field, name: str, fill: Any) -> Column:
    """One row that holds ``fill``, in the column's type or, if that is too narrow, a wider one."""
    one = to_column([fill], name)
    if one.valid:
        return to_column(pa.nulls(1, field.type), name)
    if is_number(field.type) and is_number(one.type):
        dtype = storage_dtype(field.type)
        with np.errstate(all="ignore"):
            held = np.array(fill).astype(field.type.to_pandas_dtype()).item()
        fits = np.isinf(held) == (abs(fill) == np.inf) if dtype.kind == "f" else held == fill
        kind = field.type if fits else pa.from_numpy_dtype(np.promote_types(dtype, storage_dtype(one.type)))
        return to_column(np.array([fill]).astype(kind.to_pandas_dtype()), name)
    zoned = [getattr(kind, "tz", None) is not None for kind in (field.type, one.type)]
    if (is_text(field.type) and is_text(one.type)) or (
        is_time(field.type) and is_time(one.type) and len({*zoned}) == 1
    ):
        with contextlib.suppress(pa.ArrowException):
            given = pa.array([fill])
            if given.cast(field.type).cast(given.type) == given:
                return to_column(given.cast(field.type), name)
    raise DTypeError(f"fill_value {fill!r} does not suit column {name!r} ({describe(field.type)}): give one per column")


def _infer_column(ids: TableSpec, *matches: TableSpec, name: str, fill: Any) -> TableSpec:
    field = Field.union(match.fields[name] for match in matches)
    if fill is not None and sum(match.rows.lo for match in matches) < ids.rows.hi:
        filler = _filler(field, name, fill).field
        field = Field.union([filler, field])
    return TableSpec(ids.rows, {name: field})


def _column_tiling(call: Call) -> Tiling:
    field, rows = call.output.fields[call.attrs["name"]], max(call.rows, sum(m.rows.hi for m in call.inputs[1:]))
    return Tiling(0, rows * (16 + 2 * field.row_bytes + 32 * is_text(field.type)) + 4 * field.label_bytes)


@operator(_infer_column, _column_tiling)
def place_column(target: Target, ids: Table, *matches: Table, name: str, fill: Any) -> Table:
    """A column of matched rows in the order of the vertices, each of which must have exactly one."""
    xp = target.xp
    positions = stack(target, [match.select([ID]) for match in matches]).array(target, ID)
    rows = invert(target, positions, len(ids))
    missing = rows < 0
    if len(ids) - int(missing.sum()) < len(positions):
        repeated = positions[rows[positions] != xp.arange(len(positions), dtype=np.int32)].min()
        raise DataError(f"the vertex {value_at(target, ids[VALUE], int(repeated))!r} has several rows in the frame")
    parts = [match[name] for match in matches]
    if len(positions) < len(ids):
        if fill is None:
            vertex = value_at(target, ids[VALUE], int(missing.argmax()))
            raise DataError(f"the vertex {vertex!r} has no row in the frame: pass a fill_value for column {name!r}")
        filler = _filler(parts[0].field, name, fill)
        parts = [*(convert(target, part, filler.type, name) for part in parts), filler]
        rows[missing] = len(positions)
    column = stack(target, [Table({name: part}) for part in parts])[name]
    return Table({name: column.take(target, rows).without_idle_mask(target)})
