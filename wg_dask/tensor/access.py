"""Read and write a window of a tensor, wherever its shards are."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wg_dask.ops.counts import ranges
from wg_dask.ops.interchange import as_dtype, as_integers, kind_of, take
from wg_dask.runtime.remote import Request, write_id
from wg_dask.tensor import shortcuts
from wg_dask.tensor.description import PLAIN, Description, Window, codec_of, is_float
from wg_dask.tensor.shard import Shard
from wg_dask.tensor.values import check_conversion, converted, rows_for, rows_of
from wg_dask.tensor.whole import Whole
from wg_dask.tensor.workspace import workspace_of
from wg_dask.tensor.writes import write_once
from wg_kernels.language import Array
from wg_kernels.rows.move import Rows
from wg_kernels.targets import Target
from wg_kernels.targets.base import to_numpy

MOST_PIECE_BYTES = 1 << 27
Versions = Sequence[int] | None


@dataclass(frozen=True, eq=False)
class View:
    """Given the ``versions`` of its homes, a read raises unless they still hold."""

    whole: Whole
    window: Window
    ndim: int

    @classmethod
    def of(cls, whole: Whole) -> "View":
        description = whole.description
        return cls(whole, Window(0, description.rows, 0, description.width), len(description.shape))

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.whole.description.dtype

    @functools.cached_property
    def row_shape(self) -> tuple[int, ...]:
        return (self.window.width,) if self.ndim == 2 else ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.window.rows, *self.row_shape

    @property
    def offsets(self) -> tuple[int, ...]:
        """Where each of the plan's shards starts in the view, and where the last ends."""
        return tuple(min(max(row - self.window.start, 0), self.window.rows) for row in self.whole.plan)

    @property
    def piece_rows(self) -> int:
        """The rows to pass around at a time."""
        nbytes = min(workspace_of(self.whole.settings) // 2, MOST_PIECE_BYTES)
        return max(1, nbytes // (self.window.width * max(self.dtype.itemsize, 4)))

    def pieces(self) -> Iterator[tuple[int, int]]:
        return iter(ranges(self.window.rows, self.piece_rows))

    def between(self, start: int, stop: int) -> "View":
        return View(self.whole, self.window.between(start, stop), self.ndim)

    def columns(self, column: int, width: int) -> "View":
        return View(self.whole, self.window._replace(column=self.window.column + column, width=width), 2)

    def near(self, target: Target) -> Rows | None:
        """The rows, if they are in this process and the target's kernels reach them at full speed."""
        if not self.whole.is_local:
            return None
        with (shard := self.whole.shard(0)) as backing:
            return shard.near(backing, target, self.window)

    def reachable(self, target: Target) -> Array:
        """A whole 1-D tensor as an array that the target's kernels can address, if only over a link; or None."""
        if (shard := self.whole.reader()) is None:
            return None
        with shard as backing:
            rows = backing.reachable(target)
        return None if rows is None else rows.data.view(self.dtype)

    def as_copied(self) -> tuple[Description, bool]:
        """What a copy is like, and whether it takes the stored bytes. Some columns of quantised rows cannot."""
        description = self.whole.description
        stored = self.row_shape == description.shape[1:]
        return Description(self.shape, self.dtype, description.layout if stored else PLAIN), stored

    def result_dtype(self, dtype: Any) -> np.dtype[Any]:
        if dtype is None:
            return self.dtype
        codec_of(dtype := as_dtype(dtype))
        check_conversion(self.dtype, dtype, "dtype")
        return dtype

    def gather(self, ids: Any, dtype: Any = None, versions: Versions = None, remember: Any = None) -> Any:
        """``remember`` is called with a `Repeater`, if the gather has one."""
        kind, dtype = kind_of(ids), self.dtype if dtype is None else self.result_dtype(dtype)
        # Only a shard's owner knows its version.
        shard = None if versions and not self.whole.is_local else self.whole.reader()
        if dtype is not self.dtype and dtype != self.dtype and not is_float(dtype):
            return kind.give(converted(self.gather(kind.take(ids), None, versions), dtype))
        if shard is None:
            return kind.give(self._ask_owners(kind.take(ids), dtype, versions))
        attempt, first = None, None if versions else kind.operand(ids)
        if first and len(first[1]) == 1 and first[1][0]:
            result, second = kind.empty((*first[1], *self.row_shape), dtype)
            attempt = shortcuts.attempt_at(self.window, kind, first, second, False)
            if shortcuts.take(attempt, shard):
                if remember:
                    remember(shortcuts.repeater(attempt, shard, ids))
                return result
        given = kind.take(ids)
        if not attempt:
            result, _ = kind.empty(given.shape + self.row_shape, dtype)
        out = rows_of(kind.take(result), self.window.width)
        shard.gather(self.window, as_integers(given, "ids"), out, versions[0] if versions else None, attempt)
        return result

    def _ask_owners(self, ids: Array, dtype: np.dtype[Any], versions: Versions) -> Array:
        whole, flat, width = self.whole, as_integers(ids, "ids"), self.window.width
        routes, requests = [], []
        for share, picks, rows in whole.route(self.window, flat):
            distinct, inverse = np.unique(rows, return_inverse=True)
            routes.append((picks, inverse))
            arguments = whole.shard(share.home), share.window, distinct, dtype, versions and versions[share.home]
            requests.append(Request(_gather_on_host, arguments))
        gathered = np.zeros((len(flat), width), dtype)
        for (picks, inverse), found in zip(routes, whole.ask(requests), strict=True):
            gathered[picks] = found[inverse]
        return gathered.reshape(ids.shape + self.row_shape)

    def scatter(self, ids: Any, rows: Any) -> None:
        whole = self.whole
        attempt = shortcuts.attempt_to_write(self.window, ids, rows, self.row_shape) if whole.is_local else None
        if attempt and shortcuts.take(attempt, whole.shard(0)):
            return None
        given = take(ids)
        flat, values = as_integers(given, "ids"), rows_for(rows, given.shape + self.row_shape, self.dtype, "rows")
        if whole.is_local:
            return whole.shard(0).scatter(self.window, flat, values, attempt)
        values = to_numpy(values).reshape(len(flat), self.window.width)
        requests, this_write = [], write_id()
        for (home, window, _), picks, at in whole.route(self.window, flat):
            changed = at + (whole.homes[home].start + window.start)
            arguments = whole.shard(home), this_write, changed, Shard.scatter, window, at, values[picks]
            requests.append(Request(write_once, arguments))
        whole.ask(requests)

    def read(self, versions: Versions = None, stored: bool = False) -> Array:
        """A NumPy copy; if ``stored``, of the whole rows' bytes."""
        whole = self.whole
        requests = [
            Request(Shard.read, (whole.shard(share.home), share.window, versions and versions[share.home], stored))
            for share in whole.shares(self.window)
        ]
        parts = whole.ask(requests) or [np.empty(0, self.dtype)]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return joined if stored else joined.reshape(self.shape)

    def load(self, values: Array, stored: bool = False) -> None:
        whole = self.whole
        values = values if whole.is_local else to_numpy(values)
        requests = [
            Request(Shard.load, (whole.shard(home), window, values[start : start + window.rows], stored))
            for home, window, start in whole.shares(self.window)
        ]
        whole.ask(requests)


def _gather_on_host(shard: Shard, window: Window, ids: Array, dtype: np.dtype[Any], version: int | None) -> Array:
    result = np.empty((len(ids), window.width), dtype)

    shard.gather(window, ids, rows_of(result, window.width), version)
    return result
