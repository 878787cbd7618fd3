"""For each row: add up its arcs' weights by the keys of their far ends, and pick the key that scores best."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.arrays import differs, run_offsets, take
from wg_kernels.by_table import reduce_in_table
from wg_kernels.codegen import Code, Writer
from wg_kernels.compiler.kernel import kernel
from wg_kernels.fold import fold_of_states, hole
from wg_kernels.graphs.direct_tally import Tables, beats, tally_directly
from wg_kernels.graphs.teams import crews, home_slot, table_bits
from wg_kernels.language import (
    Array,
    In,
    Out,
    atomic_add,
    atomic_claim,
    broadcast,
    fresh,
    helper,
    items,
    lane,
    lane_bits,
    stream,
    sync_lanes,
)
from wg_kernels.pieces import Batch, Plan, plan_pieces
from wg_kernels.reducers import componentwise, lexicographic, without_identity
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, SEGMENT, Term, apply, cast, load, scalar, variable, where

LONGEST_ROW = 1 << 15
"""One team would hold up all the others with a longer row, so those go through a keyed reduction."""
SLOT_BYTES = 20

CANDIDATE = cast(variable("candidate", np.int64), np.int32)
TALLY = variable("tally", np.int64)
_ADDING = componentwise(["add"], [np.dtype(np.int64)])
_BEST = without_identity(lexicographic("maximum"), [np.dtype(np.float64), np.dtype(np.int64)])

weigh = judge = hole


class Ballot(NamedTuple):
    """The code that weighs an arc and scores a key."""

    code: Code
    judging: Code
    weight: Term
    guards: Sequence[Term]
    capped: bool
    """Whether no weight is negative and no score exceeds its tally, so that a clear majority needs no count."""

    @classmethod
    def of(cls, weight: Term, guards: Sequence[Term], score: Term, capped: bool) -> "Ballot":
        """``score`` is a formula of ``SEGMENT``, ``CANDIDATE`` and ``TALLY``. NaN is the worst."""
        both, judging = Writer(), Writer()
        score, worst = cast(score, np.float64), scalar(-np.inf, np.float64)
        ranked = where(apply("greater", score, worst), score, worst)
        for writer in (both, judging):
            writer.hole("judge")
            writer.line(f"score = {writer.value(ranked)}")
        both.hole("weigh")
        both.guard(guards)
        both.line(f"weight = {both.value(cast(weight, np.int64))}")
        both.line("counts = True")
        return cls(both.code(), judging.code(), weight, guards, capped)


@helper
def slot_of(table: Array, region: int, bits: int, key: Any) -> int:
    """The slot that has the key or, if none has, the empty one where it would go. A slot is a key and a tally."""
    slot = home_slot(key, bits)
    held = fresh(table, 2 * (region + slot))
    while held != key and held != -1:
        slot = (slot + 1) & ((1 << bits) - 1)
        held = fresh(table, 2 * (region + slot))
    return 2 * (region + slot)


@kernel
def _tally_rows(
    chosen: In[np.int32],
    count: int,
    run: int,
    teams: int,
    room: int,
    rows: In[np.int32],
    offsets: In[np.int64],
    indices: In[np.int32],
    keys: In[np.int32],
    table: Out[np.int64],
    used: Out[np.int32],
    best: Out[np.int32],
    margins: Out[np.float64],
    *operands: Any,
) -> None:
    for team in items():
        region = team << room
        for first in range(team * run, count, teams * run):
            for i in range(first, min(first + run, count)):
                segment = np.int64(chosen[i])
                bits = table_bits(offsets[segment + 1] - offsets[segment], 2, room)
                # Each lane lists the slots that it found empty, so that only those are read and cleared.
                listed = region + lane()
                shift = region - offsets[segment]
                # A loop with no branch, whose cache misses overlap.
                for element in range(offsets[segment] + lane(), offsets[segment + 1], 1 << lane_bits()):
                    used[np.uint64(element + shift)] = keys[np.uint64(stream(indices, element))]
                for element in range(offsets[segment] + lane(), offsets[segment + 1], 1 << lane_bits()):
                    weight = 0
                    counts = False
                    weigh(segment, element)
                    if counts:
                        key = np.int64(used[np.uint64(element + shift)])
                        slot = home_slot(key, bits)
                        held = table[np.uint64(2 * (region + slot))]
                        while held != key:
                            if held == -1:
                                held = atomic_claim(table, 2 * (region + slot), key)  # type: ignore[arg-type]
                                if held == key:
                                    used[np.uint64(listed)] = 2 * (region + slot)
                                    listed += 1 << lane_bits()
                            else:
                                slot = (slot + 1) & ((1 << bits) - 1)
                                held = table[np.uint64(2 * (region + slot))]
                        atomic_add(table, 2 * (region + slot) + 1, weight)
                sync_lanes()

                candidate = np.int64(keys[rows[segment]])
                # A tally is held less one, so that an empty slot is all -1.
                tally = fresh(table, slot_of(table, region, bits, candidate) + 1) + 1
                score = 0.0
                judge(segment, candidate, tally)
                own_score = score
                top_score = score
                top = candidate
                for j in range(region + lane(), listed, 1 << lane_bits()):
                    at = np.int64(used[np.uint64(j)])
                    candidate = fresh(table, at)
                    tally = fresh(table, at + 1) + 1
                    judge(segment, candidate, tally)
                    if beats(score, candidate, top_score, top):
                        top_score = score
                        top = candidate
                for level in range(lane_bits()):
                    score = broadcast(top_score, lane() ^ (1 << level))
                    candidate = broadcast(top, lane() ^ (1 << level))
                    if beats(score, candidate, top_score, top):
                        top_score = score
                        top = candidate
                if lane() == 0:
                    best[rows[segment]] = top
                    margins[rows[segment]] = top_score - own_score if top_score > own_score else 0.0
                sync_lanes()
                for j in range(region + lane(), listed, 1 << lane_bits()):
                    at = np.int64(used[np.uint64(j)])
                    table[np.uint64(at)] = -1
                    table[np.uint64(at + 1)] = -1
                sync_lanes()


@kernel
def _score_pairs(
    pairs: In[np.int64], tallies: In[np.int64], bound: int, scores: Out[np.float64], *operands: Any
) -> None:
    for i in items():
        segment = pairs[i] // bound
        score = 0.0
        candidate = pairs[i] - segment * bound
        tally = tallies[i]
        judge(segment, candidate, tally)
        scores[i] = score


class Tile(NamedTuple):
    """Whole rows, in compressed form."""

    rows: Array
    offsets: Array
    indices: Array
    hubs: Batch | None


def pick_keys(
    target: Target,
    tile: Tile,
    keys: Array,
    active: Array | None,
    ballot: Ballot,
    inputs: Any,
    most_slots: int,
    best: Array,
    margins: Array,
) -> None:
    """Set each active vertex's ``best`` key, and by what margin that beats its own. Keys are vertices too."""
    xp = target.xp
    chosen = xp.arange(len(tile.rows)) if active is None else xp.flatnonzero(take(target, active, tile.rows))
    chosen = chosen.astype(np.int32)
    sizes = take(target, tile.offsets[1:], chosen) - take(target, tile.offsets, chosen)
    if tile.hubs is not None and (long := sizes > max(min(LONGEST_ROW, most_slots // 4), tile.hubs.sizes.max())).any():
        _pick_for_hubs(target, tile, chosen[long], keys, ballot, inputs, most_slots, best, margins)
        sizes[long] = 0
    if (tables := Tables.of(target, len(keys), sizes, most_slots * SLOT_BYTES)) is not None:
        launch, chosen = ballot.code.launcher(tally_directly, inputs), chosen[sizes > 0]
        options = {"replicas": tables.threads, "work": 4 * int(sizes.sum())}
        launch(target, len(chosen), chosen, *tile[:3], keys, ballot.capped, *tables[1:], best, margins, **options)
        return
    launch = ballot.code.launcher(_tally_rows, inputs)
    for crew, options in crews(target, chosen, sizes, most_slots):
        table, used = xp.full(2 * crew.teams << crew.room, -1, np.int64), xp.empty(crew.teams << crew.room, np.int32)
        launch(target, crew.teams, *crew, *tile[:3], keys, table, used, best, margins, **options)
        del table, used


def _pick_for_hubs(
    target: Target,
    tile: Tile,
    hubs: Array,
    keys: Array,
    ballot: Ballot,
    inputs: Any,
    most_slots: int,
    best: Array,
    margins: Array,
) -> None:
    assert tile.hubs is not None
    xp, bound = target.xp, len(keys)
    wanted = hubs[xp.minimum(hubs.searchsorted(tile.hubs.segments), len(hubs) - 1)] == tile.hubs.segments
    starts, sizes, segments = (array[wanted] for array in tile.hubs[2:])
    plan = Plan((), Batch(tile.hubs.lanes, int(sizes.sum()), starts, sizes, segments), None)
    pair = apply("add", apply("multiply", SEGMENT, scalar(bound, np.int64)), load(keys, load(tile.indices, ELEMENT)))
    pairs, (tallies,) = reduce_in_table(
        target, plan, pair, len(tile.rows) * bound, [ballot.weight], _ADDING, ballot.guards, most_slots // 4, inputs
    )
    if not len(pairs):
        return

    def scored(pairs: Array, tallies: Array) -> list[Array]:
        """States for ``_BEST``."""
        scores = xp.empty(len(pairs), np.float64)
        ballot.judging.launcher(_score_pairs, inputs)(target, len(pairs), pairs, tallies, bound, scores)
        return [scores, -(pairs % bound), xp.ones(len(pairs), np.bool_)]

    offsets = run_offsets(target, differs(target, pairs // bound))
    segments = pairs[offsets[:-1]] // bound
    vertices = tile.rows[segments]
    own = segments * bound + keys[vertices]
    at = xp.minimum(pairs.searchsorted(own), len(pairs) - 1)
    top = scored(own, tallies[at] * (pairs[at] == own))
    own_scores = top[0].copy()
    fold_of_states(_BEST)(target, plan_pieces(target, offsets), top, scored(pairs, tallies))
    best[vertices], margins[vertices] = -top[1], xp.where(top[0] > own_scores, top[0] - own_scores, 0)
