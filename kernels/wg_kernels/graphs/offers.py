"""The kernels that carry offers along arcs, from an *origin* to a *goal*.

Each vertex has an int64 value. An offer lowers it to that amount or, when ``peeling``, by that amount. A goal
then waits for its own turn if it fell below ``bound`` or, when peeling, down to it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_kernels.codegen import Code, Writer
from wg_kernels.compiler.kernel import kernel
from wg_kernels.fold import hole
from wg_kernels.language import (
    Array,
    In,
    Out,
    ballot,
    bits_of,
    fetch_add,
    fetch_max,
    fetch_min,
    fetch_swap,
    float_of,
    fresh,
    helper,
    is_serial,
    item_count,
    items,
    lane,
    lane_bits,
    prefetch,
    stream,
    sync_lanes,
)
from wg_kernels.terms import Term, apply, cast, variable

NO_OFFER = np.int64(2**63 - 1)
CHUNK = 1024
"""The arcs of a frontier that one group of lanes takes."""
CRAWL_VERTICES = 1 << 12
CRAWL_LEVELS = 1 << 16
"""A crawl returns after so many, which lets Ctrl-C through."""
ROWS_AHEAD = 8
ARCS_AHEAD = 32
"""A CPU fetches the value of a goal so far ahead, or for the first in a row, two rows ahead."""

ORIGIN, GOAL = (cast(variable(name, np.int64), np.int32) for name in ("origin", "goal"))

bid = hole


@helper
def in_order(bits: int) -> int:
    """Turn the bits of a float64 into an integer that sorts as the float does, or back."""
    return bits ^ ((bits >> 63) & NO_OFFER)  # type: ignore[return-value]


@helper
def encoded(value: float) -> int:
    return in_order(np.int64(bits_of(value)))  # type: ignore[arg-type]


@helper
def decoded(value: int) -> float:
    return float_of(np.uint64(in_order(value)))


def held_as(dtype: np.dtype[Any]) -> Term:
    """The origin's value, for an offer to be made of."""
    return variable("own", dtype)


def offer_code(held: Term, offer: Term, guards: Sequence[Term], peeling: bool) -> Code:
    writer, floats = Writer(), held.dtype.kind == "f"
    offer = cast(offer, held.dtype)
    writer.hole("bid")
    writer.line("own = decoded(held)" if floats else "own = held")
    writer.guard(guards)
    # No offer undercuts its origin, so no cycle can lower values for ever.
    made = writer.value(offer if peeling else apply("fmax", offer, held))
    writer.line(f"offer = encoded({made})" if floats else f"offer = {made}")
    return writer.code()


@helper
def lowers(values: Array, goal: int, offer: int, bound: int) -> bool:
    """Whether the goal takes the offer, and so must make its own."""
    return offer < values[np.uint64(goal)] and fetch_min(values, goal, offer) > offer and offer < bound


@helper
def deliver(values: Array, waiting: Array, goal: int, offer: int, bound: int, peeling: bool) -> bool:
    """Whether the goal has just begun to wait."""
    if peeling:
        if offer == NO_OFFER or fresh(values, goal) <= bound:
            return False
        before = fetch_add(values, goal, -offer)
        if before - offer > bound:
            return False
        fetch_max(values, goal, bound)
        if before <= bound:
            return False
    elif not lowers(values, goal, offer, bound):
        return False
    return fetch_swap(waiting, goal, 1) == 0


@helper
def first_above(ends: Array, low: int, count: int, value: int) -> int:
    """The first index from ``low`` on at which the rising ``ends`` exceed the value. It is usually near."""
    at = low
    stride = 1
    while stride > 0:
        if at + stride <= count and ends[at + stride - 1] <= value:
            at += stride
            stride *= 2
        else:
            stride >>= 1
    return at


@kernel
def open_rows(frontier: In[np.int32], offsets: In[np.int64], waiting: Out[np.int32], sizes: Out[np.int64]) -> None:
    """The frontier's vertices wait no longer, and have rows of these sizes."""
    for i in items():
        origin = np.int64(frontier[i])
        waiting[np.uint64(origin)] = 0
        sizes[i] = offsets[np.uint64(origin + 1)] - offsets[np.uint64(origin)]


