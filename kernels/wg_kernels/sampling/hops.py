"""Sample hop after hop, and number the vertices in the order in which they are first reached.

Every count stays on the device, in ``tally``, and kernels are launched for bounds on them. So a whole sample can
be recorded, and needs the host only at its end.
"""

from typing import Any

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import kernel
from wg_kernels.compiler.recording import Fixed
from wg_kernels.language import (
    Array,
    In,
    Int,
    Out,
    ballot,
    broadcast,
    fetch_min,
    fresh,
    helper,
    items,
    lane,
    lane_bits,
    popcount,
    sync_lanes,
)
from wg_kernels.prefix import LANES, Totals, blocks_before, lanes_before, note_block
from wg_kernels.rows.move import lanes_for, unused
from wg_kernels.sampling.subsets import arc_at, below, draw_by_race, draw_evenly, weight_between
from wg_kernels.sampling.weights import row_holding
from wg_kernels.targets import Target

UNSEEN = 2**31 - 1
KEY = 0
ORIGIN = 1
FAULT = 2
NODES = 3
EDGES = 4
OFFSETS = 5
STRIDE = 3
"""``tally[NODES + STRIDE * h]`` counts the vertices before hop ``h``; the edges and offsets likewise."""
CENTRE_BLOCK = 32
EDGE_BLOCK = 128
MOST_IN_ROUNDS = 64
"""Weighted draws in rounds take about ``k**2`` steps, so more than this are drawn in one pass over the row."""


@helper
def _first_centre(tally: Array, hop: int, only_new: bool) -> Int:
    return tally[NODES + STRIDE * (hop - 1)] if only_new and hop > 0 else 0


@helper
def _stream(tally: Array, hop: int, centre: Int) -> np.uint64:
    """A seed's own hop depends on its place among all the seeds alone, however they are cut into batches."""
    batch = draw(np.uint64(tally[KEY]), tally[ORIGIN] + 1 if hop > 0 else 0)
    return draw(draw(batch, hop), tally[ORIGIN] + centre)


@kernel
def _begin(
    seeds: In[np.integer[Any]],
    count: np.int64,
    key: np.uint64,
    origin: np.int64,
    vertices: int,
    nodes: Out[np.int32],
    numbers: Out[np.int32],
    tally: Out[np.int64],
    seen: Out[np.int32],
) -> None:
    for i in items():
        if i == 0:
            tally[KEY] = np.int64(key)
            tally[ORIGIN] = origin
            tally[NODES] = count
            seen[NODES] = count
        if i < count:
            seed = np.int64(seeds[i])
            if seed < 0 or seed >= vertices:
                seen[FAULT] = 1
                seed = np.int64(0)
            nodes[i] = seed
            fetch_min(numbers, seed, i)


