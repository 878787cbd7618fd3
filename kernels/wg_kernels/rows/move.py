"""Copy rows by their numbers, converting them on the way if need be."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.chance import draw, fraction
from wg_kernels.compiler.kernel import Kernel, kernel
from wg_kernels.compiler.recording import scratch_for
from wg_kernels.language import (
    Array,
    In,
    Int,
    Out,
    copy_bytes,
    helper,
    is_serial,
    item_count,
    items,
    lane,
    lane_bits,
    prefetch,
)
from wg_kernels.rows.codecs import BYTES, Codec, decode, encode
from wg_kernels.targets import Target
from wg_kernels.targets.base import address_of

PADDING = -1
ELSEWHERE = -2
LANE_MOVES = 4
"""The words that each lane has in flight, in a row that is wide enough."""
LINE_BYTES = 128
"""What a row's lanes should move at once, at the least."""
ROWS_AHEAD, FETCHED_BYTES, CACHE_LINE = 8, 512, 64
"""A CPU fetches the start of a row so far ahead. Its own prefetcher takes over in a long one."""


class Rows(NamedTuple):
    """``width`` columns, from ``column`` on, of ``count`` rows that start ``stride`` bytes apart in ``data``."""

    data: Array
    count: int  # type: ignore[assignment]
    stride: int
    codec: Codec
    width: int
    column: int = 0

    @classmethod
    def of_bytes(cls, block: Array) -> "Rows":
        """The rows of a contiguous 2-D uint8 array."""
        return cls(block.reshape(-1), len(block), block.shape[1], BYTES, block.shape[1])

    def between(self, start: int, stop: int) -> "Rows":
        return Rows(self.data[start * self.stride : stop * self.stride], stop - start, *self[2:])

    def columns(self, codec: Codec, width: int, column: int = 0) -> "Rows":
        return Rows(self.data, self.count, self.stride, codec, width, column)


@functools.cache
def lanes_for(units: int) -> int:
    """The lanes that share out so many units of a row."""
    return 1 << min(max(units, 1).bit_length() - 1, 5)


@helper
def transfer(out: Array, at: Int, source: Array, row: Int, column: Int, width: Int, rank: int, lanes: int) -> None:
    copy_bytes(out, at, source, row + column, width, rank, lanes)


@helper
def _convert(out: Array, at: Int, source: Array, row: Int, column: Int, width: Int, rank: int, lanes: int) -> None:
    for j in range(rank, width, lanes):
        out[np.uint64(at + j)] = encode(decode(source, row, column + j))


@kernel
def _move(
    source: In[Any],
    rows: int,
    stride: int,
    column: int,
    leaps: In[np.int64],
    leap_count: int,
    reads: In[np.integer[Any]],
    out: Out[Any],
    out_stride: int,
    out_column: int,
    writes: In[np.integer[Any]],
    listed: int,
    width: int,
    cached: In[Any],
    fault: Out[np.int32],
) -> None:
    for i in items():
        if is_serial() and (listed & 1) != 0 and i + ROWS_AHEAD < item_count():
            for j in range(0, min(width, FETCHED_BYTES), CACHE_LINE):
                prefetch(source, np.int64(reads[i + ROWS_AHEAD]) * stride + column + j)
        row = np.int64(reads[i]) if (listed & 1) != 0 else i
        to = np.int64(writes[i]) if (listed & 2) != 0 else i
        at = to * out_stride + out_column
        if to >= 0:
            if (listed & 1) == 0 or (row >= 0 and row < rows):
                start = row * stride
                for leap in range(leap_count):
                    start += leaps[2 * leap + 1] if row >= leaps[2 * leap] else 0
                transfer(out, at, source, start, column, width, lane(), 1 << lane_bits())
            elif row == PADDING:
                for j in range(lane(), width, 1 << lane_bits()):
                    out[at + j] = False
            elif row < 0 and (listed & 4) != 0:
                transfer(out, at, cached, (ELSEWHERE - row) * width, 0, width, lane(), 1 << lane_bits())
            else:
                fault[0] = 1


@functools.cache
def _converter(source: Codec, out: Codec) -> Kernel:
    return _move.using(transfer=_convert, decode=source.decode, encode=out.encode)


@functools.cache
def unused(target: Target, dtype: type[np.generic]) -> Array:
    """Stands in for an array that a kernel will not touch."""
    return target.xp.empty(0, dtype)


