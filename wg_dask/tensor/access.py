"""Read and write a window of a tensor, wherever its shards are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wg_dask.ops.interchange import as_dtype, as_integers, kind_of, take
from wg_dask.runtime.remote import Request
from wg_dask.tensor.description import Window, codec_of, is_float, ranges
from wg_dask.tensor.shard import Shard, workspace_of
from wg_dask.tensor.values import check_conversion, converted, rows_for, rows_of
from wg_dask.tensor.whole import Whole
from wg_kernels.language import Array
from wg_kernels.rows.move import Rows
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

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.whole.description.dtype

    @property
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

    def result_dtype(self, dtype: Any) -> np.dtype[Any]:
        if dtype is None:
            return self.dtype
        codec_of(dtype := as_dtype(dtype))
        check_conversion(self.dtype, dtype, "dtype")
        return dtype

    def gather(self, ids: Any, dtype: Any = None, versions: Versions = None) -> Any:
        whole, kind, dtype = self.whole, kind_of(ids), self.result_dtype(dtype)
        given = kind.take(ids)
        if dtype != self.dtype and not is_float(dtype):
            return kind.give(converted(self.gather(given, None, versions), dtype))
        flat, width, shape = as_integers(given, "ids"), self.window.width, given.shape + self.row_shape
        if whole.is_local:
            result, data = kind.empty(shape, dtype)
            out = Rows(data, len(flat), width * dtype.itemsize, codec_of(dtype), width)
            whole.shard(0).gather(self.window, flat, out, versions and versions[0])
            return result
        routes, requests = [], []
        for share, picks, rows in whole.route(self.window, flat):
            distinct, inverse = np.unique(rows, return_inverse=True)
            routes.append((picks, inverse))
            arguments = whole.shard(share.home), share.window, distinct, dtype, versions and versions[share.home]
            requests.append(Request(_gather_on_host, arguments))
        gathered = np.zeros((len(flat), width), dtype)
        for (picks, inverse), found in zip(routes, whole.ask(requests), strict=True):
            gathered[picks] = found[inverse]
        return kind.give(gathered.reshape(shape))

    def scatter(self, ids: Any, rows: Any) -> None:
        whole, given = self.whole, take(ids)
        flat, values = as_integers(given, "ids"), rows_for(rows, given.shape + self.row_shape, self.dtype, "rows")
        if whole.is_local:
            return whole.shard(0).scatter(self.window, flat, values)
        values = to_numpy(values).reshape(len(flat), self.window.width)
        routes = whole.route(self.window, flat)
        whole.ask([Request(Shard.scatter, (whole.shard(s.home), s.window, at, values[i])) for s, i, at in routes])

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
