"""For each vertex: add up its arcs' weights by its neighbours' keys, and pick the key that scores best."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wg_dask.graph.expressions import Expr, Property, as_expr, position
from wg_dask.graph.partition import DST, OFFSETS, PLAN, ROWS, SRC, row_count
from wg_dask.graph.rows import whole_rows
from wg_dask.graph.scan import Adjacency, Scan, prepare
from wg_dask.graph.scope import Inputs, Scope
from wg_dask.graph.state import GraphState
from wg_dask.graph.workers import each_tile, merged, most_read, on_each_worker
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_kernels.graphs import tally
from wg_kernels.pieces import LONGEST_PIECE
from wg_kernels.targets import Target

BEST, MARGIN = "best", "margin"
MOST_SLOTS = 1 << 25
HUB_BYTES = 40
"""What each arc of a hub can need at the end of its keyed reduction."""


@dataclass(frozen=True)
class Vote:
    scan: Scan
    weight: Expr
    score: Expr
    key: Property
    active: Property | None
    capped: bool

    def ballot(self, tile: Inputs) -> tally.Ballot:
        def make(arc: Scope) -> tally.Ballot:
            score = self.scan.compiled(tile, lambda s: s.term(self.score), far=tally.CANDIDATE, state=tally.TALLY)
            return tally.Ballot.of(arc.term(self.weight), arc.terms(self.scan.guards), score, self.capped)

        return self.scan.compiled(tile, make)


def _infer(*inputs: TableSpec, vote: Vote, vertices: int) -> TableSpec:
    return TableSpec(Range.of(vertices), {BEST: Field.of(np.int32), MARGIN: Field.of(np.float64)})


def _tiling(call: Call) -> Tiling:
    scan = call.attrs["vote"].scan
    arcs, rows = (max(map(size, call.inputs[:: scan.width])) for size in (lambda part: part.rows.hi, row_count))
    slots = max(min(MOST_SLOTS, call.budget // 4 // tally.SLOT_BYTES, 8 * arcs), min(2 * LONGEST_PIECE, 4 * arcs), 64)
    workspace = call.output.max_nbytes + 32 * rows + 2 * slots * tally.SLOT_BYTES + HUB_BYTES * arcs
    return Tiling(most_read(call, scan, call.inputs) + 8 * rows, workspace, tile=slots)


@operator(_infer, _tiling)
def pick_keys(target: Target, *inputs: Table, vote: Vote, vertices: int, tile: int) -> Table:
    best, margins = target.xp.full(vertices, -1, np.int32), target.xp.zeros(vertices, np.float64)
    for each in each_tile(target, vote.scan, inputs):
        rows, offsets, plan = (each.part.extras[name].get(target) for name in (ROWS, OFFSETS, PLAN))
        keys, active = (p and each.tables[SRC, p.table].array(target, p.column) for p in (vote.key, vote.active))
        arcs = tally.Tile(rows, offsets, each.part.array(target, DST), plan.hubs)
        tally.pick_keys(target, arcs, keys, active, vote.ballot(each), each, tile, best, margins)
    return Table.of(**{BEST: best, MARGIN: margins})


def best_neighbor_key(
    g: GraphState,
    key: str,
    weight: Any,
    score: Callable[[Expr], Any] = lambda tally: tally,
    active: str | None = None,
    capped: bool = False,
) -> GraphState:
    """Lazily add the properties ``best`` and ``margin``: the key that scores highest, and by how much over its own.

    The int32 property ``key`` holds positions. A vertex's candidates are its own key, and those at the far ends
    of its out-arcs. ``score`` is given the sum of the whole-number ``weight`` over the arcs to a candidate; in it,
    ``dst`` is the vertex that the candidate names. Ties go to the least. A vertex that has no arcs, or for which
    the boolean property ``active`` is false, gets -1 and 0. One whose arcs are all masked gets 0, and either -1 or
    its own key. With ``capped``, the caller vouches that no weight is negative and no score exceeds its tally.
    """
    weight, scored = g.resolve(as_expr(weight)), g.resolve(as_expr(score(Expr("state", 0))))
    named = [g.properties[name] for name in (key, active) if name]
    read = [weight, scored, position(DST), *(Expr(SRC, prop) for prop in named)]
    scan, inputs = prepare(g, Adjacency(whole_rows(g)), read, g.guards)
    vote = Vote(scan, weight, scored, named[0], named[1] if active else None, capped)
    picks = on_each_worker(pick_keys, inputs, vote=vote, vertices=g.num_vertices)
    return g.with_table(merged(picks, dict.fromkeys([BEST, MARGIN], "maximum")))
