"""The distinct values of columns, in order, and the rank of each value among them.

Ranks number both the vertices of a graph and the keys of a reduction.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wg_dask.ops.operator import Call, Tiling, operator, scratch, tile_rows
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Labels, Table
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.ops.types import TEXT, is_text, storage_dtype
from wg_dask.runtime import machine
from wg_dask.runtime.block import Block
from wg_dask.runtime.errors import LimitError
from wg_dask.runtime.node import Node
from wg_kernels import lookup
from wg_kernels.arrays import take
from wg_kernels.language import Array
from wg_kernels.targets import Target

VALUE = "value"
MOST_VALUES = 2**31 - 1
FAN_IN = 32
MERGE_BYTES_PER_BYTE = 6


def dictionary_spec(rows: Range, field: Field) -> TableSpec:
    directory = TensorSpec.vector(4 * (lookup.BUCKETS_PER_ID * rows.hi + 2))
    searchable = storage_dtype(field.type).kind in "iu" and not is_text(field.type)
    return TableSpec(rows, {VALUE: replace(field, nullable=False)}, {"directory": directory} if searchable else {})


def _infer_distinct(*tables: TableSpec, names: Sequence[str], index: bool) -> TableSpec:
    field = Field.union(table.fields[name] for table in tables for name in names)
    spec = dictionary_spec(Range(0, field.distinct(len(names) * sum(table.rows.hi for table in tables))), field)
    return spec if index else spec.select([VALUE])


def _distinct_tiling(call: Call) -> Tiling:
    reads = sum(table.select(call.attrs["names"]).max_nbytes for table in call.inputs)
    field = call.output.fields[VALUE]
    if is_text(field.type):
        return Tiling(reads, 4 * field.label_bytes + 40 * field.labels, host_only=True)
    values = len(call.attrs["names"]) * sum(table.rows.hi for table in call.inputs)
    sorting = max(2 * field.row_bytes, 8) + 8 if call.on_gpu else max(field.row_bytes + 1, 8)
    return Tiling(reads, values * sorting + 8 * call.output.rows.hi)


@operator(_infer_distinct, _distinct_tiling)
def distinct_values(target: Target, *tables: Table, names: Sequence[str], index: bool) -> Table:
    """The distinct values in the named columns, nulls apart. With ``index``, ready for ``ranks``."""
    columns = [table[name] for table in tables for name in names]
    if columns[0].labels:
        labels = columns[0].labels
        if len(columns) > 1:
            strings = pc.unique(pa.chunked_array([c.labels.arrow() for c in columns if c.labels], TEXT))
            labels = Labels.of_sorted(strings.take(pc.sort_indices(strings)))
        _check_count(labels.count)
        return Table({VALUE: Column(TEXT, Block(np.arange(labels.count, dtype=np.int32)), labels=labels)})
    arrays = [c.values.get(target)[c.valid.get(target)] if c.valid else c.values.get(target) for c in columns]
    values = lookup.distinct(target, arrays)
    _check_count(len(values))
    column = Column(columns[0].type, Block(values))
    return indexed(target, column) if index else Table({VALUE: column})


def indexed(target: Target, column: Column) -> Table:
    """The dictionary of a column whose values are distinct and rising."""
    values = column.values.get(target)
    searchable = len(values) and values.dtype.kind in "iu" and not column.labels
    return Table({VALUE: column}, {"directory": Block(lookup.make_directory(target, values))} if searchable else {})


@operator(lambda table: dictionary_spec(table.rows, *table.fields.values()), scratch())
def index_values(target: Target, table: Table) -> Table:
    return indexed(target, *table.columns.values())


def _check_count(count: int) -> None:
    if count > MOST_VALUES:
        raise LimitError(f"there are {count:,} distinct ids or keys; the limit is {MOST_VALUES:,}")


def dictionary(
    tables: Sequence[Node], names: Sequence[str], between_levels: Callable[[Sequence[Node]], None] | None = None
) -> Node:
    """The node of the distinct values in these columns, merged in a tree whose every step fits.

    ``between_levels`` may compute each level, so that the next is planned from real sizes.
    """
    if len(tables) == 1:
        return distinct_values(tables[0], names=names, index=True)
    level = [distinct_values(table, names=names, index=False) for table in tables]
    while True:
        if between_levels:
            between_levels(level)
        groups = _fitting_groups(level)
        level = [distinct_values(*group, names=[VALUE], index=len(groups) == 1) for group in groups]
        if len(level) == 1:
            return level[0]


def _fitting_groups(level: Sequence[Node]) -> list[list[Node]]:
    groups: list[list[Node]] = [[]]
    room, used = tile_rows(MERGE_BYTES_PER_BYTE), 0
    for node in level:
        used += node.spec.max_nbytes
        if len(groups[-1]) >= FAN_IN or (len(groups[-1]) >= 2 and used > room):
            groups.append([])
            used = node.spec.max_nbytes
        groups[-1].append(node)
    return groups


def ranks(target: Target, column: Column, known: Table) -> Array:
    """Each value's int32 row in the dictionary ``known``, or -1. What a null gets is undefined."""
    xp, values, listed = target.xp, column.values.get(target), known[VALUE]
    if not len(known) or (column.labels and not column.labels.count):
        return xp.full(len(values), -1, np.int32)
    if column.labels and listed.labels:
        by_label = lookup.rank_strings(machine.cpu(), column.labels.strings(), listed.labels.strings())
        return take(target, target.asarray(by_label), values)
    ids = listed.values.get(target)
    if "directory" not in known.extras:
        return xp.searchsorted(ids, values).astype(np.int32)
    found = lookup.rank_integers(target, values, ids, known.extras["directory"].get(target))
    if (values.dtype == np.uint64) != (ids.dtype == np.uint64):
        # Such values have the same bits as ids of the other sign.
        found[values > np.iinfo(np.int64).max if values.dtype == np.uint64 else values < 0] = -1
    return found


def _infer_codes(table: TableSpec, known: TableSpec, name: str) -> TableSpec:
    return TableSpec(table.rows, {VALUE: Field.of(np.int32)})


def _codes_tiling(call: Call) -> Tiling:
    column = call.inputs[0].select([call.attrs["name"]])
    return Tiling(
        column.max_nbytes + call.inputs[1].max_nbytes, 16 * call.rows + 8 * column.fields[call.attrs["name"]].labels
    )


@operator(_infer_codes, _codes_tiling)
def encode_keys(target: Target, table: Table, known: Table, name: str) -> Table:
    """Each value's rank. Nulls rank last, at ``len(known)``."""
    column = table[name]
    codes = ranks(target, column, known)
    if column.valid:
        codes[~column.valid.get(target)] = len(known)
    return Table.of(**{VALUE: codes})


def decode(target: Target, codes: Array, known: Table, nullable: bool) -> Column:
    """The values that ``encode_keys`` gave these codes."""
    listed = known[VALUE]
    if not nullable:
        return listed.take(target, codes)
    valid, values = codes < len(known), target.xp.zeros(len(codes), listed.values.dtype)
    values[valid] = take(target, listed.values.get(target), codes[valid])
    return replace(listed, values=Block(values), valid=Block(valid))
