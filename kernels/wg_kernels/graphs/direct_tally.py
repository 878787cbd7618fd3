"""Tally rows in a table with a slot for every key, so that nothing is hashed and few branches are mispredicted.

Each thread needs a table of its own, which only the CPU's few can have.
"""

from typing import Any, NamedTuple

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.fold import hole
from wg_kernels.language import Array, In, Int, Out, helper, item_count, items, prefetch, replica, stream
from wg_kernels.targets import Target

ROWS_AHEAD = 3
ARCS_AHEAD = 64
ARCS_PER_LINE = 16
GAP = 64
"""Keeps two threads' lists out of one cache line."""

weigh = judge = hole


class Tables(NamedTuple):
    """For each of the ``threads``: ``bound`` tallies, all zero, and ``room`` for a row's votes and their weights."""

    threads: int
    bound: int
    room: int
    tallies: Array
    votes: Array
    weights: Array

    @classmethod
    def of(cls, target: Target, bound: int, sizes: Array, most_bytes: int) -> "Tables | None":
        """None if they would be too large, or if rows of these sizes would not repay making them."""
        if target.name != "cpu" or not 0 < bound <= sizes.sum():
            return None
        threads, room = target.replicas(1), int(sizes.max()) + GAP
        if target.replicas(bound) < threads or threads * (8 * bound + 12 * room) > most_bytes:
            return None
        lists = np.empty(threads * room, np.int32), np.empty(threads * room, np.int64)
        return cls(threads, bound, room, np.zeros(threads * bound, np.int64), *lists)


@helper
def beats(score: float, key: Int, top_score: float, top: Int) -> Any:
    """Ties go to the least key."""
    return score > top_score or (score == top_score and key < top)


@helper
def look_ahead(offsets: Array, indices: Array, keys: Array, near: Int, far: Int) -> None:
    """Start fetching the first arcs of a far row, and the keys at those of a near one."""
    for line in range(ARCS_AHEAD // ARCS_PER_LINE):
        prefetch(indices, offsets[far] + line * ARCS_PER_LINE)
    for element in range(offsets[near], min(offsets[near + 1], offsets[near] + ARCS_AHEAD)):
        prefetch(keys, stream(indices, element))


@kernel
def tally_directly(
    chosen: In[np.int32],
    rows: In[np.int32],
    offsets: In[np.int64],
    indices: In[np.int32],
    keys: In[np.int32],
    capped: bool,
    bound: int,
    room: int,
    tallies: Out[np.int64],
    votes: Out[np.int32],
    weights: Out[np.int64],
    best: Out[np.int32],
    margins: Out[np.float64],
    *operands: Any,
) -> None:
    """An arc that does not count votes, with no weight, for the row's own key."""
    for i in items():
        if i + ROWS_AHEAD < item_count():
            look_ahead(offsets, indices, keys, np.int64(chosen[i + 1]), np.int64(chosen[i + ROWS_AHEAD]))
        segment = np.int64(chosen[i])
        own = np.int64(keys[rows[segment]])
        region = replica() * bound
        first = replica() * room
        last = first
        for element in range(offsets[segment], offsets[segment + 1]):
            weight = 0
            counts = False
            weigh(segment, element)
            key = np.int64(keys[np.uint64(stream(indices, element))]) if counts else own
            votes[np.uint64(last)] = key
            weights[np.uint64(last)] = weight
            last += 1
        # In a loop of its own this is vectorised, where above it would be a branch.
        tally = 0
        total = 0
        for j in range(first, last):
            total += weights[np.uint64(j)]
            tally += weights[np.uint64(j)] * np.int64(votes[np.uint64(j)] == own)

        candidate = own
        score = 0.0
        judge(segment, candidate, tally)
        own_score = score
        top_score = score
        top = own
        if not capped or own_score <= total - tally:
            for j in range(first, last):
                tallies[np.uint64(region + votes[np.uint64(j)])] += weights[np.uint64(j)]
            # Judging a key again is cheaper than asking whether it is new.
            for j in range(first, last):
                candidate = np.int64(votes[np.uint64(j)])
                tally = tallies[np.uint64(region + candidate)]
                judge(segment, candidate, tally)
                if (score >= top_score) & (candidate != top) and beats(score, candidate, top_score, top):
                    top_score = score
                    top = candidate
            for j in range(first, last):
                tallies[np.uint64(region + votes[np.uint64(j)])] = 0
        best[rows[segment]] = top
        margins[rows[segment]] = top_score - own_score if top_score > own_score else 0.0
