"""Draw ``k`` of a row's arcs without replacement, evenly or in proportion to their weights.

Weights are whole numbers, held as a running sum over all arcs that wraps at 2**64: an arc's weight, and a row's
total, are differences of it.
"""

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.language import Array, Int, bits_of, float_of, helper, high_product

GUESSES = 7


@helper
def below(stream: np.uint64, counter: Int, count: Int) -> Int:
    return np.int64(high_product(draw(stream, counter), np.uint64(count)))


@helper
def draw_evenly(stream: np.uint64, start: Int, degree: Int, k: Int, arcs: Array, at: Int) -> None:
    """Write ``k`` of the ``degree`` arcs from ``start`` on to ``arcs[at:]``, in whichever way takes fewer steps."""
    if k * k > 8 * degree or k == degree:
        # Selection sampling: take each arc with the chance that the rest leave for it.
        taken = np.int64(0)
        for j in range(degree):
            if k - taken == degree - j or below(stream, j, degree - j) < k - taken:
                arcs[at + taken] = start + j
                taken += 1
                if taken == k:
                    break
    else:
        # Floyd's method: a repeat is replaced by the arc that has only now come into range.
        for j in range(k):
            pick = start + below(stream, j, degree - k + j + 1)
            repeated = False
            for earlier in range(j):
                repeated |= arcs[at + earlier] == pick
            arcs[at + j] = start + degree - k + j if repeated else pick


@helper
def weight_between(running: Array, start: Int, stop: Int) -> Int:
    return np.int64(running[stop] - running[start])


@helper
def stretch_holding(running: Array, start: Int, count: Int, point: Int) -> Int:
    """Which of ``count`` stretches of a running sum, from ``start`` on, holds a point so far into the first."""
    low = np.int64(0)
    high = np.int64(count)
    while high - low > 1:
        middle = (low + high) >> 1
        if weight_between(running, start, start + middle) <= point:
            low = middle
        else:
            high = middle
    return low


@helper
def arc_holding(running: Array, start: Int, degree: Int, point: Int) -> Int:
    """`stretch_holding` for a long row, of which each look is a trip to memory: it first guesses by proportion."""
    low = np.int64(0)
    high = np.int64(degree)
    under = np.int64(0)
    over = np.int64(weight_between(running, start, start + degree))
    for _ in range(GUESSES):
        if high - low > 1:
            ahead = np.int64(np.float32(point - under) / np.float32(over - under) * np.float32(high - low))
            guess = low + np.int64(1 if ahead < 1 else ahead if ahead < high - low else high - low - 1)
            reached = np.int64(weight_between(running, start, start + guess))
            if reached <= point:
                low = guess
                under = reached
            else:
                high = guess
                over = reached
    return low + stretch_holding(running, start + low, high - low, point - under)


@helper
def _exponential(bits: np.uint64) -> np.float64:
    """Minus the logarithm of a uniform number, by arithmetic alone: the targets' own logarithms differ."""
    word = np.int64(bits_of(np.float64(np.int64(bits >> np.uint64(11)) + 1)))
    mantissa = float_of(np.uint64((word & 0xFFFFFFFFFFFFF) | 0x3FF0000000000000))
    z = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for term in range(15):
        series = series * z * z + 2.0 / np.float64(29 - 2 * term)
    return np.float64(1076 - (word >> 52)) * 0.6931471805599453 - z * series


@helper
def draw_by_race(
    stream: np.uint64, running: Array, start: Int, degree: Int, k: Int, picks: Array, times: Array, at: Int
) -> None:
    """Write to ``picks[at:]`` the ``k`` arcs, counted within the row, that finish an exponential race first."""
    for j in range(k):
        times[at + j] = 1e300
    for j in range(degree):
        time = _exponential(draw(stream, j)) / np.float64(weight_between(running, start + j, start + j + 1))
        if time < times[at]:
            # The leaders are a heap with the slowest on top.
            hole = np.int64(0)
            while 2 * hole + 1 < k:
                child = 2 * hole + 1
                if child + 1 < k and times[at + child + 1] > times[at + child]:
                    child += 1
                if times[at + child] <= time:
                    break
                times[at + hole] = times[at + child]
                picks[at + hole] = picks[at + child]
                hole = child
            times[at + hole] = time
            picks[at + hole] = j
