"""Number a sample's vertices in the order in which they are first reached."""

from typing import Any

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import (
    Array,
    In,
    Int,
    Out,
    ballot,
    fetch_min,
    fresh,
    helper,
    items,
    lane,
    lane_bits,
    popcount,
)
from wg_kernels.lookup import rank_of
from wg_kernels.prefix import blocks_before, note_block
from wg_kernels.sampling.tally import EDGES, FAULT, KEY, NODES, ORIGIN, STRIDE

UNSEEN = 2**31 - 1
EDGE_BLOCK = 128


@kernel
def begin(
    seeds: In[np.integer[Any]],
    count: np.int64,
    key: np.uint64,
    origin: np.int64,
    vertices: int,
    are_ids: bool,
    ids: In[np.integer[Any]],
    low: np.uint64,
    span: np.uint64,
    shift: np.uint64,
    starts: In[np.int32],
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
            seed = rank_of(seeds[i], ids, low, span, shift, starts) if are_ids else np.int64(seeds[i])
            if seed < 0 or seed >= vertices:
                seen[FAULT] = 1
                seed = np.int64(0)
            nodes[i] = seed
            fetch_min(numbers, seed, i)


@kernel
def visit(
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
def count_new(
    hop: int, ends: In[np.int32], numbers: In[np.int32], tally: In[np.int64], sums: Out[np.int64], shift: int
) -> None:
    for i in items():
        if tally[EDGES + STRIDE * hop] + i * EDGE_BLOCK < tally[EDGES + STRIDE * (hop + 1)]:
            own = np.int64(0)
            for j in range(i * EDGE_BLOCK + lane(), (i + 1) * EDGE_BLOCK, 1 << lane_bits()):
                own += np.int64(_is_first(hop, j, ends, numbers, tally))
            note_block(sums, shift, i, own, lane(), lane_bits())


@kernel
def number_new(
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
