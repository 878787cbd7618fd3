"""A set-associative cache of rows, which admits a row only in the place of one that is asked for less often.

Each kernel leaves every line whole, so that an interrupt between two of them loses nothing.
"""

from typing import Any

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import kernel
from wg_kernels.compiler.recording import scratch_for
from wg_kernels.language import (
    Array,
    In,
    Int,
    Out,
    copy_bytes,
    fetch_add,
    fetch_swap,
    helper,
    high_product,
    item_count,
    items,
    lane,
    lane_bits,
)
from wg_kernels.rows.move import PADDING, Rows, lanes_for
from wg_kernels.targets import Target

WAYS = 8
HOTTEST = 15
COUNTERS_PER_LINE = 16
"""Each lookup halves the next counter in turn, so that a hot set that has moved is forgotten."""
LOOKUPS = 0
MISSES = 1
NO_ROWS = 2
CURSOR = 3
MOST_CANDIDATES = 4 * WAYS
LINE_OVERHEAD = 8 + 1 + 4 + 1 + COUNTERS_PER_LINE


@helper
def _set_of(row: Int, sets: Int) -> Int:
    return np.int64(high_product(draw(np.uint64(0), row), np.uint64(sets)))


@helper
def _counter_of(row: Int, counters: Int) -> Int:
    return row if row < counters else _set_of(row + counters, counters)


@kernel
def _find(
    ids: In[np.integer[Any]],
    rows: int,
    tags: In[np.int64],
    sets: int,
    counters: int,
    heat: Out[np.uint8],
    tally: Out[np.int64],
    lines: Out[np.int64],
    absent: Out[np.int64],
) -> None:
    """With no ``counters``, it is not counted as a use."""
    for i in items():
        row = np.int64(ids[i])
        is_row = row >= 0 and row < rows
        line = PADDING
        if is_row:
            first = _set_of(row, sets) * WAYS
            for way in range(first, first + WAYS):
                if tags[way] == row:
                    line = way
        lines[i] = line
        absent[i] = row if is_row and line < 0 else PADDING
        if counters > 0:
            # Threads may undo each other's changes to a counter, which only blurs an estimate.
            period = sets * WAYS * COUNTERS_PER_LINE
            due = tally[CURSOR] + i - (period if tally[CURSOR] + i >= period else 0)
            if i < period and due < counters:
                heat[due] >>= np.uint8(1)
            if is_row and heat[_counter_of(row, counters)] < HOTTEST:
                heat[_counter_of(row, counters)] += np.uint8(1)
            if not is_row:
                fetch_add(tally, NO_ROWS, 1)
            elif line < 0:
                fetch_add(tally, MISSES, 1)


@kernel
def _prepare(
    ids: In[np.int64],
    sets: int,
    heads: Out[np.int32],
    tally: Out[np.int64],
    lines: Out[np.int64],
    evicted: Out[np.int64],
) -> None:
    """Only the heads of the sets that will be queued on are read, so a small batch need not clear them all."""
    for i in items():
        if i == 0:
            tally[LOOKUPS] += item_count()
            tally[CURSOR] = tally[LOOKUPS] % (sets * WAYS * COUNTERS_PER_LINE)
        if ids[i] >= 0:
            heads[_set_of(ids[i], sets)] = 0
        lines[i] = PADDING
        evicted[i] = PADDING


@kernel
def _queue(
    ids: In[np.int64],
    tags: In[np.int64],
    sets: int,
    heat: In[np.uint8],
    counters: int,
    heads: Out[np.int32],
    links: Out[np.int32],
) -> None:
    """A row that has been asked for only once gets a line only if its set is not yet full."""
    for i in items():
        if ids[i] >= 0 and (
            heat[_counter_of(ids[i], counters)] > 1 or tags[_set_of(ids[i], sets) * WAYS + WAYS - 1] < 0
        ):
            links[i] = fetch_swap(heads, _set_of(ids[i], sets), i + 1)


