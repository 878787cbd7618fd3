"""Number the rows of a result across its partitions. Dask aligns frames by index, so it must not repeat."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from wg_dask.ops.operator import Call, Tiling, operator, scratch
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.block import Block
from wg_dask.runtime.node import Node
from wg_kernels.targets import Target

FIRST = "(first)"
"""The extra that holds the number of a table's first row."""
LIVE = "(live)"
"""A column that marks the rows to keep. The others still take up their numbers."""
INDEX = "(index)"
"""The column of numbers of rows that were kept."""


def _counts(rows: int) -> TableSpec:
    return TableSpec(Range.of(rows), {"count": Field.of(np.int64)})


@operator(lambda table: _counts(1), lambda call: Tiling(0, 8, host_only=True))
def count_rows(target: Target, table: Table) -> Table:
    return Table.of(count=np.array([len(table)]))


@operator(
    lambda *counts: _counts(len(counts) + 1),
    lambda call: Tiling(call.input_bytes, 16 * len(call.inputs), host_only=True),
)
def add_up_counts(target: Target, *counts: Table) -> Table:
    """Where each table starts, given the first value of each of ``counts``."""
    return Table.of(
        count=np.cumsum([0, *(next(iter(table.columns.values())).values.get(target)[0] for table in counts)])
    )


def _infer(table: TableSpec, starts: TableSpec, part: int) -> TableSpec:
    if LIVE not in table.fields:
        return replace(table, extras={FIRST: TensorSpec((1,), np.dtype(np.int64))})
    fields = {name: field for name, field in table.fields.items() if name != LIVE}
    return TableSpec(Range(0, table.rows.hi), {**fields, INDEX: Field.of(np.int64)})


def _tiling(call: Call) -> Tiling:
    return scratch(9)(call) if LIVE in call.inputs[0].fields else Tiling(0, 8)


@operator(_infer, _tiling)
def number_rows(target: Target, table: Table, starts: Table, part: int) -> Table:
    first = starts["count"].values.peek()[part : part + 1].copy()
    if LIVE not in table.columns:
        return Table(table.columns, {FIRST: Block(first)})
    rows = target.xp.flatnonzero(table.array(target, LIVE))
    kept = table.select([name for name in table.columns if name != LIVE]).take(target, rows)
    rows += int(first[0])
    return Table({**kept.columns, INDEX: Column.of(rows)})


def known_starts(tables: Sequence[Node]) -> list[int]:
    """Where each table starts and the last stops, if their specs say."""
    exact = all(table.spec.rows.lo == table.spec.rows.hi for table in tables)
    return [*accumulate((table.spec.rows.hi for table in tables), initial=0)] if exact else []


def numbered(tables: Sequence[Node], counted: Sequence[Node] = ()) -> Sequence[Node]:
    """The tables, with their rows numbered on from one to the next.

    ``counted`` may hold each one's length, found more cheaply than by making it.
    """
    if len(tables) == 1 and LIVE not in tables[0].spec.fields:
        return tables
    if known := known_starts(tables) or [0] * (len(tables) == 1):
        table = Table.of(count=np.array(known))
        starts = Node.holding(table, table.spec)
    else:
        starts = add_up_counts(*(counted or map(count_rows, tables)))
    return [number_rows(table, starts, part=i) for i, table in enumerate(tables)]
