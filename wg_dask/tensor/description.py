"""What a tensor's rows are like, how they are dealt out to shards, and which of them a view shows."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wg_dask.ops.counts import whole_number
from wg_dask.ops.interchange import as_dtype
from wg_dask.ops.tensor_spec import PLAIN, Layout
from wg_dask.runtime.errors import ArgumentError, DTypeError, LimitError
from wg_kernels.rows.codecs import CODECS, QUANTISED, Codec

MOST_WIDTH = 1 << 24
MOST_BYTES = 1 << 60
MOST_SHARDS = 1 << 16
LAYOUTS: dict[str | None, Layout] = {
    None: PLAIN,
    **{f"int{bits}": Layout("quantised", bits) for bits in QUANTISED},
}


@functools.cache
def codec_of(dtype: np.dtype[Any]) -> Codec:
    if dtype.name not in CODECS:
        raise DTypeError(f"a tensor holds {', '.join(CODECS)}, not {dtype}: give dtype= to convert")
    return CODECS[dtype.name]


@functools.cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


@dataclass(frozen=True)
class Description:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: Layout = PLAIN

    @classmethod
    def check(cls, shape: Any, dtype: Any, quantize: str | None = None) -> "Description":
        dims = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if len(dims) not in (1, 2):
            raise ArgumentError(f"a tensor has one dimension or two, not the shape {shape!r}")
        dims = tuple(
            whole_number(dim, name, least) for dim, name, least in zip(dims, ("rows", "width"), (0, 1), strict=False)
        )
        if quantize not in list(LAYOUTS):
            raise ArgumentError(f"quantize must be 'int8', 'int4' or None, not {quantize!r}")
        dtype = as_dtype(dtype)
        if quantize and not (is_float(dtype) and len(dims) == 2):
            raise DTypeError(f"only rows of floats can be quantised, not {dtype} of shape {dims}")
        found = cls(dims, np.dtype(np.float32) if quantize else dtype, LAYOUTS[quantize])
        if found.rows * found.row_bytes > MOST_BYTES or found.width > MOST_WIDTH:
            raise LimitError(f"the shape {dims} is past the limit of {MOST_WIDTH:,} columns and 2**60 bytes")
        return found

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1] if len(self.shape) == 2 else 1

    @property
    def codec(self) -> Codec:
        return QUANTISED[self.layout.sub] if self.layout.sub else codec_of(self.dtype)

    @property
    def row_bytes(self) -> int:
        return self.codec.row_bytes(self.width)


class Window(NamedTuple):
    """The rows from ``start`` up to ``stop``, and ``width`` columns from ``column`` on."""

    start: int
    stop: int
    column: int
    width: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def between(self, start: int, stop: int) -> "Window":
        """Some of this window's rows, counted from its first."""
        return Window(self.start + start, self.start + stop, self.column, self.width)


def partition_plan(rows: int, npartitions: Any) -> tuple[int, ...]:
    """The row at which each shard starts, and the number of rows, from a count of shards or a list of their sizes."""
    if np.ndim(npartitions):
        sizes = [whole_number(size, "each size in npartitions") for size in npartitions]
        if not sizes or sum(sizes) != rows:
            raise ArgumentError(f"the sizes in npartitions must add up to the {rows:,} rows, not {sum(sizes):,}")
        return (0, *itertools.accumulate(sizes))
    count = whole_number(npartitions, "npartitions", 1)
    if count > MOST_SHARDS:
        raise LimitError(f"npartitions is {count:,}, and the limit is {MOST_SHARDS:,}")
    each = -(-rows // count)
    return tuple(min(i * each, rows) for i in range(count + 1))


def narrow(window: Window, ndim: int, key: Any) -> tuple[Window, int]:
    """The window and the number of dimensions of ``view[key]``."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if parts and parts[0] is Ellipsis:
        parts[:1] = [slice(None)] * (1 if len(parts) > 1 else 0)
    rows, *rest = [part for part in parts if part is not Ellipsis] or [slice(None)]
    if not isinstance(rows, slice):
        raise DTypeError(f"a tensor's rows are cut with a slice, not {type(rows).__name__}: gather() reads rows by id")
    window = window.between(*_bounds(rows, window.rows))
    if not rest:
        return window, ndim
    if len(rest) > 1 or (rest[0] is None) != (ndim == 1):
        raise ArgumentError(f"{key!r} does not cut a tensor of {ndim} dimensions to one of 1 or 2")
    if rest[0] is None:
        return window, 2
    if isinstance(rest[0], slice):
        first, last = _bounds(rest[0], window.width)
    elif isinstance(rest[0], int | np.integer):
        first = int(rest[0]) + window.width * (int(rest[0]) < 0)
        last = first + 1
    else:
        raise DTypeError(f"a tensor's columns are cut with a slice or a number, not {type(rest[0]).__name__}")
    if not 0 <= first < last <= window.width:
        raise ArgumentError(f"{rest[0]!r} picks none of the {window.width} columns")
    return Window(window.start, window.stop, window.column + first, last - first), 1 + isinstance(rest[0], slice)


def _bounds(cut: slice, size: int) -> tuple[int, int]:
    if cut.step not in (None, 1):
        raise ArgumentError(f"a view's step must be 1, not {cut.step!r}")
    start, stop, _ = cut.indices(size)
    return start, max(start, stop)
