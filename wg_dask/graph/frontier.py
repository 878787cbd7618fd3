"""Spread values from a frontier of vertices along their arcs, until none changes."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.graph.adjacency import attributes_read, tiles
from wg_dask.graph.expressions import Expr, as_expr
from wg_dask.graph.partition import DST, OFFSETS, PLAN, ROWS, SRC
from wg_dask.graph.rows import recut, reversed_graph, row_offsets, tile_starts
from wg_dask.graph.scan import Adjacency, Scan, by_partition, prepare
from wg_dask.graph.scope import Inputs, Scope
from wg_dask.graph.state import GraphState
from wg_dask.graph.workers import by_worker, each_tile, most_read
from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.operator import Call, Tiling, operator, scratch, tile_rows
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import TensorSpec
from wg_dask.ops.types import storage_dtype
from wg_dask.runtime.block import Block
from wg_dask.runtime.node import Node
from wg_dask.runtime.progress import progress
from wg_dask.runtime.schedule import fetch
from wg_dask.runtime.store import store
from wg_kernels.codegen import Code
from wg_kernels.graphs.frontier import PULL_SHARE, Rule, Step, Walk, recode
from wg_kernels.graphs.offers import GOAL, NO_OFFER, ORIGIN, held_as, offer_code
from wg_kernels.language import Array
from wg_kernels.targets import Target

UNREACHED = NO_OFFER
WAITING, PROGRESS = "waiting", "progress"
"""A walk's table has the values, which vertices wait, and an extra: its bound, and whether it has ended."""
WALK_BYTES = 48
"""What a walk allocates for each vertex."""
PATIENCE = 32
"""After this many steps, and more on a large graph, one tile of all the arcs repays its copying."""


@dataclass(frozen=True)
class Offers:
    rule: Rule
    offer: Expr
    dtype: np.dtype[Any]

    def code(self, scan: Scan, inputs: Inputs) -> Code:
        held = held_as(self.dtype)

        def make(scope: Scope) -> Code:
            return offer_code(held, scope.term(self.offer), scope.terms(scan.guards), self.rule == "peel")

        return scan.compiled(inputs, make, near=ORIGIN, far=GOAL, state=held)


def _walk_table(values: Column, waiting: Array, bound: int, ended: bool) -> Table:
    return Table({VALUE: values, WAITING: Column.of(waiting)}, {PROGRESS: Block(np.array([bound, ended]))})


def _progress(walk: Table) -> list[int]:
    return walk.extras[PROGRESS].peek().tolist()


def _infer_walk(table: TableSpec, **attrs: Any) -> TableSpec:
    fields = {VALUE: Field.of(np.int64), WAITING: Field.of(np.int32)}
    return TableSpec(table.rows, fields, {PROGRESS: TensorSpec((2,), np.dtype(np.int64))})


@operator(_infer_walk, lambda call: Tiling(8 * call.rows, 21 * call.rows))
def begin_walk(target: Target, table: Table, column: str, bound: int) -> Table:
    given = table.array(target, column)
    values = Column.of(recode(given)) if given.dtype.kind == "f" else Column(pa.int64(), table[column].values)
    return _walk_table(values, (values.values.get(target) < bound).astype(np.int32), bound, False)


def _infer_values(walk: TableSpec, name: str, dtype: np.dtype[Any]) -> TableSpec:
    return TableSpec(walk.rows, {name: Field.of(dtype)})


@operator(_infer_values, scratch(outputs=2))
def end_walk(target: Target, walk: Table, name: str, dtype: np.dtype[Any]) -> Table:
    return Table({name: Column.of(recode(walk.array(target, VALUE)).view(dtype)) if dtype.kind == "f" else walk[VALUE]})


def _advance_tiling(call: Call) -> Tiling:
    return Tiling(8 * call.rows + most_read(call, call.attrs["scan"], call.inputs[2:]), WALK_BYTES * call.rows)


@operator(lambda walk, *inputs, **attrs: walk, _advance_tiling)
def advance_walk(
    target: Target,
    state: Table,
    offsets: Table,
    *inputs: Table,
    offers: Offers,
    scan: Scan,
    spans: Sequence[tuple[int, int]],
    arcs: int,
    pulling: bool,
    steps: int,
) -> Table:
    """Take up to so many steps over some tiles, which have these ``spans`` of all the ``arcs``.

    The inputs of those tiles come first, and then any of reversed tiles for ``pulling``. A task that is
    given more than one step has every tile, and so may run ahead.
    """
    pushed, pulled = by_partition(inputs, scan.width)[: len(spans)], inputs[len(spans) * scan.width :]
    with store.holding():
        values, waiting = (state.array(target, name).copy() for name in (VALUE, WAITING))
    walk = Walk(target, offers.rule, offsets.array(target, OFFSETS), values, waiting, _progress(state)[0])
    whole = list(spans) == [(0, arcs)]

    def push(step: Step) -> None:
        cuts = [0, step.arcs] if whole else walk.cut(step, [mark for span in spans for mark in span])
        shares = zip(pushed, spans, cuts[::2], cuts[1::2], strict=True)
        busy = [(tables, span[0], low, high) for tables, span, low, high in shares if low < high]
        for tables, base, low, high in busy:
            for tile in each_tile(target, scan, tables):
                arguments = offers.code(scan, tile), tile, tile.part.array(target, DST), base
                walk.push(*arguments, step, low, high)
                if steps > 1 and len(busy) == 1:
                    walk.crawl(*arguments)

    def pull() -> None:
        reached = walk.start_pulling()
        for tile in each_tile(target, scan, pulled):
            rows, plan = (tile.part.extras[name].get(target) for name in (ROWS, PLAN))
            walk.pull(offers.code(scan, tile), tile, tile.part.array(target, DST), rows, plan, reached)

    step = None
    for _ in range(steps):
        if (step := walk.next_step(in_order=not whole)) is None:
            break
        if pulling and step.arcs * PULL_SHARE > arcs + len(values):
            pull()
        else:
            push(step)
    return _walk_table(Column.of(values), waiting, walk.bound, step is None)


