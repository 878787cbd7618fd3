"""Deal rows out to *teams*: groups of lanes that each work one row at a time, in a hash table of their own."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.arrays import bits_for, take
from wg_kernels.by_table import GOLDEN
from wg_kernels.language import Array, helper, leading_zeros
from wg_kernels.targets import Target

ROW_CLASSES = {"cpu": ((1024, 1),), "gpu": ((4, 1), (32, 8), (256, 32), (2048, 32))}
"""Pairs ``(size, lanes)``, rising: a row of up to that size gets that many lanes. Longer ones get 32."""
MOST_LANES = {"cpu": 16, "gpu": 1 << 18}
"""Enough to keep the target busy. Each further team would only bring a table to keep in cache."""
RUNS_PER_TEAM = 16


class Crew(NamedTuple):
    """Rows of like length. Team ``t`` takes a ``run`` of them from ``t * run``, and again every ``teams`` runs."""

    rows: Array
    total: int
    run: int
    teams: int
    room: int
    """Each team's table has ``2**room`` slots."""


def crews(
    target: Target, rows: Array, sizes: Array, most_slots: int, spare: int = 1
) -> Iterator[tuple[Crew, dict[str, int]]]:
    """Crews for rows of these sizes, with ``2**spare`` slots for each arc, and the options to launch each with."""
    xp, least = target.xp, 0
    longest = int(sizes.max()) if len(sizes) else 0
    for most, lanes in (*ROW_CLASSES[target.name], (longest, 32 if target.name == "gpu" else 1)):
        if least < longest and len(chosen := xp.flatnonzero((sizes > least) & (sizes <= most))):
            room = bits_for(max(min(most, longest), lanes)) + spare
            teams = max(1, min(len(chosen), MOST_LANES[target.name] // lanes, most_slots >> room))
            run = max(1, len(chosen) // (teams * RUNS_PER_TEAM))
            # A hashed arc costs several of the plain ones that `work` is measured in.
            work = 4 * len(chosen) * max(least, 8)
            yield Crew(take(target, rows, chosen), len(chosen), run, teams, room), {"lanes": lanes, "work": work}
        least = most


@helper
def table_bits(size: int, spare: int, room: int) -> int:
    """A short row uses only the start of its table: ``2**spare`` slots for each arc, or a few more."""
    return min(64 - leading_zeros(size) + spare, room)


@helper
def home_slot(key: Any, bits: int) -> Any:
    return np.int64((np.uint64(key) * GOLDEN) >> np.uint64(64 - bits))
