"""Choose the arcs of one hop's centres."""

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import (
    Array,
    In,
    Int,
    Out,
    ballot,
    broadcast,
    from_lanes,
    helper,
    items,
    lane,
    lane_bits,
    popcount,
    sync_lanes,
)
from wg_kernels.prefix import blocks_before, lanes_before, note_block
from wg_kernels.sampling.subsets import arc_holding, below, draw_by_race, draw_evenly, stretch_holding, weight_between
from wg_kernels.sampling.tally import EDGES, NODES, OFFSETS, STRIDE, first_centre, stream_of

CENTRE_BLOCK = 32
MOST_IN_ROUNDS = 64
"""Weighted draws in rounds take about ``k**2`` steps, so more than this are drawn in one pass over the row."""


@kernel
def measure(
    hop: int,
    only_new: bool,
    k: int,
    indptr: In[np.int64],
    staged: bool,
    nodes: In[np.int32],
    tally: In[np.int64],
    spans: Out[np.int64],
    sums: Out[np.int64],
    shift: int,
) -> None:
    for i in items():
        first = first_centre(tally, hop, only_new)
        count = tally[NODES + STRIDE * hop] - first
        if i * CENTRE_BLOCK < count:
            own = np.int64(0)
            for centre in range(i * CENTRE_BLOCK + lane(), (i + 1) * CENTRE_BLOCK, 1 << lane_bits()):
                if centre < count:
                    row = 2 * centre if staged else np.int64(nodes[first + centre])
                    degree = indptr[row + 1] - indptr[row]
                    spans[2 * centre] = indptr[row]
                    spans[2 * centre + 1] = degree
                    own += degree if k < 0 or degree < k else k
            note_block(sums, shift, i, own, lane(), lane_bits())


@kernel
def place(
    hop: int,
    only_new: bool,
    k: int,
    weighted: bool,
    spans: In[np.int64],
    sums: In[np.int64],
    shift: int,
    offsets: Out[np.int64],
    arcs: Out[np.int64],
    centres: Out[np.int32],
    tally: Out[np.int64],
    seen: Out[np.int32],
) -> None:
    for i in items():
        first = first_centre(tally, hop, only_new)
        count = tally[NODES + STRIDE * hop] - first
        base = tally[EDGES + STRIDE * hop]
        listed = tally[OFFSETS + STRIDE * hop]
        if i == 0:
            total = blocks_before(sums, shift, 1 << 2 * shift, lane(), lane_bits())
            offsets[listed + count] = total
            tally[EDGES + STRIDE * (hop + 1)] = base + total
            tally[OFFSETS + STRIDE * (hop + 1)] = listed + count + 1
            if lane() == 0:
                seen[EDGES + STRIDE * (hop + 1)] = base + total
                seen[OFFSETS + STRIDE * (hop + 1)] = listed + count + 1
        if i * CENTRE_BLOCK < count:
            before = blocks_before(sums, shift, i, lane(), lane_bits())
            for centre in range(i * CENTRE_BLOCK + lane(), (i + 1) * CENTRE_BLOCK, 1 << lane_bits()):
                degree = spans[2 * centre + 1] if centre < count else 0
                taken = degree if k < 0 or degree < k else k
                at = before + lanes_before(taken, lane(), lane_bits())
                before = broadcast(at + taken, (1 << lane_bits()) - 1)
                if centre < count:
                    offsets[listed + centre] = at
                if k > 0 and taken > 0:
                    for j in range(taken):
                        centres[base + at + j] = first + centre
                    if taken == degree or not weighted:
                        draw_evenly(stream_of(tally, hop, centre), spans[2 * centre], degree, taken, arcs, base + at)


@kernel
def take_all(
    hop: int,
    only_new: bool,
    spans: In[np.int64],
    offsets: In[np.int64],
    tally: In[np.int64],
    arcs: Out[np.int64],
    centres: Out[np.int32],
) -> None:
    for i in items():
        first = first_centre(tally, hop, only_new)
        listed = tally[OFFSETS + STRIDE * hop]
        centre = stretch_holding(offsets, listed, tally[NODES + STRIDE * hop] - first, i)
        arcs[tally[EDGES + STRIDE * hop] + i] = spans[2 * centre] + i - offsets[listed + centre]
        centres[tally[EDGES + STRIDE * hop] + i] = first + centre


@helper
def _past_taken(running: Array, start: Int, picks: Array, at: Int, taken: Int, point: Int) -> Int:
    """Where a point on the weight that is left falls once the arcs that have been taken are put back."""
    moved = np.int64(point)
    last = np.int64(-1)
    while moved != last:
        last = moved
        moved = np.int64(point)
        for j in range(taken):
            arc = start + from_lanes(picks, at + j)
            if weight_between(running, start, arc) <= last:
                moved += weight_between(running, arc, arc + 1)
    return moved


@kernel
def draw_weighted(
    hop: int,
    only_new: bool,
    k: int,
    running: In[np.uint64],
    staged: bool,
    chosen: In[np.int64],
    places: In[np.int64],
    spans: In[np.int64],
    offsets: In[np.int64],
    tally: In[np.int64],
    arcs: Out[np.int64],
    times: Out[np.float64],
) -> None:
    """Each round draws as many arcs as are lacking, side by side and with replacement, from those not yet taken.

    Dropping the repeats leaves what drawing them one by one would.
    """
    for i in items():
        centre = chosen[i] if staged else i
        if centre < tally[NODES + STRIDE * hop] - first_centre(tally, hop, only_new) and spans[2 * centre + 1] > k:
            degree = spans[2 * centre + 1]
            start = places[i] if staged else spans[2 * centre]
            at = tally[EDGES + STRIDE * hop] + offsets[tally[OFFSETS + STRIDE * hop] + centre]
            stream = stream_of(tally, hop, centre)
            taken = np.int64(0)
            if k > MOST_IN_ROUNDS:
                draw_by_race(stream, running, start, degree, k, arcs, times, at)
                taken = np.int64(k)
            while taken < k:
                left = weight_between(running, start, start + degree)
                for j in range(taken):
                    arc = start + from_lanes(arcs, at + j)
                    left -= weight_between(running, arc, arc + 1)
                for j in range(taken + lane(), k, 1 << lane_bits()):
                    point = _past_taken(running, start, arcs, at, taken, below(stream, taken * k + j, left))
                    arcs[at + j] = arc_holding(running, start, degree, point)
                sync_lanes()
                drawn = taken
                for lead in range(drawn, k, 1 << lane_bits()):
                    is_new = lead + lane() < k
                    pick = from_lanes(arcs, at + lead + lane()) if is_new else -1
                    # What has been moved down, and what it left behind, are all among the earlier draws.
                    for j in range(drawn, lead + lane() if is_new else 0):
                        is_new &= from_lanes(arcs, at + j) != pick
                    votes = ballot(is_new)
                    if is_new:
                        arcs[at + taken + popcount(votes & ((1 << lane()) - 1))] = pick
                    taken += popcount(votes)
                    sync_lanes()
            for j in range(lane(), k, 1 << lane_bits()):
                arcs[at + j] = from_lanes(arcs, at + j) + spans[2 * centre]
