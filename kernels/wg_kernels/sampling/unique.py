"""Number values in the order of their first appearance, after some that are numbered already."""

from typing import Any

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, Out, ballot, compare_swap, fetch_min, fresh, items, lane, lane_bits, popcount
from wg_kernels.prefix import LANES, Totals, blocks_before, note_block
from wg_kernels.targets import Target

BLOCK = 256
EMPTY = 2**31 - 1


@kernel
def _find_slots(values: In[np.integer[Any]], bits: int, firsts: Out[np.int32], slots: Out[np.int32]) -> None:
    for i in items():
        slot = np.int64(draw(np.uint64(0), np.int64(values[i])) >> np.uint64(64 - bits))
        held = np.int64(EMPTY)
        while held == EMPTY:
            held = np.int64(fresh(firsts, slot))
            if held == EMPTY:
                held = np.int64(compare_swap(firsts, slot, EMPTY, i))
            if held == EMPTY:
                held = np.int64(i)
            elif values[held] != values[i]:
                held = np.int64(EMPTY)
                slot = (slot + 1) & ((1 << bits) - 1)
        if held > i:
            fetch_min(firsts, slot, i)
        slots[i] = slot


@kernel
def _find_firsts(
    known: int, count: int, firsts: In[np.int32], slots: Out[np.int32], sums: Out[np.int64], shift: int
) -> None:
    for i in items():
        own = np.int64(0)
        for j in range(known + i * BLOCK + lane(), known + (i + 1) * BLOCK, 1 << lane_bits()):
            if j < count:
                first = firsts[slots[j]]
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
        bits = max(count + count // 8, 1).bit_length()
        self._target, self._values, self._known = target, values, known
        self._table, self._firsts = xp.full(1 << bits, EMPTY, np.int32), xp.empty(count, np.int32)
        _find_slots(target, count, values, bits, self._table, self._firsts, work=8 * count, like=values.dtype)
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
