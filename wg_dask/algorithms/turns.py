"""Let vertices act in turns, a random part of them at once, so that neighbours seldom undo each other's moves."""

import hashlib
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from wg_dask.graph.expressions import Expr, as_expr, position, total
from wg_dask.graph.iteration import sweeps
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, computed, read_total
from wg_dask.runtime.progress import progress

TURN_BITS = 2
"""A sweep gives each vertex one of ``2**TURN_BITS`` turns."""
MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def _has_turn(turn: Expr, seed: str) -> Expr:
    salt = np.uint64(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8]))
    mixed = (position().astype(np.uint64) + ((turn >> TURN_BITS).astype(np.uint64) << 32) + salt) * MIXERS[0]
    mixed = (mixed ^ (mixed >> 32)) * MIXERS[1]
    return mixed >> (64 - TURN_BITS) == (turn & ((1 << TURN_BITS) - 1)).astype(np.uint64)


def take_turns(
    g: GraphState,
    act: Callable[[GraphState], GraphState],
    seed: str,
    least: float,
    most: int,
    able: Any = True,
    worth: float = 1,
) -> GraphState:
    """Repeat ``act`` until its total ``gained`` is no more than ``least`` over a sweep, or for ``most`` sweeps.

    Each time, the property ``active`` says which vertices are ``able`` and have their turn.
    Progress shows each sweep's gain times ``worth``.
    """

    def turn(g: GraphState) -> GraphState:
        return act(assign(g, active=_has_turn(total("turn"), seed) & able, turn=(total("turn") + 1).max()))

    turns = sweeps(computed(assign(g, turn=as_expr(np.int64(0)).max())), turn)
    with progress("moving", unit="sweeps") as step:
        for _ in range(most):
            gained = 0
            for g in islice(turns, 1 << TURN_BITS):
                gained += read_total(computed(g), "gained")
            step(gain=gained * worth, vertices=g.num_vertices)
            if gained <= least:
                break
    return g
