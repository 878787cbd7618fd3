"""Number values in the order of their first appearance, after some that are numbered already."""

from typing import Any

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import (
    Array,
    In,
    Out,
    ballot,
    compare_swap,
    fetch_max,
    fresh,
    high_product,
    item_count,
    items,
    lane,
    lane_bits,
    popcount,
)
from wg_kernels.prefix import LANES, Totals, blocks_before, note_block
from wg_kernels.targets import Target

BLOCK = 256


@kernel
def _find_slots(values: In[np.integer[Any]], size: np.uint64, table: Out[np.int32], slots: Out[np.int32]) -> None:
    """A slot holds how far from the end its value first comes, so that an empty one is zero."""
    for i in items():
        slot = np.int64(high_product(draw(np.uint64(0), np.int64(values[i])), size))
        own = np.int64(item_count() - i)
        held = np.int64(0)
        while held == 0:
            held = np.int64(fresh(table, slot))
            if held == 0:
                held = np.int64(compare_swap(table, slot, 0, own))
            if held == 0:
                held = own
            elif values[item_count() - held] != values[i]:
                held = np.int64(0)
                slot = np.int64(slot + 1 if slot + 1 < np.int64(size) else 0)
        if held < own:
            fetch_max(table, slot, own)
        slots[i] = slot


@kernel
def _find_firsts(
    known: int, count: int, table: In[np.int32], slots: Out[np.int32], sums: Out[np.int64], shift: int
) -> None:
    for i in items():
        own = np.int64(0)
        for j in range(known + i * BLOCK + lane(), known + (i + 1) * BLOCK, 1 << lane_bits()):
            if j < count:
                first = count - table[slots[j]]
                slots[j] = first
                own += np.int64(first == j)
        note_block(sums, shift, i, own, lane(), lane_bits())


@kernel
def _list_new(
    values: In[np.integer[Any]],
    known: int,
    count: int,
    firsts: In[np.int32],
    sums: In[np.int64],
    shift: int,
    unique: Out[np.integer[Any]],
    numbers: Out[np.int32],
) -> None:
    for i in items():
        before = known + blocks_before(sums, shift, i, lane(), lane_bits())
        for j in range(known + i * BLOCK + lane(), known + (i + 1) * BLOCK, 1 << lane_bits()):
            is_new = j < count and firsts[j] == j
            votes = ballot(is_new)
            if is_new:
                number = before + popcount(votes & ((1 << lane()) - 1))
                unique[number] = values[j]
                numbers[j] = number
            before += popcount(votes)


@kernel
def _look_up(known: int, firsts: In[np.int32], numbers: In[np.int32], mapping: Out[np.int64]) -> None:
    for i in items():
        first = firsts[known + i]
        mapping[i] = first if first < known else numbers[first]


class Appended:
    """``values`` are ``known`` ones that keep their places, and then others. ``size`` counts the result."""

    def __init__(self, target: Target, values: Array, known: int) -> None:
        xp, count = target.xp, len(values)
        size = count + count // 3 + 1
        self._target, self._values, self._known = target, values, known
        self._table, self._firsts = xp.zeros(size, np.int32), xp.empty(count, np.int32)
        _find_slots(
            target, count, values, np.uint64(size), self._table, self._firsts, work=8 * count, like=values.dtype
        )
        self._totals = totals = Totals.zeroed(target, count - known, BLOCK)
        arguments = known, count, self._table, self._firsts, *totals[1:]
        _find_firsts(target, totals.blocks, *arguments, lanes=LANES, work=4 * count, like=())
        self.size = known + totals.read()

    def write(self, unique: Array, mapping: Array) -> None:
        target, values, known, totals = self._target, self._values, self._known, self._totals
        unique[:known] = values[:known]
        # The table has done its work, and is long enough to hold each first's number.
        arguments = values, known, len(values), self._firsts, *totals[1:], unique, self._table
        _list_new(target, totals.blocks, *arguments, lanes=LANES, work=len(values), like=values.dtype)
        _look_up(target, len(mapping), known, self._firsts, self._table, mapping, work=4 * len(mapping), like=())