@kernel
def _choose(
    ids: In[np.int64],
    heads: In[np.int32],
    links: In[np.int32],
    tags: In[np.int64],
    sets: int,
    heat: In[np.uint8],
    counters: int,
    dirty: In[np.bool_],
    incoming: Out[np.int32],
    lines: Out[np.int64],
    evicted: Out[np.int64],
) -> None:
    """The last of a set's misses to queue finds lines for them all."""
    for i in items():
        if ids[i] >= 0 and heads[_set_of(ids[i], sets)] == i + 1:
            first = _set_of(ids[i], sets) * WAYS
            taken = 0
            miss = np.int64(i)
            for _ in range(MOST_CANDIDATES):
                if miss < 0:
                    break
                coldest = np.int64(heat[_counter_of(ids[miss], counters)])
                victim = -1
                for way in range(WAYS):
                    if ((taken >> way) & 1) == 0:
                        tag = tags[first + way]
                        warmth = np.int64(-1) if tag < 0 else np.int64(heat[_counter_of(tag, counters)])
                        if warmth < coldest:
                            coldest = warmth
                            victim = way
                    elif ids[incoming[first + way]] == ids[miss]:
                        victim = -1
                        break
                if victim >= 0:
                    taken |= 1 << victim
                    incoming[first + victim] = miss
                    lines[miss] = first + victim
                    evicted[miss] = tags[first + victim] if dirty[first + victim] else PADDING
                miss = np.int64(links[miss]) - 1


@kernel
def _store(
    ids: In[np.int64],
    lines: In[np.int64],
    source: In[np.uint8],
    stride: int,
    nbytes: int,
    changed: bool,
    data: Out[np.uint8],
    tags: Out[np.int64],
    dirty: Out[np.bool_],
) -> None:
    for i in items():
        line = lines[i]
        if line >= 0:
            copy_bytes(data, line * nbytes, source, i * stride, nbytes, lane(), 1 << lane_bits())
            tags[line] = ids[i]
            dirty[line] = changed


class Lines:
    """Room for ``sets * WAYS`` of a table's ``rows`` rows."""

    def __init__(self, target: Target, sets: int, rows: int, row_bytes: int) -> None:
        xp, count = target.xp, sets * WAYS
        self.target, self._sets, self._table_rows, self._tally = target, sets, rows, xp.zeros(4, np.int64)
        self.rows = Rows.of_bytes(xp.empty((count, row_bytes), np.uint8))
        self.tags, self.dirty = xp.full(count, PADDING, np.int64), xp.zeros(count, np.bool_)
        self._heat = xp.zeros(min(rows + 1, count * COUNTERS_PER_LINE), np.uint8)
        self._heads, self._incoming = xp.empty(sets, np.int32), xp.empty(count, np.int32)

    def find(self, ids: Array, is_use: bool) -> tuple[Array, Array]:
        """Each id's line, and each id that is a row but has none; -1 for the others. A use must go on to `choose`."""
        found = scratch_for(self.target, len(ids), np.int64), scratch_for(self.target, len(ids), np.int64)
        arguments = ids, self._table_rows, self.tags, self._sets, len(self._heat) * is_use, self._heat, self._tally
        _find(self.target, len(ids), *arguments, *found, work=8 * len(ids), like=ids.dtype)
        return found

    def choose(self, absent: Array) -> tuple[Array, Array]:
        """The line that each absent row deserves, and the changed row that it would push out; or -1."""
        target, count, heads = self.target, len(absent), self._heads
        links, *found = (scratch_for(target, count, dtype) for dtype in (np.int32, np.int64, np.int64))
        _prepare(target, count, absent, self._sets, heads, self._tally, *found, like=())
        _queue(target, count, absent, self.tags, self._sets, self._heat, len(self._heat), heads, links, like=())
        arguments = absent, heads, links, self.tags, self._sets, self._heat, len(self._heat), self.dirty
        _choose(target, count, *arguments, self._incoming, *found, work=16 * count, like=())
        return found[0], found[1]

    def store(self, ids: Array, lines: Array, source: Rows, changed: bool) -> None:
        """Put the rows of ``source`` in these lines."""
        # Few of the rows that were read are admitted, so most lanes would have nothing to do.
        nbytes = self.rows.stride
        lanes = lanes_for(nbytes >> (6 if changed else 8))
        arguments = ids, lines, source.data, source.stride, nbytes, changed, self.rows.data, self.tags, self.dirty
        _store(self.target, len(ids), *arguments, lanes=lanes, work=len(ids) * (8 + nbytes // 16), like=())

    def hits_and_misses(self) -> tuple[int, int]:
        lookups, misses, no_rows, _ = self._tally.tolist()
        return lookups - misses - no_rows, misses

    def forget(self) -> None:
        self.tags.fill(PADDING)
        self._heat.fill(0)
