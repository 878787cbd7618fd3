"""Reduce the rows of an array that share a key."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_kernels.arrays import bits_for, differs
from wg_kernels.compiler.kernel import Kernel, kernel
from wg_kernels.language import (
    Array,
    In,
    Out,
    atomic_add,
    atomic_maximum,
    atomic_minimum,
    helper,
    items,
    lane,
    lane_bits,
    replica,
)
from wg_kernels.reducers import componentwise, wide
from wg_kernels.rows.move import lanes_for
from wg_kernels.targets import Target


@helper
def update(table: Array, at: int, value: Any) -> None:
    atomic_add(table, at, value)


@helper
def _lower(table: Array, at: int, value: Any) -> None:
    atomic_minimum(table, at, value)


@helper
def _raise(table: Array, at: int, value: Any) -> None:
    atomic_maximum(table, at, value)


@kernel
def _merge_rows(slots: In[np.int64], count: int, rows: In[Any], width: int, zero: Any, table: Out[Any]) -> None:
    for i in items():
        start = (replica() * count + slots[i]) * width
        for j in range(lane(), width, 1 << lane_bits()):
            update(table, start + j, zero + rows[np.uint64(i * width + j)])


@functools.cache
def _merging(ufunc: str) -> Kernel:
    return _merge_rows.using(update={"minimum": _lower, "maximum": _raise}.get(ufunc, update))


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.name == "bfloat16" else wide(dtype)


def _slots(target: Target, keys: Array) -> tuple[Array, Array, Any]:
    """The distinct keys, each row's slot in a table, and which of the slots are those keys'."""
    xp, own = target.xp, accumulator(keys.dtype).type
    low, high = (keys.min().item(), keys.max().item()) if len(keys) else (0, -1)
    # Wrapping round leaves the distance from the least key right, read as unsigned.
    slots = (keys.astype(own, copy=False) - own(low)).view(np.int64)
    if high - low < len(keys):
        seen = xp.zeros(high - low + 1, np.bool_)
        seen[slots] = True
        distances = used = xp.flatnonzero(seen)
    else:
        ordered, order = target.sort_with_order(slots.view(np.uint64), bits_for(high - low + 1))
        first = differs(target, ordered)
        slots[order] = xp.cumsum(first) - 1
        distances, used = ordered[first], slice(None)
    return (distances.view(own) + own(low)).astype(keys.dtype, copy=False), slots, used


def merge(target: Target, arrays: Sequence[Array], ufuncs: Sequence[str]) -> list[Array]:
    """The distinct integers in the first array, rising, and the rows of each other array reduced for each.

    Sums are 64-bit, and extremes keep their dtype.
    """
    keys, slots, used = _slots(target, arrays[0])
    merged, count = [keys], int(slots.max()) + 1 if len(slots) else 0
    for array, ufunc in zip(arrays[1:], ufuncs, strict=True):
        dtype, width = accumulator(array.dtype), math.prod(array.shape[1:])
        # On the CPU one thread keeps the order of the sums, and other tiles keep the other threads busy.
        replicas = (
            1 if target.name == "cpu" else max(1, min(target.replicas(count * width + 1), len(slots) // (count + 1)))
        )
        table = componentwise([ufunc], [dtype]).blank(target, replicas * count * width)[0]
        rows = target.asarray(array.astype(np.float32) if dtype.kind == "f" and array.itemsize == 2 else array)
        arguments = slots, count, rows.reshape(-1), width, dtype.type(0), table
        _merging(ufunc)(target, len(slots), *arguments, lanes=lanes_for(width), replicas=replicas)
        table = table.reshape(replicas, count, *array.shape[1:])
        table = table[0] if replicas == 1 else getattr(table, {"add": "sum"}.get(ufunc, ufunc[:3]))(axis=0)
        merged.append(table[used].astype(dtype if ufunc == "add" else array.dtype, copy=False))
    return merged
