"""Prefix sums across two kernels, over a number of elements that only the device knows.

The first kernel notes the total of each block of elements. In the second, each block adds up what came before it:
whole groups of blocks, and then the blocks of its own group.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from wg_kernels.arrays import clear
from wg_kernels.compiler.recording import Fixed
from wg_kernels.language import Array, Int, exchange, fetch_add, helper
from wg_kernels.targets import Target
from wg_kernels.targets.base import to_numpy

LANES = 32


class Totals(NamedTuple):
    """Those of ``2**shift`` groups, and then those of the ``2**shift`` blocks in each."""

    blocks: Fixed
    sums: Array
    shift: int

    @classmethod
    def zeroed(cls, target: Target, count: int, block: int) -> "Totals":
        """For up to ``count`` elements."""
        return cls.together(target, [(count, block)])[0]

    @classmethod
    def together(cls, target: Target, shapes: Sequence[tuple[int, int]]) -> list["Totals"]:
        """`zeroed` for each count and block, with one launch. There is always a block, to record the sum of none."""
        blocks = [max(1, -(-count // block)) for count, block in shapes]
        shifts = [((count - 1).bit_length() + 1) // 2 for count in blocks]
        marks = [0, *accumulate((1 << shift) + count for count, shift in zip(blocks, shifts, strict=True))]
        sums = target.xp.empty(marks[-1], np.int64)
        clear(target, sums, len(sums))
        return [cls(Fixed(n), sums[a:b], s) for n, s, (a, b) in zip(blocks, shifts, pairwise(marks), strict=True)]

    def read(self) -> int:
        return int(to_numpy(self.sums[: 1 << self.shift]).sum())


@helper
def over_lanes(value: Int, bits: int) -> Int:
    total = np.int64(value)
    for bit in range(bits):
        total += exchange(total, 1 << bit)
    return total


@helper
def lanes_before(value: Int, rank: int, bits: int) -> Int:
    total = np.int64(value)
    before = np.int64(0)
    for bit in range(bits):
        other = exchange(total, 1 << bit)
        total += other
        if (rank >> bit) & 1 == 1:
            before += other
    return before


@helper
def note_block(sums: Array, shift: int, block: int, own: Int, rank: int, bits: int) -> None:
    """Every lane calls this with its ``own`` share of the block's total."""
    total = over_lanes(own, bits)
    if rank == 0:
        sums[(1 << shift) + block] = total
        fetch_add(sums, block >> shift, total)


@helper
def blocks_before(sums: Array, shift: int, block: int, rank: int, bits: int) -> Int:
    """Block ``1 << 2 * shift`` has all the others before it."""
    total = np.int64(0)
    for group in range(rank, block >> shift, 1 << bits):
        total += sums[group]
    for other in range((block >> shift << shift) + rank, block, 1 << bits):
        total += sums[(1 << shift) + other]
    return over_lanes(total, bits)
