"""Random walks, which node2vec's two parameters may steer back or outward."""

from typing import NamedTuple

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, Int, Out, helper, items
from wg_kernels.rows.move import PADDING, unused
from wg_kernels.sampling.subsets import below, stretch_holding, weight_between
from wg_kernels.targets import Target

TRIALS = 32
"""Once so many more proposals than it has arcs have been turned down, a step weighs every arc of the row instead."""


@helper
def _uniform(stream: np.uint64, counter: Int) -> np.float64:
    return np.float64(np.int64(draw(stream, counter) >> np.uint64(11))) * 1.1102230246251565e-16


@helper
def _bias(
    indices: Array, start: Int, stop: Int, previous: Int, end: Int, back: float, near: float, away: float
) -> float:
    """How much a step to ``end`` is favoured, given the sorted row of the ``previous`` vertex."""
    if end == previous:
        return back
    low = np.int64(start)
    high = np.int64(stop if near != away else start)
    while low < high:
        middle = (low + high) >> 1
        if indices[middle] == end:
            return near
        if indices[middle] < end:
            low = middle + 1
        else:
            high = middle
    return away


@kernel
def _walk(
    indptr: In[np.int64],
    indices: In[np.int32],
    running: In[np.uint64],
    weighted: bool,
    unread: bool,
    staged: bool,
    walkers: In[np.int64],
    rows: In[np.int64],
    first: int,
    last: int,
    back: float,
    near: float,
    away: float,
    key: np.uint64,
    origin: int,
    columns: int,
    walks: Out[np.int64],
) -> None:
    for i in items():
        walker = walkers[i] if staged else i
        for step in range(first, last):
            at = walker * columns + step
            row = rows[2 * i] if staged else walks[at - 1]
            degree = indptr[row + 1] - indptr[row] if row >= 0 else 0
            end = np.int64(PADDING)
            if degree > 0:
                stream = draw(draw(key, origin + walker), step)
                start = indptr[row]
                steers = step > 1 and (back != near or near != away)
                previous = walks[at - 2] if steers else 0
                low = indptr[rows[2 * i + 1] if staged else previous] if steers else 0
                high = indptr[(rows[2 * i + 1] if staged else previous) + 1] if steers else 0
                for trial in range(TRIALS + degree):
                    pick = below(
                        stream, 2 * trial, weight_between(running, start, start + degree) if weighted else degree
                    )
                    proposed = np.int64(start + (stretch_holding(running, start, degree, pick) if weighted else pick))
                    if not unread:
                        proposed = np.int64(indices[proposed])
                    chance = _bias(indices, low, high, previous, proposed, back, near, away) if steers else 1.0
                    if chance == 1.0 or _uniform(stream, 2 * trial + 1) < chance:
                        end = proposed
                        break
                if end == PADDING:
                    # Each arc takes the place of the choice so far with its share of the weight so far.
                    total = 0.0
                    for arc in range(start, start + degree):
                        share = _bias(indices, low, high, previous, np.int64(indices[arc]), back, near, away)
                        share *= np.float64(weight_between(running, arc, arc + 1)) if weighted else 1.0
                        total += share
                        if _uniform(stream, 2 * (TRIALS + degree) + arc - start) * total <= share:
                            end = np.int64(indices[arc])
            walks[at] = end


class Csr(NamedTuple):
    indptr: Array
    indices: Array | None
    """With none, a step that is not steered gives the number of its arc, not the far end."""
    running: Array | None


class Steering(NamedTuple):
    """The chance of accepting a step back, to a neighbour of the previous vertex, and farther away."""

    back: float
    near: float
    away: float

    @classmethod
    def of(cls, p: float, q: float) -> "Steering":
        least = min(p, 1.0, q)
        return cls(least / p, least, least / q)


def walk(
    target: Target,
    csr: Csr,
    steering: Steering,
    key: np.uint64,
    origin: int,
    walks: Array,
    steps: range,
    walkers: Array = None,
    rows: Array = None,
) -> None:
    """Fill these columns of ``walks``, for all or for some ``walkers``.

    For those, ``csr`` holds only some rows, and ``rows`` gives that of each one's vertex and of its previous one.
    """
    nothing, weighted, unread = unused(target, np.int64), csr.running is not None, csr.indices is None
    indices = unused(target, np.int32) if unread else csr.indices
    graph = csr.indptr, indices, csr.running if weighted else unused(target, np.uint64), weighted, unread
    staging = (False, nothing, nothing) if walkers is None else (True, walkers, rows)
    count = len(walks if walkers is None else walkers)
    arguments = *graph, *staging, steps.start, steps.stop, *steering, key, origin, walks.shape[1], walks.reshape(-1)
    _walk(target, count, *arguments, work=32 * count * len(steps))
