"""A large step of a walk in which each vertex keeps its first offer, for the CPU.

Threads that lower the same values keep taking cache lines from one another. Here each takes a stretch of the rising
frontier, and has bits of its own for the goals that it has *seen*, to which it can offer nothing better.
"""

from typing import Any

import numpy as np

from wg_kernels.codegen import Code
from wg_kernels.compiler.kernel import kernel
from wg_kernels.fold import hole
from wg_kernels.graphs.offers import NO_OFFER, first_above, lowers
from wg_kernels.language import Array, In, Out, helper, item_count, items, prefetch, stream
from wg_kernels.targets import Target

MOST_THREADS = 64
ROWS_AHEAD = 4
BATCH = 32
"""Offers are delivered so many at a time, by when their goals have been fetched."""
BATCH_SLOTS = 4 * BATCH
"""A goal and an offer for each, and a gap that keeps two threads out of one cache line."""

bid = hole


@helper
def deliver_batch(batch: Array, first: int, last: int, values: Array, waiting: Array, bound: int) -> None:
    for j in range(first, last, 2):
        if lowers(values, batch[np.uint64(j)], batch[np.uint64(j + 1)], bound):
            waiting[np.uint64(batch[np.uint64(j)])] = 1


@kernel
def push_unseen(
    frontier: In[np.int32],
    ends: In[np.int64],
    count: int,
    low: int,
    high: int,
    offsets: In[np.int64],
    base: int,
    indices: In[np.int32],
    values: Out[np.int64],
    waiting: Out[np.int32],
    bound: int,
    seen: Out[np.int64],
    words: int,
    batch: Out[np.int64],
    *operands: Any,
) -> None:
    for thread in items():
        at = low + (high - low) * thread // item_count()
        stop = low + (high - low) * (thread + 1) // item_count()
        first = thread * BATCH_SLOTS
        last = first
        i = first_above(ends, 0, count, at)
        while at < stop:
            if i + ROWS_AHEAD < count:
                prefetch(indices, offsets[np.uint64(frontier[np.uint64(i + ROWS_AHEAD)])] - base)
            origin = np.int64(frontier[np.uint64(i)])
            held = values[np.uint64(origin)]
            shift = offsets[np.uint64(origin + 1)] - ends[np.uint64(i)] - base
            row_stop = min(ends[np.uint64(i)], stop)
            for element in range(at + shift, row_stop + shift):
                prefetch(indices, element + 256)
                goal = np.int64(stream(indices, element))
                word = np.uint64(thread * words + (goal >> 6))
                if seen[word] & (1 << (goal & 63)) == 0:
                    offer = NO_OFFER
                    bid(origin, goal, element, held)
                    seen[word] |= np.int64(offer != NO_OFFER) << (goal & 63)
                    prefetch(values, goal)
                    prefetch(waiting, goal)
                    batch[np.uint64(last)] = goal
                    batch[np.uint64(last + 1)] = offer
                    last += 2
                    if last == first + 2 * BATCH:
                        deliver_batch(batch, first, last, values, waiting, bound)
                        last = first
            at = row_stop
            i += 1
        deliver_batch(batch, first, last, values, waiting, bound)


def nothing_seen(vertices: int) -> Array:
    return np.zeros(-(-vertices // 64), np.int64)


def push_first(target: Target, code: Code, inputs: Any, seen: Array, arcs: int, *arguments: Any) -> None:
    """Launch on so many arcs, with the kernel's ``arguments`` before ``seen``. That gains every thread's bits."""
    threads = min(target.replicas(1), MOST_THREADS)
    own, batch = np.tile(seen, (threads, 1)), np.empty(threads * BATCH_SLOTS, np.int64)
    code.launcher(push_unseen, inputs)(target, threads, *arguments, own.ravel(), len(seen), batch, work=arcs)
    np.bitwise_or.reduce(own, out=seen)
