"""Find triangles by intersecting rows. Each edge is one arc, and the arcs form no cycle, so each is found once."""

from typing import Any, NamedTuple

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.graphs.teams import crews, home_slot, table_bits
from wg_kernels.language import (
    Array,
    In,
    Out,
    atomic_add,
    atomic_claim,
    fetch_add,
    fresh,
    items,
    lane,
    lane_bits,
    sync_lanes,
)
from wg_kernels.targets import Target

SLOT_BYTES = 16
PLACE = np.int64(2**31 - 1)
"""A table's entry is a vertex, then 31 bits for its place in the row."""
SPARE_BITS = 3
"""Most lookups miss, and a sparse table lets them stop at once."""


class Arcs(NamedTuple):
    """A tile's arcs, from the graph's arc ``base`` on."""

    base: int
    indices: Array
    values: Array


@kernel
def _intersect(
    chosen: In[np.int32],
    count: int,
    run: int,
    teams: int,
    room: int,
    offsets: In[np.int64],
    base: int,
    indices: In[np.int32],
    values: In[np.integer[Any]],
    far_base: int,
    far_indices: In[np.int32],
    far_values: In[np.integer[Any]],
    far_count: int,
    table: Out[np.int64],
    credits: Out[np.int64],
    sums: Out[np.int64],
) -> None:
    for team in items():
        region = team << room
        for first in range(team * run, count, teams * run):
            for i in range(first, min(first + run, count)):
                vertex = np.int64(chosen[i])
                start = offsets[vertex] - base
                size = offsets[vertex + 1] - offsets[vertex]
                bits = table_bits(size, SPARE_BITS, room)
                mask = (1 << bits) - 1
                for place in range(lane(), size, 1 << lane_bits()):
                    entry = (np.int64(indices[start + place]) << 31) | place
                    slot = home_slot(entry >> 31, bits)
                    while atomic_claim(table, region + slot, entry) != entry:  # type: ignore[arg-type]
                        slot = (slot + 1) & mask
                sync_lanes()

                own = np.int64(0)
                for place in range(size):
                    middle = np.int64(indices[start + place])
                    low = max(offsets[middle] - far_base, 0)
                    high = min(offsets[middle + 1] - far_base, far_count)
                    near_value = np.int64(values[start + place])
                    credit = np.int64(0)
                    for element in range(low + lane(), high, 1 << lane_bits()):
                        third = np.int64(far_indices[np.uint64(element)])
                        slot = home_slot(third, bits)
                        entry = table[np.uint64(region + slot)]
                        while entry != -1 and entry >> 31 != third:
                            slot = (slot + 1) & mask
                            entry = table[np.uint64(region + slot)]
                        if entry != -1:
                            own += np.int64(far_values[np.uint64(element)])
                            credit += np.int64(values[np.uint64(start + (entry & PLACE))])
                            atomic_add(credits, region + (entry & PLACE), near_value)
                    if credit != 0:
                        atomic_add(credits, region + place, credit)
                if own != 0:
                    fetch_add(sums, vertex, own)
                sync_lanes()

                for place in range(lane(), size, 1 << lane_bits()):
                    credit = fresh(credits, region + place)
                    if credit != 0:
                        fetch_add(sums, indices[start + place], credit)
                        credits[region + place] = 0
                for slot in range(lane(), mask + 1, 1 << lane_bits()):
                    table[region + slot] = -1
                sync_lanes()


def add_triangles(
    target: Target, offsets: Array, rows: Array, near: Arcs, far: Arcs, most_slots: int, sums: Array
) -> None:
    """Find the triangles with two arcs from one of ``rows``, which are whole in ``near``, and the third in ``far``.

    Each corner's sum gains the value of the edge that faces it. ``offsets`` has every vertex's row.
    """
    xp, sizes = target.xp, offsets[1:][rows] - offsets[rows]
    for crew, options in crews(target, rows, sizes * (sizes > 1), most_slots, SPARE_BITS):
        table, credits = (xp.full(crew.teams << crew.room, value, np.int64) for value in (-1, 0))
        options["work"] *= 16
        _intersect(target, crew.teams, *crew, offsets, *near, *far, len(far.indices), table, credits, sums, **options)
        del table, credits
