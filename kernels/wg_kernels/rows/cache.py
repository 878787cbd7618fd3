"""A set-associative cache of rows, which admits a row only in the place of one that is asked for less often.

Each kernel leaves every line whole, so that an interrupt between two of them loses nothing.
"""

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import kernel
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
    items,
    lane,
    lane_bits,
)
from wg_kernels.rows.move import PADDING, Rows, lanes_for
from wg_kernels.targets import Target

WAYS = 8
HOTTEST = 15
COUNTERS_PER_LINE = 16
LOOKUPS_PER_LINE = 16
"""After this many lookups for each line, all counts are halved, so that a hot set that has moved is forgotten."""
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
    ids: In[np.int64],
    tags: In[np.int64],
    sets: int,
    heat: Out[np.uint8],
    counters: int,
    lines: Out[np.int64],
    missed: Out[np.int64],
    tally: Out[np.int32],
) -> None:
    for i in items():
        row = ids[i]
        line = PADDING
        if row >= 0:
            first = _set_of(row, sets) * WAYS
            for way in range(first, first + WAYS):
                if tags[way] == row:
                    line = way
            if counters > 0:
                # Two threads may count as one, which only blurs an estimate.
                counter = _counter_of(row, counters)
                if heat[counter] < HOTTEST:
                    heat[counter] += np.uint8(1)
                if line < 0:
                    missed[fetch_add(tally, 0, 1)] = i
        elif counters > 0:
            fetch_add(tally, 1, 1)
        lines[i] = line


@kernel
def _unqueue(ids: In[np.int64], sets: int, heads: Out[np.int32]) -> None:
    for i in items():
        heads[_set_of(ids[i], sets)] = 0


@kernel
def _queue(ids: In[np.int64], sets: int, heads: Out[np.int32], links: Out[np.int32]) -> None:
    for i in items():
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
    incoming: Out[np.int32],
    lines: Out[np.int64],
) -> None:
    """The last of a set's misses to queue finds lines for them all."""
    for i in items():
        if heads[_set_of(ids[i], sets)] == i + 1:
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
                miss = np.int64(links[miss]) - 1


@kernel
def _store(
    ids: In[np.int64],
    lines: In[np.int64],
    source: In[np.uint8],
    stride: int,
    reads: In[np.int64],
    nbytes: int,
    changed: bool,
    data: Out[np.uint8],
    tags: Out[np.int64],
    dirty: Out[np.bool_],
) -> None:
    for i in items():
        line = lines[i]
        if line >= 0:
            copy_bytes(data, line * nbytes, source, reads[i] * stride, nbytes, lane(), 1 << lane_bits())
            tags[line] = ids[i]
            dirty[line] = changed


class Lines:
    """Room for ``sets * WAYS`` of a table's ``rows`` rows."""

    def __init__(self, target: Target, sets: int, rows: int, row_bytes: int) -> None:
        xp, count = target.xp, sets * WAYS
        self.target, self._sets, self._lookups = target, sets, 0
        self.rows = Rows.of_bytes(xp.empty((count, row_bytes), np.uint8))
        self.tags, self.dirty = xp.full(count, PADDING, np.int64), xp.zeros(count, np.bool_)
        self._heat = xp.zeros(min(rows, count * COUNTERS_PER_LINE), np.uint8)
        self._heads, self._incoming = xp.empty(sets, np.int32), xp.empty(count, np.int32)

    def find(self, ids: Array) -> Array:
        """Each id's line, or -1."""
        return self._search(ids, 0)[0]

    def look_up(self, ids: Array) -> tuple[Array, Array, int]:
        """``find``, counted as a use; also the index of each miss, and the number of hits."""
        self._lookups += len(ids)
        if self._lookups > LOOKUPS_PER_LINE * len(self.tags) + len(ids):
            self._lookups = len(ids)
            self._heat >>= 1
        lines, missed, tally = self._search(ids, len(self._heat))
        misses, padding = tally.tolist()
        return lines, missed[:misses], len(ids) - misses - padding

    def _search(self, ids: Array, counters: int) -> tuple[Array, Array, Array]:
        xp, count = self.target.xp, len(ids)
        found = xp.empty(count, np.int64), xp.empty(count * bool(counters), np.int64), xp.zeros(2, np.int32)
        _find(self.target, count, ids, self.tags, self._sets, self._heat, counters, *found, work=8 * count, like=())
        return found

    def choose(self, ids: Array) -> Array:
        """The line that each of these absent rows deserves, or -1. Nothing changes yet."""
        target, count, heads = self.target, len(ids), self._heads
        links, lines = target.xp.empty(count, np.int32), target.xp.full(count, PADDING, np.int64)
        # Only the heads of the sets that are queued on are read, so a small batch need not clear them all.
        _unqueue(target, count, ids, self._sets, heads, like=())
        _queue(target, count, ids, self._sets, heads, links, like=())
        arguments = ids, heads, links, self.tags, self._sets, self._heat, len(self._heat), self._incoming, lines
        _choose(target, count, *arguments, work=16 * count, like=())
        return lines

    def store(self, ids: Array, lines: Array, source: Rows, reads: Array, changed: bool) -> None:
        """Put rows ``reads`` of ``source`` in these lines."""
        nbytes = self.rows.stride
        arguments = ids, lines, source.data, source.stride, reads, nbytes, changed, self.rows.data, self.tags
        lanes, work = lanes_for(nbytes >> 5), len(ids) * (8 + nbytes // 16)
        _store(self.target, len(ids), *arguments, self.dirty, lanes=lanes, work=work, like=())

    def forget(self) -> None:
        self.tags.fill(PADDING)
        self._heat.fill(0)