@operator(lambda before, *walks, rule: before, lambda call: Tiling(24 * call.rows, 24 * call.rows))
def merge_walks(target: Target, before: Table, first: Table, *rest: Table, rule: Rule) -> Table:
    """What one step did, from what it did on each worker."""
    xp, (bound, ended), old = target.xp, _progress(first), before.array(target, VALUE)
    with store.holding():
        values, waiting = (first.array(target, name).copy() for name in (VALUE, WAITING))
    for walk in rest:
        with store.holding():
            if rule == "peel":
                values += walk.array(target, VALUE) - old
            else:
                xp.minimum(values, walk.array(target, VALUE), out=values)
                waiting |= walk.array(target, WAITING)
    if rule == "peel":
        waiting[:] = (old > bound) & (values <= bound)
        values[waiting != 0] = bound
    return _walk_table(Column.of(values), waiting, bound, bool(ended))


def _stepper(
    g: GraphState, parts: Sequence[Node], opposite: Sequence[Node], side: str, offers: Offers
) -> Callable[[Node, int], tuple[Node, int]]:
    """A function that lazily takes a walk up to so many steps further, and says how many that can be."""
    scan, pushed = prepare(g, Adjacency(parts, side), [offers.offer], g.guards)
    pulled = prepare(g, Adjacency(opposite, side), [offers.offer], g.guards)[1] if opposite else []
    spans, forward, backward = [*pairwise(tile_starts(parts))], by_worker(parts), by_worker(opposite or parts)
    attrs = {"offers": offers, "scan": scan, "arcs": g.num_arcs, "pulling": bool(opposite)}

    def advance(walk: Node, steps: int) -> tuple[Node, int]:
        homes, walks = forward | backward, []
        steps = steps if len(homes) == 1 else 1
        for home in homes:
            own = forward.get(home, [])
            inputs = [pushed[i] for i in own] + [pulled[i] for i in backward.get(home, []) if opposite]
            nodes = walk, row_offsets(g), *(node for each in inputs for node in each)
            walks.append(advance_walk(*nodes, spans=[spans[i] for i in own], steps=steps, **attrs))
            walks[-1].home = home
        return walks[0] if len(walks) == 1 else merge_walks(walk, *walks, rule=offers.rule), steps

    return advance


def _first_bound(rule: Rule, horizon: float | None, dtype: np.dtype[Any]) -> int:
    if rule == "peel":
        return -int(UNREACHED)
    if dtype.kind == "f":
        return int(recode(np.array([np.inf if horizon is None else horizon], dtype))[0])
    return int(UNREACHED if horizon is None else horizon)


def spread(
    g: GraphState,
    name: str,
    offer: Callable[[Expr], Any],
    rule: Rule = "least",
    side: str = SRC,
    horizon: float | None = None,
) -> GraphState:
    """Change the int64 or float64 property ``name`` by offers along the arcs, now, until it settles.

    ``offer`` is given the value of the arc's end on ``side``, and says what the other end is offered.

    - ``"least"``: each vertex takes the least offer. Those below the ``horizon`` make offers in turn.
    - ``"first"``: the same, where the caller vouches that all offers of one step beat those of the next, and
      that lower positions offer less. Then a large step can pull: each vertex looks for just one offer.
    - ``"peel"``: the vertices of least value go first, and each offer is taken off a value, down to theirs.
    """
    prop = g.properties[name]
    dtype, made = storage_dtype(g.field_of(prop).type), g.resolve(as_expr(offer(Expr("state", 0))))
    read = [made, *g.guards]
    own = g if side == SRC else reversed_graph(g, read)
    assert own is not None
    opposite = None if rule != "first" else g if side == DST else reversed_graph(g, read, build=False)
    offers, bound = Offers(rule, made, dtype), _first_bound(rule, horizon, dtype)
    names = attributes_read(read)
    arc_bytes = 4 + sum(own.edge_fields[name].row_bytes for name in names)
    fits = g.num_arcs * arc_bytes + g.num_vertices * WALK_BYTES <= tile_rows(1)
    left = PATIENCE + (g.num_arcs >> 22) if len(tiles(own)) > 1 and g.num_arcs and fits else sys.maxsize
    advance = _stepper(own, tiles(own), tiles(opposite) if opposite else (), side, offers)
    walk, ended = begin_walk(g.tables[prop.table], column=prop.column, bound=bound), False
    with progress("spreading", unit="rounds") as step:
        while not ended:
            if not left:
                advance, left = _stepper(own, recut(own, [0, g.num_arcs], names), (), side, offers), sys.maxsize
            walk, steps = advance(walk, left)
            ended, left = fetch([walk], _progress)[0][1], left - steps
            step()
    return g.with_table(end_walk(walk, name=name, dtype=dtype))
