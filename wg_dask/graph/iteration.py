"""Repeat a sweep over a graph until it settles, without waiting on every one."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from wg_dask.graph.expressions import Expr
from wg_dask.graph.partition import DST
from wg_dask.graph.state import GraphState
from wg_dask.graph.transpose import adjacency, renumbered
from wg_dask.graph.vertex_maps import computed, read_total
from wg_dask.runtime.config import settings
from wg_dask.runtime.errors import ConvergenceError
from wg_dask.runtime.node import Node, ancestry, same
from wg_dask.runtime.progress import progress
from wg_dask.runtime.schedule import start, start_as_one_task

MOST_UNWATCHED = 8
_KINDS = ("properties", "totals")


def sweeps(g: GraphState, sweep: Callable[[GraphState], GraphState]) -> Iterator[GraphState]:
    """The graph after each further ``sweep``, without end.

    The sweep must be the same formulas each time: what varies has to be in properties and totals.
    """
    for done in itertools.count(1):
        before, g = g, sweep(g)
        # The first sweep may build what it walks; from the second on, all are alike.
        sweep = _Replay(before, g) if done == 2 else sweep
        del before
        yield g


def _planned_anew(g: GraphState, sweep: Callable[[GraphState], GraphState]) -> Iterator[GraphState]:
    while True:
        g = computed(sweep(g))
        yield g


def iterate(
    g: GraphState, sweep: Callable[[GraphState], GraphState], label: str, tol: float, max_iter: int, plain: bool = False
) -> GraphState:
    """Apply ``sweep`` until the total ``change`` that it leaves is under ``tol``; with 0, ``max_iter`` times.

    Reading the change stalls the GPU or the cluster, so sweeps that cannot be the last, to judge by how
    fast it has been falling, go unwatched. If ``plain``, each is watched, and need not suit ``sweeps``.
    """
    due, watched = (1 if tol else MOST_UNWATCHED), (0, math.inf)
    has_one_worker = len(settings().workers) == 1
    states = _planned_anew(g, sweep) if plain else sweeps(g, sweep)
    with progress(label, None if tol else max_iter, "sweeps") as step:
        for done in range(1, max_iter + 1):
            g = next(states)
            is_due, last = done >= min(due, max_iter), g.tables[g.totals["change"].table]
            if done <= 2 or not has_one_worker:
                start([last], "arranging edges" if done == 1 else None)
            elif is_due:
                # With nothing to share out, a task for each sweep would only cost its overhead.
                start_as_one_task(last)
            del last
            if not is_due:
                step()
                continue
            change = read_total(g, "change")
            step(residual=change, tol=tol)
            if change < tol:
                return g
            due, watched = done + (1 if plain else _unwatched(watched, (done, change), tol)), (done, change)
    if tol:
        raise ConvergenceError(
            f"{label} did not converge in max_iter={max_iter} sweeps: the last changed it by {watched[1]:.3g}, "
            f"and tol is {tol:g}. Raise either"
        )
    return g


def iterate_inflows(
    g: GraphState,
    w: Expr,
    sweep: Callable[[GraphState], GraphState],
    name: str,
    tol: float,
    max_iter: int,
    plain: bool = False,
    begin: Callable[[GraphState], GraphState] = same,
) -> GraphState:
    """``iterate``, for a sweep that only assigns, and reduces vertex values and ``w`` by destination.

    It runs in the transpose's own order, so that no sweep moves values about. Only the property ``name`` is kept,
    and the totals that were assigned with it. What ``begin`` assigns, before the first sweep, need not be moved either.
    """
    transpose, bare = adjacency(g, DST, [w, *g.guards], repeated=True), g.keeping([])
    start([*transpose.parts], "arranging edges")
    g = computed(begin(computed(renumbered(g, transpose))))
    g = iterate(g, sweep, name, tol, max_iter, plain)
    found = transpose.by_position(g.tables[g.properties[name].table], [name])
    start([found])
    return bare.with_table(found)


class _Replay:
    """A sweep that has been planned once, applied to later states of the graph without planning it again."""

    def __init__(self, before: GraphState, after: GraphState) -> None:
        def refer(node: Node) -> Node | Any:
            """Its key if the node differs from sweep to sweep. Holding an old one would hold its memory."""
            return node.key if node.key in renewed or (node.pending and node.key not in before.tables) else node

        renewed = {key for key in before.tables if key not in after.tables}
        self._inputs = {
            p.table: (kind, n) for kind in _KINDS for n, p in getattr(before, kind).items() if p.table in renewed
        }
        made = [node for key, node in after.tables.items() if key not in before.tables]
        self._steps = [
            (node.key, node.name, node.spec, node.function, [refer(parent) for parent in node.inputs], node.home)
            for node in ancestry(made)
            if node.pending and node.key not in before.tables
        ]
        self._after = replace(after, tables={key: refer(node) for key, node in after.tables.items()})

    def __call__(self, g: GraphState) -> GraphState:
        twins = {key: g.tables[getattr(g, kind)[name].table] for key, (kind, name) in self._inputs.items()}
        for key, name, spec, function, inputs, home in self._steps:
            twins[key] = Node(name, spec, function, [twins.get(parent, parent) for parent in inputs], home)
        keys = {key: twins[key].key if key in twins else key for key in self._after.tables}
        named: dict[str, Any] = {
            kind: {n: p._replace(table=keys[p.table]) for n, p in getattr(self._after, kind).items()} for kind in _KINDS
        }
        return replace(self._after, tables={keys[k]: twins.get(k, n) for k, n in self._after.tables.items()}, **named)


def _unwatched(before: tuple[int, float], now: tuple[int, float], tol: float) -> int:
    """Half the sweeps that would reach ``tol`` at the present rate."""
    if not tol:
        return MOST_UNWATCHED
    if not now[1] < before[1] < math.inf:
        return 1
    rate = math.log(now[1] / before[1]) / (now[0] - before[0])
    return max(1, min(MOST_UNWATCHED, int(math.log(tol / now[1]) / rate / 2)))
