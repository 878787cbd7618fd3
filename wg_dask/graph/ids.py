"""Users' ids: checking them, giving their chunks one type, and finding their positions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.graph.scan import take_rows
from wg_dask.ops.convert import convert, to_arrow, value_at
from wg_dask.ops.dictionary import VALUE, ranks
from wg_dask.ops.operator import Call, Tiling, operator, persist
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.types import common_type, describe, is_text
from wg_dask.runtime import machine
from wg_dask.runtime.errors import DataError, DTypeError, NotFoundError
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch
from wg_kernels.targets import Target


def types_in(chunks: Sequence[Node], name: str) -> list[pa.DataType]:
    """The column's type in each chunk. One with no rows has no say, unless none has rows."""
    filled = [chunk for chunk in chunks if chunk.spec.rows.hi]
    return [chunk.spec.fields[name].type for chunk in filled or chunks]


def check_ids(chunks: Sequence[Node], name: str, shown: Any) -> list[pa.DataType]:
    """The types of a column of ids, which the user knows as ``shown``."""
    if any(chunk.spec.fields[name].nullable for chunk in chunks):
        raise DataError(f"column {shown!r} has a null id")
    kinds = types_in(chunks, name)
    wrong = [kind for kind in kinds if not (pa.types.is_integer(kind) or is_text(kind))]
    if not any(chunk.spec.rows.hi for chunk in chunks):
        return [] if wrong else kinds
    if wrong:
        raise DTypeError(f"ids must be integers or strings, but column {shown!r} holds {describe(wrong[0])}")
    return kinds


def _infer_conform(table: TableSpec, types: Mapping[str, pa.DataType], shown: Mapping[str, Any]) -> TableSpec:
    fields = {
        name: replace(f, type=types[name], label_bytes=f.label_bytes or 8 * is_text(types[name]))
        if name in types
        else f
        for name, f in table.fields.items()
    }
    return TableSpec(table.rows, fields)


@operator(_infer_conform, lambda call: Tiling(call.input_bytes, 3 * call.output.max_nbytes, host_only=True))
def conform(target: Target, table: Table, types: Mapping[str, pa.DataType], shown: Mapping[str, Any]) -> Table:
    return Table({n: convert(target, c, types.get(n, c.type), str(shown.get(n, n))) for n, c in table.columns.items()})


def conformed(chunks: Sequence[Node], types: Mapping[str, pa.DataType], shown: Mapping[str, Any]) -> list[Node]:
    """The chunks with these columns in these types."""

    def differs(chunk: Node) -> bool:
        return any(chunk.spec.fields[name].type != kind for name, kind in types.items())

    chunks = [chunk for chunk in chunks if chunk.spec.rows.hi] or chunks[:1]
    result = [conform(chunk, types=types, shown=shown) if differs(chunk) else chunk for chunk in chunks]
    persist([node for node, chunk in zip(result, chunks, strict=True) if node is not chunk])
    return result


def with_common_types(chunks: Sequence[Node], names: Sequence[str]) -> list[Node]:
    return conformed(chunks, {name: common_type(types_in(chunks, name), f"column {name!r}") for name in names}, {})


def check_comparable(chunks: Sequence[Node], name: str, shown: Any, ids: Node) -> None:
    """Raise unless the column holds ids of the graph's kind."""
    own = ids.spec.fields[VALUE].type
    for kind in check_ids(chunks, name, shown) if ids.spec.rows.hi and any(c.spec.rows.hi for c in chunks) else ():
        if is_text(kind) != is_text(own):
            raise DTypeError(f"{shown!r} holds {describe(kind)}, but the graph's ids are {describe(own)}")


def _infer_positions(table: TableSpec, ids: TableSpec, names: Sequence[str], unknown: str | None) -> TableSpec:
    return TableSpec(table.rows, {**table.fields, **dict.fromkeys(names, Field.of(np.int32))})


def _positions_tiling(call: Call) -> Tiling:
    read = call.inputs[0].select(call.attrs["names"])
    per_label = 8 * sum(field.labels for field in read.fields.values())
    return Tiling(read.max_nbytes + call.inputs[1].max_nbytes, (4 * len(read.fields) + 2) * call.rows + per_label)


@operator(_infer_positions, _positions_tiling)
def find_positions(target: Target, table: Table, ids: Table, names: Sequence[str], unknown: str | None) -> Table:
    """Replace the ids in these columns with positions. An unknown id raises the message ``unknown``, with
    the id in its braces, or with no message becomes -1."""
    columns = dict(table.columns)
    for name in names:
        found = ranks(target, table[name], ids) if len(table) else target.xp.empty(0, np.int32)
        if unknown and len(found) and found.min() < 0:
            raise NotFoundError(unknown.format(repr(value_at(target, table[name], int(found.argmin())))))
        columns[name] = Column.of(found)
    return Table(columns)


def _first_column(table: Table) -> pa.Array:
    return to_arrow(machine.cpu(), next(iter(table.columns.values())))


def bring(nodes: Sequence[Node]) -> Any:
    """The one column of some tables, end to end, as a NumPy array in this process."""
    return pa.chunked_array(fetch(nodes, _first_column)).to_numpy().copy()


def ids_at(ids: Node, positions: Any) -> Any:
    """The ids at some positions that are in range."""
    rows = Table.of(rows=np.ascontiguousarray(positions, np.int32))
    return bring([take_rows(ids, Node.holding(rows, rows.spec), names=[VALUE])])