def move(
    target: Target,
    source: Rows,
    out: Rows,
    reads: Array = None,
    writes: Array = None,
    fault: Array = None,
    far: bool = False,
    cached: Array = None,
    leaps: Array = None,
) -> None:
    """``out[writes[i]] = source[reads[i]]``, where a list that is not given counts up from 0.

    Reading row -1 gives zeros, and writing it does nothing. Reading any other row that does not exist sets
    ``fault``, which must then be given. Only floats are converted.

    If one side is ``far``, across a link, each row goes in one burst. With ``cached``, the bytes of some rows end to
    end, reading row ``ELSEWHERE - i`` gives row ``i`` of those. ``leaps`` come from `joined`.
    """
    listed = (reads is not None) + 2 * (writes is not None)
    count = len(writes) if listed > 1 else len(reads) if listed else out.count
    if listed < 3:
        reads = unused(target, np.int64) if reads is None else reads
        writes = unused(target, np.int64) if writes is None else writes
    data, rows, stride, codec, width, column = source
    into, _, out_stride, out_codec, _, out_column = out
    if codec is out_codec:
        size = codec.bits >> 3
        mover, width, column, out_column = _move, width * size, column * size, out_column * size
        word = 4 if (width | stride | column | out_stride | out_column) % 16 else 16
        words = width // word
        lanes = lanes_for(words if far else min(words, max(words // LANE_MOVES, LINE_BYTES // word)))
    else:
        mover, lanes = _converter(codec, out_codec), lanes_for(width >> 1)
        data, stride = data.view(codec.element), stride // codec.element.itemsize
        into, out_stride = into.view(out_codec.element), out_stride // out_codec.element.itemsize
    fault = unused(target, np.int32) if fault is None else fault
    listed, cached = (listed, data) if cached is None else (listed + 4, cached)
    leaping = (unused(target, np.int64), 0) if leaps is None else (leaps, len(leaps) // 2)
    reading = data, rows, stride, column, *leaping, reads
    arguments = *reading, into, out_stride, out_column, writes, listed, width, cached, fault
    like = data.dtype, into.dtype, reads.dtype, writes.dtype
    mover(target, count, *arguments, lanes=lanes, work=count * (8 + width // 16), like=like)


def joined(target: Target, parts: Sequence[Rows]) -> tuple[Rows, Array]:
    """Runs of stored rows, with one stride, as a single source for `move`. The caller keeps every part alive.

    It is the first part with the count of all, and ``leaps``: each later one's first row, and its distance in bytes
    from the end of the one before.
    """
    leaps, rows = [], parts[0].count
    for before, part in pairwise(parts):
        leaps += [rows, address_of(part.data) - address_of(before.data) - before.count * before.stride]
        rows += part.count
    return parts[0]._replace(count=rows), target.asarray(np.array(leaps, np.int64))


@kernel
def _check(ids: In[np.integer[Any]], rows: int, fault: Out[np.int32]) -> None:
    for i in items():
        if ids[i] < PADDING or ids[i] >= rows:
            fault[0] = 1


def check(target: Target, ids: Array, rows: int, fault: Array) -> None:
    """Set ``fault`` if an id is neither a row nor padding."""
    _check(target, len(ids), ids, rows, fault, like=ids.dtype)


@kernel
def _within(
    ids: In[np.integer[Any]],
    start: int,
    stop: int,
    rows: int,
    partners: In[np.int64],
    listed: bool,
    reads: Out[np.int64],
    writes: Out[np.int64],
) -> None:
    for i in items():
        row = np.int64(ids[i])
        is_stray = rows > 0 and (row < 0 or row >= rows)
        reads[i] = row if is_stray else row - start
        writes[i] = (partners[i] if listed else i) if is_stray or (row >= start and row < stop) else PADDING


def within(target: Target, ids: Array, start: int, stop: int, rows: int, partners: Array) -> tuple[Array, Array]:
    """What `move` needs to read just the ids from ``start`` up to ``stop``, and any outside a positive ``rows``."""
    found = scratch_for(target, len(ids), np.int64), scratch_for(target, len(ids), np.int64)
    listing = (unused(target, np.int64), False) if partners is None else (partners, True)
    _within(target, len(ids), ids, start, stop, rows, *listing, *found, like=ids.dtype)
    return found


@kernel
def _fill_random(key: np.uint64, first: int, width: int, reach: np.float32, out: Out[np.float32]) -> None:
    for i in items():
        stream = draw(key, first + i)
        for j in range(lane(), width, 1 << lane_bits()):
            out[i * width + j] = (fraction(draw(stream, j)) * np.float32(2) - np.float32(1)) * reach


def random_rows(target: Target, key: np.uint64, start: int, stop: int, width: int, reach: float) -> Array:
    """Rows of an endless float32 table whose values are uniform between ``-reach`` and ``reach``."""
    out = target.xp.empty((stop - start) * width, np.float32)
    _fill_random(target, stop - start, key, start, width, np.float32(reach), out, lanes=lanes_for(width), work=len(out))
    return out.reshape(stop - start, width)