@kernel
def _measure(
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
        first = _first_centre(tally, hop, only_new)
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
def _place(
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
        first = _first_centre(tally, hop, only_new)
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
                        draw_evenly(_stream(tally, hop, centre), spans[2 * centre], degree, taken, arcs, base + at)


@kernel
def _take_all(
    hop: int,
    only_new: bool,
    spans: In[np.int64],
    offsets: In[np.int64],
    tally: In[np.int64],
    arcs: Out[np.int64],
    centres: Out[np.int32],
) -> None:
    for i in items():
        first = _first_centre(tally, hop, only_new)
        listed = tally[OFFSETS + STRIDE * hop]
        centre = row_holding(offsets, listed, tally[NODES + STRIDE * hop] - first, i)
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
            arc = start + fresh(picks, at + j)
            if weight_between(running, start, arc) <= last:
                moved += weight_between(running, arc, arc + 1)
    return moved


@kernel
def _draw_weighted(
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
        if centre < tally[NODES + STRIDE * hop] - _first_centre(tally, hop, only_new) and spans[2 * centre + 1] > k:
            degree = spans[2 * centre + 1]
            start = places[i] if staged else spans[2 * centre]
            at = tally[EDGES + STRIDE * hop] + offsets[tally[OFFSETS + STRIDE * hop] + centre]
            stream = _stream(tally, hop, centre)
            taken = np.int64(0)
            if k > MOST_IN_ROUNDS:
                draw_by_race(stream, running, start, degree, k, arcs, times, at)
                taken = np.int64(k)
            while taken < k:
                left = weight_between(running, start, start + degree)
                for j in range(taken):
                    arc = start + fresh(arcs, at + j)
                    left -= weight_between(running, arc, arc + 1)
                for j in range(taken + lane(), k, 1 << lane_bits()):
                    point = _past_taken(running, start, arcs, at, taken, below(stream, taken * k + j, left))
                    arcs[at + j] = arc_at(running, start, degree, point)
                sync_lanes()
                drawn = taken
                for lead in range(drawn, k, 1 << lane_bits()):
                    is_new = lead + lane() < k
                    pick = fresh(arcs, at + lead + lane()) if is_new else -1
                    # What has been moved down, and what it left behind, are all among the earlier draws.
                    for j in range(drawn, lead + lane() if is_new else 0):
                        is_new &= fresh(arcs, at + j) != pick
                    votes = ballot(is_new)
                    if is_new:
                        arcs[at + taken + popcount(votes & ((1 << lane()) - 1))] = pick
                    taken += popcount(votes)
                    sync_lanes()
            for j in range(lane(), k, 1 << lane_bits()):
                arcs[at + j] = fresh(arcs, at + j) + spans[2 * centre]


@kernel
def _visit(
    hop: int,
    indices: In[np.int32],
    staged: bool,
    arcs: In[np.int64],
    tally: In[np.int64],
    ends: Out[np.int32],
    numbers: Out[np.int32],
) -> None:
    """A vertex with no number gets a larger one than any in use, which tells the first edge to reach it."""
    for i in items():
        edge = tally[EDGES + STRIDE * hop] + i
        if edge < tally[EDGES + STRIDE * (hop + 1)]:
            end = indices[i if staged else arcs[edge]]
            ends[edge] = end
            if fresh(numbers, end) > tally[NODES + STRIDE * hop] + i:
                fetch_min(numbers, end, tally[NODES + STRIDE * hop] + i)


@helper
def _is_first(hop: int, i: Int, ends: Array, numbers: Array, tally: Array) -> bool:
    edge = tally[EDGES + STRIDE * hop] + i
    return edge < tally[EDGES + STRIDE * (hop + 1)] and numbers[ends[edge]] == tally[NODES + STRIDE * hop] + i


@kernel
def _count_new(
    hop: int, ends: In[np.int32], numbers: In[np.int32], tally: In[np.int64], sums: Out[np.int64], shift: int
) -> None:
    for i in items():
        if tally[EDGES + STRIDE * hop] + i * EDGE_BLOCK < tally[EDGES + STRIDE * (hop + 1)]:
            own = np.int64(0)
            for j in range(i * EDGE_BLOCK + lane(), (i + 1) * EDGE_BLOCK, 1 << lane_bits()):
                own += np.int64(_is_first(hop, j, ends, numbers, tally))
            note_block(sums, shift, i, own, lane(), lane_bits())


@kernel
def _number_new(
    hop: int,
    ends: In[np.int32],
    sums: In[np.int64],
    shift: int,
    numbers: Out[np.int32],
    nodes: Out[np.int32],
    tally: Out[np.int64],
    seen: Out[np.int32],
) -> None:
    """A vertex's true number is no larger than its first edge's claim, so no later edge takes it for its own."""
    for i in items():
        known = tally[NODES + STRIDE * hop]
        if i == 0:
            total = known + blocks_before(sums, shift, 1 << 2 * shift, lane(), lane_bits())
            if lane() == 0:
                tally[NODES + STRIDE * (hop + 1)] = total
                seen[NODES + STRIDE * (hop + 1)] = total
        if tally[EDGES + STRIDE * hop] + i * EDGE_BLOCK < tally[EDGES + STRIDE * (hop + 1)]:
            before = known + blocks_before(sums, shift, i, lane(), lane_bits())
            for j in range(i * EDGE_BLOCK + lane(), (i + 1) * EDGE_BLOCK, 1 << lane_bits()):
                is_new = _is_first(hop, j, ends, numbers, tally)
                votes = ballot(is_new)
                if is_new:
                    number = before + popcount(votes & ((1 << lane()) - 1))
                    nodes[number] = ends[tally[EDGES + STRIDE * hop] + j]
                    numbers[ends[tally[EDGES + STRIDE * hop] + j]] = number
                before += popcount(votes)


@kernel
def _emit(
    hops: int,
    nodes: In[np.int32],
    ids: In[np.integer[Any]],
    has_ids: bool,
    ends: In[np.int32],
    centres: In[np.int32],
    arcs: In[np.int64],
    edge_ids: In[np.integer[Any]],
    has_edge_ids: bool,
    offsets: In[np.int64],
    numbers: In[np.int32],
    tally: In[np.int64],
    out: Out[np.int64],
) -> None:
    for i in items():
        count = tally[NODES + STRIDE * hops]
        edges = tally[EDGES + STRIDE * hops]
        at = 2 * count if has_ids else count
        if i < count:
            out[i] = nodes[i]
            if has_ids:
                out[count + i] = np.int64(ids[nodes[i]])
        if i < edges:
            out[at + i] = numbers[ends[i]]
            out[at + edges + i] = centres[i]
            out[at + 2 * edges + i] = np.int64(edge_ids[arcs[i]]) if has_edge_ids else arcs[i]
        if i < tally[OFFSETS + STRIDE * hops]:
            out[at + 3 * edges + i] = offsets[i]


@kernel
def _forget(hops: int, nodes: In[np.int32], tally: In[np.int64], numbers: Out[np.int32]) -> None:
    for i in items():
        if i < tally[NODES + STRIDE * hops]:
            numbers[nodes[i]] = UNSEEN


BUFFERS = {
    "nodes": np.int32,
    "spans": np.int64,
    "offsets": np.int64,
    "arcs": np.int64,
    "centres": np.int32,
    "ends": np.int32,
    "times": np.float64,
}


class Hops:
    """One sample's scratch, and its steps. ``numbers`` has ``UNSEEN`` for each vertex before and after it.

    A step that takes ``staged`` reads, in the place of a whole array of the graph's, just what it needs of it.
    """

    nodes: Array
    spans: Array
    """For each centre of the current hop, its first arc and its degree."""
    offsets: Array
    arcs: Array
    centres: Array
    ends: Array
    times: Array

    def __init__(self, target: Target, numbers: Array, fanouts: tuple[int, ...], only_new: bool) -> None:
        self.target, self.numbers, self.fanouts, self.only_new = target, numbers, fanouts, only_new
        self.tally = target.xp.zeros(NODES + STRIDE * (len(fanouts) + 1), np.int64)
        self._seen, self.seen = target.flags(len(self.tally))
        for name, dtype in BUFFERS.items():
            setattr(self, name, unused(target, dtype))

    def reserve(self, **sizes: int) -> None:
        """Make these buffers at least so long."""
        for name, size in sizes.items():
            if size > len(old := getattr(self, name)):
                setattr(self, name, self.target.xp.empty(size, old.dtype))
                getattr(self, name)[: len(old)] = old

    def begin(self, seeds: Array, most: int, count: np.int64, key: np.uint64, origin: np.int64) -> None:
        arguments = seeds, count, key, origin, len(self.numbers), self.nodes, self.numbers, self.tally, self._seen
        _begin(self.target, Fixed(max(most, 1)), *arguments, like=seeds.dtype)

    def _which(self, hop: int) -> tuple[int, bool, int]:
        return hop, self.only_new, self.fanouts[hop]

    def measure(self, hop: int, centres: int, indptr: Array, staged: bool) -> Totals:
        totals = Totals.zeroed(self.target, centres, CENTRE_BLOCK)
        arguments = *self._which(hop), indptr, staged, self.nodes, self.tally, self.spans, *totals[1:]
        _measure(self.target, totals.blocks, *arguments, lanes=LANES, work=8 * centres, like=())
        return totals

    def place(self, hop: int, totals: Totals, edges: int, weighted: bool) -> None:
        """Find each centre's offset, and make the draws with no weights. To take all, ``edges`` must be exact."""
        lists = self.offsets, self.arcs, self.centres, self.tally
        arguments = *self._which(hop), weighted, self.spans, *totals[1:], *lists, self._seen
        _place(self.target, totals.blocks, *arguments, lanes=LANES, work=8 * edges, like=())
        if self.fanouts[hop] < 0:
            arrays = self.spans, self.offsets, self.tally, self.arcs, self.centres
            _take_all(self.target, edges, hop, self.only_new, *arrays, work=16 * edges, like=())

    def draw_weighted(self, hop: int, centres: int, running: Array, chosen: Array = None, places: Array = None) -> None:
        """If ``running`` is staged, it holds the rows of the ``chosen`` centres, from these ``places`` on."""
        k, nothing = self.fanouts[hop], unused(self.target, np.int64)
        staging = (False, nothing, nothing) if chosen is None else (True, chosen, places)
        arguments = *self._which(hop), running, *staging, self.spans, self.offsets, self.tally, self.arcs, self.times
        lanes = 1 if k > MOST_IN_ROUNDS else lanes_for(2 * k - 1)
        _draw_weighted(self.target, Fixed(centres), *arguments, lanes=lanes, work=32 * k * centres, like=())

    def number(self, hop: int, edges: int, indices: Array, staged: bool) -> None:
        target, totals = self.target, Totals.zeroed(self.target, edges, EDGE_BLOCK)
        options: dict[str, Any] = {"work": 8 * edges, "like": ()}
        _visit(target, Fixed(edges), hop, indices, staged, self.arcs, self.tally, self.ends, self.numbers, **options)
        _count_new(target, totals.blocks, hop, self.ends, self.numbers, self.tally, *totals[1:], lanes=LANES, **options)
        arguments = hop, self.ends, *totals[1:], self.numbers, self.nodes, self.tally, self._seen
        _number_new(target, totals.blocks, *arguments, lanes=LANES, **options)

    def finish(self, count: int, ids: Array, edge_ids: Array, out: Array) -> None:
        """Write the positions, any ids, each edge's neighbour, centre and id, and the offsets, end to end."""
        hops, nothing = len(self.fanouts), unused(self.target, np.int64)
        named = self.nodes, nothing if ids is None else ids, ids is not None
        edges = self.ends, self.centres, self.arcs, nothing if edge_ids is None else edge_ids, edge_ids is not None
        _emit(self.target, count, hops, *named, *edges, self.offsets, self.numbers, self.tally, out, work=8 * count)
        _forget(self.target, count, hops, self.nodes, self.tally, self.numbers, work=4 * count, like=())
