"""What Louvain and Leiden share: moving vertices between communities, on ever coarser graphs.

Vertices take turns, a random part of them at once. Weights are whole numbers, so every sum is exact and a seed
gives one result, however the work is shared out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wg_dask.algorithms.modularity import quality, with_degrees
from wg_dask.algorithms.turns import take_turns
from wg_dask.algorithms.weights import whole_weight
from wg_dask.graph.arguments import check_number
from wg_dask.graph.derive import restricted
from wg_dask.graph.expressions import ID, Expr, dst, edge, position, src, vertex, where
from wg_dask.graph.look_up import look_up, position_in
from wg_dask.graph.neighbor_keys import best_neighbor_key
from wg_dask.graph.scatter import reduce_by_position
from wg_dask.graph.state import WEIGHT, GraphState
from wg_dask.graph.symmetric import both_ways, contracted
from wg_dask.graph.vertex_maps import assign, computed, read_total
from wg_dask.ops.counts import seed_of, whole_number

MOST_SWEEPS = 32
FEW_VERTICES, ATTEMPTS = 256, 3
"""Among so few, one unlucky merge can cost a few percent, so the best of several attempts is taken."""
GAIN_UNIT = 2.0**-50
"""Gains are summed as whole numbers of this."""
HELD = "degree", "community"
MERGED = vertex("group") != position()


@dataclass(frozen=True)
class Search:
    """The settings of a run, at one level of it."""

    seed: str
    """The user's seed, then the path to this part of the run, so that each part draws its own turns."""
    resolution: float
    tol: float
    levels: float
    """How many may follow."""
    whole: int = 0
    """The sum of all degrees."""

    @classmethod
    def check(cls, seed: Any, resolution: Any, tol: Any, max_level: Any) -> "Search":
        check_number("resolution", resolution, 0)
        check_number("tol", tol, 0)
        whole_number(1 if max_level is None else max_level, "max_level", 1)
        return cls(str(seed_of(seed)), float(resolution), float(tol), (max_level or math.inf) - 1)

    def part(self, name: object, **changes: Any) -> "Search":
        return replace(self, seed=f"{self.seed} {name}", **changes)


Grouping = Callable[[GraphState, Expr, Search], GraphState]
"""Adds the property ``group``: the parts of the communities that become the next level's vertices."""


def with_volumes(g: GraphState, key: str) -> GraphState:
    """Add ``volume``: at the vertex that a value of ``key`` names, the total degree of those that have that value."""
    return reduce_by_position(g, "volume", (vertex(key), vertex("degree").sum()))


def move(g: GraphState, w: Expr, key: str, search: Search, may_move: Any = True, most: int = MOST_SWEEPS) -> GraphState:
    """Let vertices take their neighbours' ``key`` where that raises modularity, until a sweep gains too little."""

    def gain(tally: Expr) -> Expr:
        others = dst("volume") - where(position("dst") == src(key), src("degree"), 0)
        return tally - src("degree") * np.float64(search.resolution / search.whole) * others

    def turn(g: GraphState) -> GraphState:
        # Where not all may move, nobody joins a vertex that may be leaving.
        voters = g if may_move is True else restricted(g, ~dst("active"))
        g = replace(best_neighbor_key(voters, key, w, gain, "active", capped=True), mask=g.mask)
        moves, degree = vertex("margin") > 0, vertex("degree")
        changes = (vertex("best"), degree.sum()), (vertex(key), (-degree).sum())
        g = reduce_by_position(g, "volume", *changes, guards=[moves], update=True)
        gained = np.ceil(vertex("margin") * np.float64(2 / search.whole / unit)).astype(np.int64)
        return assign(g, **{key: where(moves, vertex("best"), vertex(key))}, gained=gained.sum())

    unit = GAIN_UNIT * max(search.resolution, 1)
    return take_turns(with_volumes(g, key), turn, search.seed, search.tol / unit, most, may_move, unit)


def descend(g: GraphState, w: Expr, search: Search, grouping: Grouping) -> GraphState:
    """Improve the property ``community``: by moves, then on the graph of the groups, then by moves again."""
    g = grouping(move(g.keeping(HELD), w, "community", search), w, search.part("group"))
    g = assign(with_volumes(g.keeping([*HELD, "group"]), "group"), merged=MERGED.sum())
    if not search.levels or not read_total(computed(g), "merged"):
        return g
    coarse = contracted(g, "group", w)
    if not 0 < coarse.num_vertices < g.num_vertices:
        return g
    # A coarse vertex's id is its group's name here, and its first community is named after its least member there.
    g = computed(position_in(g, "row", "group", coarse))
    g = reduce_by_position(g, "least", (vertex("community"), vertex("row").min()), guards=[vertex("row") >= 0])
    g = look_up(g, "least", "least", "community")
    g = reduce_by_position(g, "first", (vertex("group"), vertex("least").min()))
    coarse = look_up(look_up(coarse, "degree", "volume", ID, g), "first", "first", ID, g)
    deeper = search.part("coarse", levels=search.levels - 1)
    coarse = descend(assign(coarse, community=vertex("first").astype(np.int32)), edge(WEIGHT), deeper, grouping)
    g = look_up(g, "found", "found", "row", look_up(coarse, "found", ID, "community"), partial=True)
    g = assign(g, community=where(vertex("row") < 0, vertex("group"), vertex("found").fillna(0)))
    return move(g.keeping(HELD), w, "community", search.part("return"))


def find_communities(g: GraphState, weight: str | None, search: Search, grouping: Grouping) -> GraphState:
    """The graph with the property ``community``, which holds positions."""
    w = whole_weight(g, weight)
    g, out, into = with_degrees(g, w)
    g = assign(g, degree=out + into, whole=(out + into).sum(), community=position().astype(np.int32))
    if not (whole := read_total(g, "whole", "summing weights")):
        return g
    start, w = both_ways(g.keeping(HELD), w)
    best, most = g, -math.inf
    for attempt in range(ATTEMPTS):
        found = descend(start, w, search.part(attempt, whole=whole), grouping)
        found = g.keeping([]).with_property("community", found)
        if g.num_vertices > FEW_VERTICES:
            return found
        # Rounding must not choose between equals.
        if (score := quality(found, found.resolve(vertex("community")), search.resolution, weight)) > most + 1e-9:
            best, most = found, score
    return best
