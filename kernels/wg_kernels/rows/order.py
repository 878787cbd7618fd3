"""Put a batch of rows roughly in the order of their addresses, by kernels alone.

The link to the host delivers rows up to three times as fast that way, since each new region costs a translation.
Thousands of rows are in flight at once, so a finer order would gain nothing.
"""

from typing import Any

import numpy as np

from wg_kernels.arrays import clear
from wg_kernels.compiler.kernel import kernel
from wg_kernels.compiler.recording import Fixed, scratch_for
from wg_kernels.language import Array, In, Int, Out, fetch_add, helper, items, lane, lane_bits
from wg_kernels.prefix import LANES, lanes_before
from wg_kernels.rows.move import ELSEWHERE, PADDING, unused
from wg_kernels.targets import Target

BUCKETS = 2048
SPACING = 8
"""Counters that share a sector of the cache would queue for it."""


@helper
def _bucket(ids: Array, i: int, rows: int, shift: int, lines: Array, listed: int) -> Int:
    """Rows that need not cross are spread over the buckets in use, so that the link is never left idle."""
    row = np.int64(ids[i])
    is_near = row < 0 or row >= rows or ((listed & 2) != 0 and lines[i] >= 0)
    return np.int64(np.uint32(i >> 3) % np.uint32((rows >> shift) + 1)) if is_near else row >> shift


@kernel
def _count(
    ids: In[np.integer[Any]],
    rows: int,
    shift: int,
    lines: In[np.int64],
    listed: int,
    counts: Out[np.int32],
    ranks: Out[np.int32],
) -> None:
    for i in items():
        ranks[i] = fetch_add(counts, SPACING * _bucket(ids, i, rows, shift, lines, listed), 1)


@kernel
def _add_up(counts: Out[np.int32]) -> None:
    for _ in items():
        share = BUCKETS >> lane_bits()
        own = np.int64(0)
        for bucket in range(lane() * share, (lane() + 1) * share):
            own += np.int64(counts[SPACING * bucket])
        before = lanes_before(own, lane(), lane_bits())
        for bucket in range(lane() * share, (lane() + 1) * share):
            size = np.int64(counts[SPACING * bucket])
            counts[SPACING * bucket] = before
            before += size


@kernel
def _arrange(
    ids: In[np.integer[Any]],
    rows: int,
    shift: int,
    lines: In[np.int64],
    listed: int,
    partners: In[np.int64],
    starts: In[np.int32],
    ranks: In[np.int32],
    ordered: Out[np.int64],
    ordered_partners: Out[np.int64],
) -> None:
    for i in items():
        row = np.int64(ids[i])
        at = np.int64(starts[SPACING * _bucket(ids, i, rows, shift, lines, listed)]) + np.int64(ranks[i])
        # A bad id stays bad, and must not pass for a line.
        ordered[at] = rows if row < PADDING else row
        if (listed & 2) != 0 and lines[i] >= 0:
            ordered[at] = ELSEWHERE - lines[i]
        ordered_partners[at] = partners[i] if (listed & 1) != 0 else i


def in_order(target: Target, ids: Array, rows: int, partners: Array = None, lines: Array = None) -> tuple[Array, Array]:
    """The ids, and their ``partners`` or else their indices. An id with a line in a cache becomes that, for `move`."""
    count, nothing, shift = len(ids), unused(target, np.int64), (rows // BUCKETS).bit_length()
    counts, ranks = target.xp.empty(SPACING * BUCKETS, np.int32), scratch_for(target, count, np.int32)
    found = scratch_for(target, count, np.int64), scratch_for(target, count, np.int64)
    listed = (partners is not None) + 2 * (lines is not None)
    sorting = ids, rows, shift, nothing if lines is None else lines, listed
    clear(target, counts, len(counts))
    _count(target, count, *sorting, counts, ranks, like=ids.dtype)
    _add_up(target, Fixed(1), counts, lanes=LANES, like=())
    _arrange(target, count, *sorting, nothing if partners is None else partners, counts, ranks, *found, like=ids.dtype)
    return found
