"""Cut segments of any length into pieces of like size, so that no lane waits long for another."""

from typing import NamedTuple

import numpy as np

from wg_kernels.arrays import map_together
from wg_kernels.language import Array
from wg_kernels.targets import Target, get_target
from wg_kernels.targets.base import to_numpy

LANE_CLASSES = {"cpu": ((1, 1),), "gpu": ((1, 1), (3, 2), (9, 8), (33, 16), (65, 32))}
"""Pairs ``(size, lanes)``, rising: a piece of at least that size gets that many lanes."""
FEW_SEGMENTS = 1 << 15
"""So few are planned sooner on the host than by the dozens of launches that it takes."""
LONGEST_PIECE = 2048
MOST_HUB_PIECES = 1 << 17
"""Pieces grow rather than pass this count, so a plan's size follows the segments, not the elements."""
SHORT_PIECE = 256
"""A GPU takes long rows of arcs in pieces of this size, in the order of their columns. Pieces that run together then
read the same few vertices, which stay in the nearest cache."""


class Batch(NamedTuple):
    """Pieces that get the same number of lanes."""

    lanes: int
    work: int
    starts: Array
    sizes: Array
    segments: Array


class Plan(NamedTuple):
    whole: tuple[Batch, ...]
    """The segments that are one piece each."""
    hubs: Batch | None
    """The pieces of the longer segments."""
    gather: "Plan | None"
    """A plan whose elements are those pieces, for combining their results."""
    slots: Array = None
    """Each of those pieces' place among these elements, if they are run in another order."""

    @property
    def batches(self) -> tuple[Batch, ...]:
        return self.whole if self.hubs is None else (self.hubs, *self.whole)


def most_hub_pieces(segments: int, elements: int, of_arcs: bool = False) -> int:
    is_short = of_arcs and segments + 1 >= FEW_SEGMENTS
    return 2 * (elements // SHORT_PIECE if is_short else min(elements // LONGEST_PIECE, MOST_HUB_PIECES))


def plan_bytes(segments: int, elements: int, of_arcs: bool = False) -> int:
    """The most that a plan's arrays can take."""
    return 16 * segments + 24 * most_hub_pieces(segments, elements, of_arcs)


def plan_pieces(
    target: Target, offsets: Array, tuned_for: str = "", names: Array | None = None, columns: Array | None = None
) -> Plan:
    """Plan the segments ``offsets[i]:offsets[i + 1]``, called ``names[i]`` or else ``i``. Arcs have ``columns``.

    Any target can run the plan; it is fastest on the one named ``tuned_for``, by default this one.
    """
    if target.name != "cpu" and len(offsets) < FEW_SEGMENTS:
        named_here = None if names is None else to_numpy(names)
        plan = plan_pieces(get_target("cpu"), to_numpy(offsets), tuned_for or target.name, named_here)
        return map_together(target.asarrays, plan)
    xp, classes = target.xp, LANE_CLASSES[tuned_for or target.name]
    sizes, total = xp.diff(offsets), int(offsets[-1])
    if classes is not LANE_CLASSES["gpu"] or len(offsets) < FEW_SEGMENTS:
        columns = None
    longest = max(LONGEST_PIECE, -(-total // MOST_HUB_PIECES)) if columns is None else SHORT_PIECE

    def named(chosen: Array) -> Array:
        return chosen.astype(np.int32) if names is None else names[chosen]

    whole = []
    limits = [size for size, _ in classes[1:]] + [longest + 1]
    for (least, lanes), limit in zip(classes, limits, strict=True):
        chosen = xp.flatnonzero((sizes >= least) & (sizes < min(limit, longest + 1)))
        if len(chosen):
            lengths = sizes[chosen].astype(np.int32)
            whole.append(Batch(lanes, int(lengths.sum()), offsets[chosen], lengths, named(chosen)))
    # Long pieces first, so that short ones fill the end of the run.
    whole.reverse()

    hubs = xp.flatnonzero(sizes > longest)
    if not len(hubs):
        return Plan(tuple(whole), None, None)
    firsts = offsets_of(target, -(-sizes[hubs] // longest))
    piece = xp.arange(int(firsts[-1]))
    hub = xp.searchsorted(firsts, piece, side="right") - 1
    starts = offsets[hubs][hub] + (piece - firsts[hub]) * longest
    lengths = xp.minimum(offsets[hubs + 1][hub] - starts, longest).astype(np.int32)
    pieces, slots = [starts, lengths, named(hubs)[hub]], None
    if columns is not None:
        slots = columns[starts + (lengths >> 1)].argsort(kind="stable").astype(np.int32)
        pieces = [array[slots] for array in pieces]
    gather = plan_pieces(target, firsts, tuned_for, named(hubs))
    return Plan(tuple(whole), Batch(classes[-1][1], int(lengths.sum()), *pieces), gather, slots)


def offsets_of(target: Target, sizes: Array) -> Array:
    """Where each of these segments starts when they are laid end to end, and where the last ends."""
    offsets = target.xp.zeros(len(sizes) + 1, np.int64)
    offsets[1:] = sizes.cumsum(dtype=np.int64)
    return offsets
