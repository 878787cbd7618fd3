"""Find the repeats in a batch of row ids, by hashing: a sort would take longer than a small batch's whole update."""

from typing import Any

import numpy as np

from wg_kernels.arrays import clear
from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import kernel
from wg_kernels.compiler.recording import scratch_for, size_class
from wg_kernels.language import Array, In, Out, compare_swap, fetch_add, fetch_max, items
from wg_kernels.rows.move import PADDING
from wg_kernels.targets import Target

BAD = 0
LISTED = 1
HEAD = 4
"""The scratch starts with two counters: whether an id is bad, and how many followers have been listed."""
SLOTS_PER_ID = 4
"""Lanes wait for the longest of their searches, so the table is kept sparse."""
BYTES_PER_ID = 20 + 8 * SLOTS_PER_ID


@kernel
def _claim(
    ids: In[np.integer[Any]],
    reach: int,
    rows: int,
    bits: int,
    latest: bool,
    scratch: Out[np.int32],
    leaders: Out[np.int32],
    ranks: Out[np.int32],
    fault: Out[np.int32],
) -> None:
    for i in items():
        row = np.int64(ids[i])
        leader = np.int64(-1)
        if row >= 0 and row < rows:
            slot = np.int64(draw(np.uint64(0), row) >> np.uint64(64 - bits))
            while leader < 0:
                held = compare_swap(scratch, HEAD + reach + slot, 0, i + 1)
                if held == 0:
                    leader = np.int64(i)
                elif ids[held - 1] == row:
                    leader = np.int64(held) - 1
                else:
                    slot = (slot + 1) & ((1 << bits) - 1)
            if leader != i and latest:
                fetch_max(scratch, HEAD + leader, i)
            elif leader != i:
                ranks[i] = fetch_add(scratch, HEAD + leader, 1)
        elif row != PADDING:
            scratch[BAD] = 1
            fault[0] = 1
        leaders[i] = leader


@kernel
def _keep_last(ids: In[np.integer[Any]], scratch: In[np.int32], leaders: In[np.int32], out: Out[np.int64]) -> None:
    for i in items():
        leader = np.int64(leaders[i])
        out[i] = PADDING
        if leader >= 0 and scratch[BAD] == 0 and i >= leader and i >= scratch[HEAD + leader]:
            out[i] = ids[i]


@kernel
def _tell_apart(leaders: In[np.int32], own: Out[np.int64], copied: Out[np.int64]) -> None:
    for i in items():
        follows = leaders[i] >= 0 and leaders[i] != i
        own[i] = PADDING if follows else i
        copied[i] = i if follows else PADDING


@kernel
def _place(scratch: Out[np.int32], starts: Out[np.int32]) -> None:
    for i in items():
        if scratch[HEAD + i] > 0:
            starts[i] = fetch_add(scratch, LISTED, scratch[HEAD + i])


@kernel
def _list(leaders: In[np.int32], ranks: In[np.int32], starts: In[np.int32], followers: Out[np.int32]) -> None:
    for i in items():
        if leaders[i] >= 0 and leaders[i] != i:
            followers[starts[leaders[i]] + ranks[i]] = i


class Groups:
    """Scratch for batches of up to ``capacity`` ids. One occurrence of each id leads, and the others follow it.

    An id that is neither a row nor padding sets ``fault`` and ``scratch[BAD]``, on which kernels then write nothing.
    """

    def __init__(self, target: Target, capacity: int) -> None:
        self.target, self.capacity = target, capacity
        self.scratch = target.xp.empty(HEAD + capacity + (1 << _slot_bits(capacity)), np.int32)
        lists = target.xp.empty((2, 2 * capacity), np.int32)
        self.leaders, self.ranks, self.starts, self.followers = lists.reshape(4, capacity)
        self._last = lists[1].view(np.int64)
        self.sums: Array = None
        """Room for the sums of blocks of followers, if a step has needed it."""

    def reach(self, count: int) -> int:
        """The count for which a batch's scratch is laid out, so that a recording serves all of its size class."""
        return min(self.capacity, size_class(count))

    def _lead(self, ids: Array, rows: int, latest: bool, fault: Array) -> None:
        count, reach = len(ids), self.reach(len(ids))
        bits = _slot_bits(reach)
        clear(self.target, self.scratch, HEAD + reach + (1 << bits))
        arguments = ids, reach, rows, bits, latest, self.scratch, self.leaders, self.ranks, fault
        _claim(self.target, count, *arguments, work=4 * count, like=ids.dtype)

    def last_of_each(self, ids: Array, rows: int, fault: Array) -> Array:
        """The ids, with padding in the place of any that comes again later; or of all, if one is bad."""
        self._lead(ids, rows, True, fault)
        _keep_last(self.target, len(ids), ids, self.scratch, self.leaders, self._last, like=ids.dtype)
        return self._last[: len(ids)]

    def repeats(self, ids: Array, rows: int, fault: Array) -> tuple[Array, Array]:
        """The index of each id that follows no leader, and that of each that does, with padding for the others."""
        self._lead(ids, rows, True, fault)
        own, copied = scratch_for(self.target, len(ids), np.int64), self._last[: len(ids)]
        _tell_apart(self.target, len(ids), self.leaders, own, copied, like=())
        return own, copied

    def collect(self, ids: Array, rows: int, fault: Array) -> None:
        """List the ``scratch[HEAD + i]`` followers of each leader ``i`` in ``followers``, from ``starts[i]`` on."""
        self._lead(ids, rows, False, fault)
        _place(self.target, len(ids), self.scratch, self.starts, like=())
        _list(self.target, len(ids), self.leaders, self.ranks, self.starts, self.followers, like=())


def _slot_bits(count: int) -> int:
    return max(SLOTS_PER_ID * count - 1, 1).bit_length()
