"""A graph's ids in this process, to turn batches of them into positions and back without a task."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.ops.convert import to_column, value_at
from wg_dask.ops.dictionary import VALUE, ranks
from wg_dask.ops.interchange import NUMPY, kind_of
from wg_dask.ops.table import Table
from wg_dask.ops.types import describe, is_text
from wg_dask.runtime import machine
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError, NotFoundError
from wg_kernels.language import Array
from wg_kernels.targets.base import to_numpy


class Vertices:
    def __init__(self, table: Table) -> None:
        self.table, self.column, self.count = table, table[VALUE], len(table)
        self.are_text = is_text(self.column.type)
        ids = self.column.values.peek()
        self.are_positions = not self.count or (
            not self.are_text and (int(ids[0]), int(ids[-1])) == (0, self.count - 1)
        )
        """Whether the ids are 0, 1, 2 and so on."""
        self.fit_int64 = not self.are_text and (not self.count or int(ids[-1]) < 2**63)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vertices, (self.table,)

    @functools.cached_property
    def integers(self) -> Array:
        return to_numpy(self.column.values.peek())

    def positions(self, ids: Any, name: str, must_exist: bool = True) -> Array:
        """The position of each id, or else -1, on the host."""
        if isinstance(ids, str | bytes) or not hasattr(ids, "__len__") or getattr(ids, "ndim", 1) != 1:
            raise DTypeError(f"{name} must be a list or a 1-D array of ids, not {ids!r:.80}")
        if not len(ids):
            return np.empty(0, np.int64)
        kind = kind_of(ids)
        column = to_column(ids if kind is NUMPY else to_numpy(kind.take(ids)), name)
        if column.valid:
            raise DataError(f"{name} has a null id")
        if not (is_text if self.are_text else pa.types.is_integer)(column.type):
            own = describe(self.column.type)
            raise DTypeError(f"{name} holds {describe(column.type)}, but the graph's ids are {own}")
        found = ranks(machine.cpu(), column, self.table).astype(np.int64)
        if must_exist and found.min() < 0:
            unknown = value_at(machine.cpu(), column, int(found.argmin()))
            raise NotFoundError(f"{name} has {unknown!r}, which is not a vertex of the graph")
        return found

    def ids(self, positions: Array) -> Array:
        """The ids at some positions, on the host."""
        if self.column.labels:
            found = self.column.labels.arrow().take(positions.ravel()).to_numpy(zero_copy_only=False)
            return found.reshape(positions.shape)
        return self.integers[positions].astype(np.int64 if self.fit_int64 else np.uint64)

    def rows_in(self, rows: int, ids: Any, name: str) -> Array | None:
        """Each position's row in a table of so many rows with these ``ids``; None if it is the position itself."""
        if ids is None:
            if not self.are_positions or rows != self.count:
                why = f"has {rows:,} rows for {self.count:,} vertices" if self.are_positions else "has no ids"
                raise ArgumentError(
                    f"{name} {why}, so ids= must say whose row is whose: it can be left out only if the graph's "
                    "ids are 0 to N - 1 and there are N rows"
                )
            return None
        positions = self.positions(ids, "ids", must_exist=False)
        if len(positions) != rows:
            raise ArgumentError(f"ids has {len(positions):,} values, but {name} has {rows:,} rows")
        known = np.flatnonzero(positions >= 0)
        times = np.bincount(positions[known], minlength=self.count)
        if len(wrong := np.flatnonzero(times != 1)):
            vertex = value_at(machine.cpu(), self.column, int(wrong[0]))
            raise DataError(f"the vertex {vertex!r} has {times[wrong[0]] or 'no'} rows in {name}")
        found = np.empty(self.count, np.int64)
        found[positions[known]] = known
        return None if np.array_equal(known, positions) and rows == self.count else found
