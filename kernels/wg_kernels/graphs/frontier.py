"""A walk in progress: which vertices wait to make their offers, and which of them go next."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from wg_kernels.arrays import take
from wg_kernels.codegen import Code
from wg_kernels.graphs import offers
from wg_kernels.graphs.first_offers import nothing_seen, push_first
from wg_kernels.graphs.offers import CHUNK, CRAWL_VERTICES, NO_OFFER
from wg_kernels.language import Array
from wg_kernels.pieces import Plan
from wg_kernels.targets import Target
from wg_kernels.targets.base import to_numpy

Rule = Literal["least", "first", "peel"]

PULL_SHARE = 20
"""Pulling pays once the frontier has this part of all arcs."""
LISTED_SHARE = 8
"""A step with more arcs than this part of the vertices finds the next frontier by a scan, not a shared counter."""
FEW_WAITING = {"cpu": 1 << 10, "gpu": 1 << 16}
"""Of more vertices than this, only the lowest go next: the others' values are likely to fall again."""
LOWEST_SHARE = 8
SAMPLES = 1024


def recode(values: Array) -> Array:
    """Turn float64 values into int64 ones that sort alike, or the reverse, but for the dtype."""
    bits = values.view(np.int64)
    return bits ^ ((bits >> 63) & NO_OFFER)


class Step(NamedTuple):
    frontier: Array
    ends: Array
    """Where each vertex's arcs end, if those of the whole frontier are laid end to end."""
    arcs: int


class Walk:
    """It changes ``values`` and ``waiting`` in place. ``offsets`` has every vertex's row, across all tiles."""

    def __init__(self, target: Target, rule: Rule, offsets: Array, values: Array, waiting: Array, bound: int) -> None:
        self.target, self.rule, self.offsets = target, rule, offsets
        self.values, self.waiting, self.bound = values, waiting, bound
        xp = target.xp
        self._queue, self._tail = xp.empty(len(values), np.int32), xp.zeros(1, np.int32)
        self._level = xp.empty(min(len(values), CRAWL_VERTICES), np.int32)
        self._listed = False
        """Whether the queue holds all that wait."""
        self._standing: Array | None = None
        self._seen = nothing_seen(len(values)) if rule == "first" and target.name == "cpu" else None
        """A bit for each goal that ``push_first`` has made an offer to."""

    def next_step(self, in_order: bool) -> Step | None:
        """Choose the frontier, if any vertex is left. Its vertices rise if ``in_order``, or for ``push_first``."""
        xp, target = self.target.xp, self.target
        if self._listed:
            frontier = self._queue[: int(self._tail[0])].copy()
        else:
            frontier = xp.flatnonzero(self.waiting != 0).astype(np.int32)
        self._tail.fill(0)
        if self.rule == "least" and len(frontier) > FEW_WAITING[target.name]:
            frontier = self._lowest(frontier)
        elif self.rule == "peel" and not len(frontier):
            frontier = self._next_layer()
        if not len(frontier):
            return None
        if self._listed and (in_order or self._seen is not None):
            frontier.sort()
        ends = xp.empty(len(frontier), np.int64)
        offers.open_rows(target, len(frontier), frontier, self.offsets, self.waiting, ends)
        step = Step(frontier, ends.cumsum(out=ends), int(ends[-1]))
        self._listed = step.arcs * LISTED_SHARE <= max(len(self.values), CHUNK * CHUNK)
        return step

    def _lowest(self, vertices: Array) -> Array:
        """The vertices with the lowest values. The others go back in the queue."""
        values = take(self.target, self.values, vertices)
        sample = np.sort(to_numpy(values[:: max(len(values) // SAMPLES, 1)]))
        share = max(1 / LOWEST_SHARE, FEW_WAITING[self.target.name] / len(values))
        chosen = values <= sample[int(share * (len(sample) - 1))]
        rest = vertices[~chosen]
        self._queue[: len(rest)] = rest
        self._tail.fill(len(rest))
        return vertices[chosen]

    def _next_layer(self) -> Array:
        """Raise the bound to the least value above it, and return the vertices that have that."""
        standing = self.target.xp.arange(len(self.values), dtype=np.int32) if self._standing is None else self._standing
        values = take(self.target, self.values, standing)
        above = self.target.xp.flatnonzero(values > self.bound)
        self._standing, values = take(self.target, standing, above), take(self.target, values, above)
        if len(values):
            self.bound = int(values.min())
        return self._standing[values == self.bound]

    def cut(self, step: Step, marks: Sequence[int]) -> list[int]:
        """How many of the step's arcs, which must be in order, come before each of these arcs of the graph."""
        xp, at = self.target.xp, self.target.asarray(np.array(marks, np.int64))
        row_ends = take(self.target, self.offsets[1:], step.frontier)
        i = xp.minimum(row_ends.searchsorted(at), len(row_ends) - 1)
        after = row_ends[i] - xp.maximum(at, self.offsets[step.frontier[i]])
        return (step.ends[i] - xp.maximum(after, 0)).tolist()

    def push(self, code: Code, inputs: Any, indices: Array, base: int, step: Step, low: int, high: int) -> None:
        """Make the offers of the step's arcs from ``low`` to ``high``, whose tile starts at the arc ``base``."""
        arcs, tile = (step.frontier, step.ends, len(step.frontier), low, high), (self.offsets, base, indices)
        if self._seen is not None and not self._listed and (high - low) * LISTED_SHARE > len(self.values):
            state = self.values, self.waiting, self.bound
            push_first(self.target, code, inputs, self._seen, high - low, *arcs, *tile, *state)
        else:
            launch, chunks = code.launcher(offers.push, inputs), -(-(high - low) // CHUNK)
            arguments = *arcs, self._listed, *tile, *self._state
            launch(self.target, chunks, *arguments, lanes=32, work=high - low)

    def crawl(self, code: Code, inputs: Any, indices: Array, base: int) -> None:
        """Take all the further steps that are small and stay in this tile, with one launch."""
        if self._listed:
            tile = base + len(indices), self.offsets, base, indices
            code.launcher(offers.crawl, inputs)(self.target, 1, self._level, *tile, *self._state, lanes=32)

    def start_pulling(self) -> Array:
        """Which vertices have been reached, for ``pull``."""
        self._listed = False
        return self.values != NO_OFFER

    def pull(self, code: Code, inputs: Any, indices: Array, rows: Array, plan: Plan, reached: Array) -> None:
        """Take a step through one tile of the reversed arcs."""
        launch = code.launcher(offers.pull, inputs)
        for _, work, *pieces in plan.batches:
            tile = *pieces, rows, indices, reached
            launch(self.target, len(pieces[0]), *tile, self.values, self.waiting, self.bound, work=work)

    @property
    def _state(self) -> tuple[Any, ...]:
        return self._queue, self._tail, self.values, self.waiting, self.bound, self.rule == "peel"
