"""Find the distinct ids in an edge list, and the rank of an id among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.arrays import differs
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, Int, Out, helper, items
from wg_kernels.targets import Target

BUCKETS_PER_ID = 3
MARKS_PER_VALUE = 8
"""Integers are marked in a table, not sorted, while that takes at most this many bytes for each."""


def _unsigned(value: int) -> np.uint64:
    """The two's complement bits. Differences of these are right for ids of every integer dtype."""
    return np.uint64(value % 2**64)


@kernel
def _mark(values: In[np.integer[Any]], low: np.uint64, seen: Out[np.bool_]) -> None:
    for i in items():
        at = np.uint64(values[i]) - low
        # Most values repeat, and cores that only read a cache line do not fight over it.
        if not seen[at]:
            seen[at] = True


def distinct(target: Target, arrays: Sequence[Array]) -> Array:
    """The distinct values of some arrays of one dtype, rising."""
    xp, dtype = target.xp, arrays[0].dtype
    arrays = [array for array in arrays if len(array)]
    if not arrays:
        return xp.empty(0, dtype)
    if dtype.kind in "iu":
        low, high = min(int(a.min()) for a in arrays), max(int(a.max()) for a in arrays)
        if high - low < MARKS_PER_VALUE * sum(map(len, arrays)):
            seen = xp.zeros(high - low + 1, np.bool_)
            for array in arrays:
                _mark(target, len(array), array, _unsigned(low), seen)
            found = xp.flatnonzero(seen).view(np.uint64)
            found += _unsigned(low)
            return found.view(dtype) if dtype.itemsize == 8 else found.astype(dtype)
    values = xp.concatenate(arrays)
    target.sort(values)
    return values[differs(target, values)]


class Directory(NamedTuple):
    """Where the sorted ids with each value of ``(id - low) >> shift`` start."""

    low: np.uint64
    span: np.uint64
    shift: np.uint64
    starts: Array


@kernel
def _count_buckets(
    ids: In[np.integer[Any]], count: int, low: np.uint64, shift: np.uint64, sizes: Out[np.int32]
) -> None:
    for i in items():
        bucket = (np.uint64(ids[i]) - low) >> shift
        # The first id of a bucket gallops to its end, since one bucket may hold most of the ids.
        if i == 0 or (np.uint64(ids[i - 1]) - low) >> shift != bucket:
            end = i + 1
            stride = 1
            while stride > 0:
                if end + stride <= count and (np.uint64(ids[end + stride - 1]) - low) >> shift == bucket:
                    end += stride
                    stride *= 2
                else:
                    stride >>= 1
            sizes[bucket + np.uint64(1)] = end - i


def make_directory(target: Target, ids: Array) -> Directory:
    """Index distinct rising integers, at least one, with up to ``BUCKETS_PER_ID`` buckets for each."""
    low, span = _unsigned(int(ids[0])), int(ids[-1]) - int(ids[0])
    shift = np.uint64((span // (BUCKETS_PER_ID * len(ids))).bit_length())
    starts = target.xp.zeros((span >> int(shift)) + 2, np.int32)
    _count_buckets(target, len(ids), ids, len(ids), low, shift, starts)
    return Directory(low, np.uint64(span), shift, starts.cumsum(out=starts))


@helper
def rank_of(wanted: Any, ids: Array, low: np.uint64, span: np.uint64, shift: np.uint64, starts: Array) -> Int:
    """An integer's index in the ``ids`` that a directory indexes, or -1."""
    distance = np.uint64(wanted) - low
    rank = np.int64(-1)
    if distance <= span:
        first = np.int64(starts[distance >> shift])
        last = np.int64(starts[(distance >> shift) + np.uint64(1)])
        if shift == 0:
            # A bucket is one id, so the ids need not be read.
            rank = first if first < last else rank
        while first < last and shift != 0:
            middle = (first + last) >> 1
            found = np.uint64(ids[middle]) - low
            if found == distance:
                rank = middle
                break
            if found < distance:
                first = middle + 1
            else:
                last = middle
    return rank


@kernel
def _rank_integers(
    wanted: In[np.integer[Any]],
    ids: In[np.integer[Any]],
    low: np.uint64,
    span: np.uint64,
    shift: np.uint64,
    starts: In[np.int32],
    ranks: Out[np.int32],
) -> None:
    for i in items():
        ranks[i] = rank_of(wanted[i], ids, low, span, shift, starts)


def rank_integers(target: Target, wanted: Array, ids: Array, directory: Directory) -> Array:
    """Each wanted integer's index in ``ids``, or -1. The two arrays must not mix uint64 and negatives."""
    ranks = target.xp.empty(len(wanted), np.int32)
    _rank_integers(target, len(wanted), wanted, ids, *directory, ranks)
    return ranks


class Strings(NamedTuple):
    """UTF-8 strings laid end to end."""

    offsets: Array
    data: Array


@helper
def compare_strings(offsets: Array, data: Array, i: int, other_offsets: Array, other_data: Array, j: int) -> int:
    size = offsets[i + 1] - offsets[i]
    other_size = other_offsets[j + 1] - other_offsets[j]
    for k in range(size if size < other_size else other_size):
        difference = np.int64(data[offsets[i] + k]) - np.int64(other_data[other_offsets[j] + k])
        if difference != 0:
            return difference  # type: ignore[return-value]
    return size - other_size


@kernel
def _rank_strings(
    wanted_offsets: In[np.int64],
    wanted_data: In[np.uint8],
    offsets: In[np.int64],
    data: In[np.uint8],
    count: int,
    ranks: Out[np.int32],
) -> None:
    for i in items():
        first = 0
        last = count
        rank = -1
        while first < last:
            middle = (first + last) >> 1
            sign = compare_strings(offsets, data, middle, wanted_offsets, wanted_data, i)
            if sign == 0:
                rank = middle
                break
            if sign < 0:
                first = middle + 1
            else:
                last = middle
        ranks[i] = rank


def rank_strings(target: Target, wanted: Strings, ids: Strings) -> Array:
    """Each wanted string's index in the sorted ``ids``, or -1."""
    count = len(wanted.offsets) - 1
    ranks = target.xp.empty(count, np.int32)
    _rank_strings(target, count, *wanted, *ids, len(ids.offsets) - 1, ranks, work=count * 32)
    return ranks