@kernel
def push(
    frontier: In[np.int32],
    ends: In[np.int64],
    count: int,
    low: int,
    high: int,
    listing: bool,
    offsets: In[np.int64],
    base: int,
    indices: In[np.int32],
    queue: Out[np.int32],
    tail: Out[np.int32],
    values: Out[np.int64],
    waiting: Out[np.int32],
    bound: int,
    peeling: bool,
    *operands: Any,
) -> None:
    """The frontier's rows, laid end to end, are cut into equal chunks. ``low`` to ``high`` are in this tile."""
    for chunk in items():
        at = low + chunk * CHUNK + lane()
        stop = min(low + (chunk + 1) * CHUNK, high)
        i = 0
        while at < stop:
            i = first_above(ends, i, count, at)
            if is_serial() and i + 2 * ROWS_AHEAD < count:
                prefetch(offsets, np.int64(frontier[i + 2 * ROWS_AHEAD]))
                prefetch(values, np.int64(frontier[i + ROWS_AHEAD]))
                prefetch(indices, offsets[frontier[i + ROWS_AHEAD]] - base)
            if is_serial() and i + 2 < count and ends[i + 2] <= high:
                soon = offsets[frontier[i + 2]] - base
                for arc in range(soon, soon + min(ends[i + 2] - ends[i + 1], ARCS_AHEAD)):
                    prefetch(values, np.int64(indices[np.uint64(arc)]))
            origin = np.int64(frontier[i])
            held = fresh(values, origin)
            shift = offsets[origin + 1] - ends[i] - base
            row_stop = min(ends[i], stop)
            while at < row_stop:
                element = at + shift
                if is_serial() and at + ARCS_AHEAD < row_stop:
                    prefetch(values, np.int64(indices[np.uint64(element + ARCS_AHEAD)]))
                goal = np.int64(stream(indices, element))
                offer = NO_OFFER
                bid(origin, goal, element, held)
                if deliver(values, waiting, goal, offer, bound, peeling) and listing:  # type: ignore[arg-type]
                    queue[fetch_add(tail, 0, 1)] = goal
                at += 1 << lane_bits()


@kernel
def pull(
    starts: In[np.int64],
    sizes: In[np.int32],
    segments: In[np.int32],
    rows: In[np.int32],
    indices: In[np.int32],
    reached: In[np.bool_],
    values: Out[np.int64],
    waiting: Out[np.int32],
    bound: int,
    *operands: Any,
) -> None:
    """Each vertex that has not been reached takes the first offer in its row of origins."""
    for piece in items():
        if is_serial() and piece + ROWS_AHEAD < item_count():
            # A row that will be skipped asks for the first line again, which takes no branch.
            prefetch(indices, starts[piece + ROWS_AHEAD] * np.int64(not reached[rows[segments[piece + ROWS_AHEAD]]]))
        goal = np.int64(rows[segments[piece]])
        if not reached[goal]:
            for element in range(starts[piece], starts[piece] + sizes[piece]):
                origin = np.int64(indices[element])
                if reached[np.uint64(origin)]:
                    held = values[origin]
                    offer = NO_OFFER
                    bid(origin, goal, element, held)
                    if offer != NO_OFFER:
                        if lowers(values, goal, offer, bound):  # type: ignore[arg-type]
                            waiting[goal] = 1
                        break


@kernel
def crawl(
    level: Out[np.int32],
    stop: int,
    offsets: In[np.int64],
    base: int,
    indices: In[np.int32],
    queue: Out[np.int32],
    tail: Out[np.int32],
    values: Out[np.int64],
    waiting: Out[np.int32],
    bound: int,
    peeling: bool,
    *operands: Any,
) -> None:
    """One group takes step after step, while each is less work than a launch and within the tile."""
    for _ in items():
        # A GPU's lane is slow, so its share is far less than a CPU thread's.
        most = (4 * CRAWL_VERTICES) >> (3 * lane_bits() // 2)
        for _level in range(CRAWL_LEVELS):
            count = np.int64(fresh(tail, 0))
            if count == 0 or count > CRAWL_VERTICES:
                break
            work = 0
            for i in range(lane(), count, 1 << lane_bits()):
                origin = np.int64(fresh(queue, i))
                level[i] = origin
                work += 1 + offsets[origin + 1] - offsets[origin]
                if offsets[origin] < offsets[origin + 1] and (offsets[origin] < base or offsets[origin + 1] > stop):
                    work += most
            if ballot(work > most) != 0:
                break
            for i in range(lane(), count, 1 << lane_bits()):
                fetch_swap(waiting, level[i], 0)
            if lane() == 0:
                fetch_swap(tail, 0, 0)
            sync_lanes()
            for i in range(lane(), count, 1 << lane_bits()):
                origin = np.int64(level[i])
                held = fresh(values, origin)
                for element in range(offsets[origin] - base, offsets[origin + 1] - base):
                    goal = np.int64(indices[element])
                    offer = NO_OFFER
                    bid(origin, goal, element, held)
                    if deliver(values, waiting, goal, offer, bound, peeling):  # type: ignore[arg-type]
                        fetch_swap(queue, fetch_add(tail, 0, 1), goal)
            sync_lanes()
