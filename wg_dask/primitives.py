"""The steps that algorithms are made of, for writing your own. Each runs on any device, budget and cluster.

A step takes a graph and returns one with further vertex properties, or with *totals*: figures for the whole graph.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wg_dask.graph import components, frontier, intersect, iteration, neighbor_keys, per_vertex, vertex_maps
from wg_dask.graph import look_up as lookups
from wg_dask.graph.arguments import check_iterations, check_number, origin_side
from wg_dask.graph.arrange import MERGED
from wg_dask.graph.expressions import ID, Aggregate, Expr, as_expr, check_sides, count, leaves, position, total, vertex
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.state import GraphState
from wg_dask.ops.types import describe, is_number
from wg_dask.runtime.errors import ArgumentError, DTypeError, NotFoundError

__all__ = [
    "assign",
    "best_neighbor_key",
    "connect",
    "iterate",
    "look_up",
    "position",
    "read_total",
    "reduce_edges",
    "reduce_per_vertex",
    "spread",
    "sum_triangles",
    "total",
    "vertex",
]

KINDS = {"biuf": "numbers", "biu": "whole numbers", "iu": "integers", "b": "booleans"}
SCRATCH, VOTING = "(scratch)", "(voting)"


def _dtype(g: GraphState, what: str, value: Any, kinds: str = "biuf") -> np.dtype[Any]:
    expr = g.resolve(as_expr(value))
    kind, dtype = g.types().value(expr).type, g.types().term(expr).dtype
    if not is_number(kind) or dtype.kind not in kinds:
        raise DTypeError(f"{what} must give {KINDS[kinds]}, but {expr!r} gives {describe(kind)}")
    return dtype


def _check_names(*names: Any) -> None:
    for name in names or [None]:
        if not isinstance(name, str) or name == ID:
            raise ArgumentError(f"a result needs a name other than {ID!r}, which is the ids, not {name!r}")


def _check_formulas(g: GraphState, formulas: Mapping[str, Any], on_edges: bool) -> None:
    _check_names(*formulas)
    for name, formula in formulas.items():
        if (value := formula.value if isinstance(formula, Aggregate) else as_expr(formula)) is not None:
            check_sides([value], on_edges)
            _dtype(g, name, value)


def assign(g: Graph, /, **formulas: Any) -> Graph:
    """Lazily add vertex properties from expressions, and totals from their ``sum``, ``min`` or ``max``, in one pass.

    Each formula sees the graph as it was before the call.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> g = p.assign(wg.Graph.from_edges({"src": [1], "dst": [3]}), whole=p.vertex("vertex").sum())
    >>> p.assign(g, share=p.vertex("vertex") / p.total("whole")).vertices.compute()
       vertex  share
    0       1   0.25
    1       3   0.75
    """
    _check_formulas(state_of(g), formulas, on_edges=False)
    if means := [name for name, formula in formulas.items() if getattr(formula, "how", None) == "mean"]:
        raise ArgumentError(f"the total {means[0]!r} cannot be a mean: divide a sum by g.num_vertices")
    return Graph(vertex_maps.assign(state_of(g), **formulas))


def read_total(g: Graph, name: str) -> Any:
    """Compute a total, and return it as a Python number.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> p.read_total(p.assign(wg.Graph.from_edges({"src": [1], "dst": [3]}), last=p.position().max()), "last")
    1
    """
    if name not in state_of(g).totals:
        raise NotFoundError(f"no total {name!r} (add it with assign); there are {list(state_of(g).totals)}")
    return vertex_maps.read_total(state_of(g), name)


def reduce_per_vertex(g: Graph, direction: str, /, **aggregates: Aggregate) -> Graph:
    """Lazily add vertex properties that reduce each vertex's ``"out"`` or ``"in"`` arcs.

    A vertex with none gets 0 for a sum or a count, NaN for a mean, and the dtype's extreme for a min or a max.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> g = wg.Graph.from_edges({"src": [1, 2], "dst": [3, 3]})
    >>> p.reduce_per_vertex(g, "in", fans=wg.count()).vertices.compute()["fans"].tolist()
    [0, 0, 2]
    """
    _check_formulas(state_of(g), aggregates, on_edges=True)
    return Graph(per_vertex.reduce_per_vertex(state_of(g), origin_side(direction), **aggregates))


def reduce_edges(g: Graph, /, **aggregates: Aggregate) -> dict[str, Any]:
    """Reduce over the whole graph, now and in one pass. An undirected edge counts once, as ``g.edges`` lists it.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> p.reduce_edges(wg.Graph.from_edges({"src": [1, 2], "dst": [3, 3]}), n=wg.count(), mean=wg.src().mean())
    {'n': 2, 'mean': 1.5}
    """
    _check_formulas(state_of(g), aggregates, on_edges=True)
    return per_vertex.reduce_arcs(state_of(g), aggregates, state_of(g).listed_once)


def look_up(g: Graph, name: str, of: str, at: str) -> Graph:
    """Lazily add the property ``name``: the property ``of``, read at the positions that the property ``at`` holds.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> g = p.assign(wg.Graph.from_edges({"src": ["a"], "dst": ["b"]}), other=1 - p.position())
    >>> p.look_up(g, "partner", "vertex", "other").vertices.compute()["partner"].tolist()
    ['b', 'a']
    """
    state = state_of(g)
    _check_names(name)
    state.resolve(vertex(of))
    _dtype(state, "at", vertex(at), "iu")
    found = lookups.look_up(lookups.with_positions(state, SCRATCH, at), name, of, SCRATCH)
    return Graph(state.with_property(name, found))


def spread(
    g: Graph, name: str, offer: Callable[[Expr], Any], direction: str = "out", horizon: float | None = None
) -> Graph:
    """Lower a property along the arcs until nothing changes, now. Only the arcs of vertices that change are read.

    Parameters
    ----------
    g
        The graph.
    name
        A property of numbers. It comes back as int64 or float64.
    offer
        Given the value at one end of an arc, the value that the other end takes if that is lower than its own.
        It must not fall as the given value rises. One that is below the given value counts as equal to it.
    direction
        ``"out"`` makes offers along the arcs, and ``"in"`` against them.
    horizon
        Only values below this make offers. By default that is all but infinity, or the largest int64.

    Examples
    --------
    The smallest id from which each vertex can be reached:

    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> g = p.assign(wg.Graph.from_edges({"src": [2, 4, 4], "dst": [4, 3, 1]}), first=p.vertex("vertex"))
    >>> p.spread(g, "first", lambda first: first).vertices.compute()["first"].tolist()
    [1, 2, 2, 2]
    """
    state = state_of(g)
    _check_names(name)
    check_number("horizon", 0 if horizon is None else horizon)
    floats = _dtype(state, name, vertex(name)).kind == "f"
    held = vertex(name).astype(np.float64 if floats else np.int64)
    _dtype(state, "offer", offer(held), "biuf" if floats else "biu")
    state = vertex_maps.assign(state, **{name: held.fillna(np.inf) if floats else held})
    horizon = horizon if floats or horizon is None else int(np.clip(-(-horizon // 1), -(2**63), 2**63 - 1))
    return Graph(frontier.spread(state, name, offer, "least", origin_side(direction), horizon))


def connect(g: Graph, name: str) -> Graph:
    """Lazily add a property: the least position that edges connect each vertex to, in either direction.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> p.connect(wg.Graph.from_edges({"src": [5, 8], "dst": [6, 7]}), "root").vertices.compute()["root"].tolist()
    [0, 0, 2, 2]
    """
    _check_names(name)
    return Graph(components.connect(state_of(g), name))


def best_neighbor_key(
    g: Graph, key: str, weight: Any = 1, score: Callable[[Expr], Any] = lambda tally: tally, active: str | None = None
) -> Graph:
    """Lazily add ``best``, the key among each vertex's neighbours that scores highest, and ``margin``, by how much
    it beats the vertex's own. Ties go to the least key. A vertex that has no arcs out, or is not active, gets -1 and 0.

    Parameters
    ----------
    g
        The graph.
    key
        A property that holds positions. A vertex's candidates are its own key, and those that its out-arcs lead to.
    weight
        A whole number for each arc, so that sums are exact.
    score
        Given the sum of the weights of the arcs to a candidate, its score. In that formula ``wg.src`` is the
        vertex, and ``wg.dst`` the vertex at the candidate's position.
    active
        A boolean property that says which vertices to work out.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> g = wg.Graph.from_edges({"src": [0, 0, 0], "dst": [1, 2, 3]}).join({"vertex": range(4), "team": [0, 1, 2, 2]})
    >>> p.best_neighbor_key(g, "team").vertices.compute().head(2)
       vertex  team  best  margin
    0       0     0     2     2.0
    1       1     1    -1     0.0
    """
    state = state_of(g)
    _dtype(state, "key", vertex(key), "iu")
    _dtype(state, "weight", weight, "biu")
    _dtype(state, "active", is_active := True if active is None else vertex(active), "b")
    scored = as_expr(score(as_expr(np.int64(0))))
    _dtype(state, "score", scored)
    if any(leaf.op == "edge" for leaf in leaves([scored])):
        raise DTypeError(f"score is for a key, not an edge, so it cannot be {scored!r}")
    voters = lookups.with_positions(state, SCRATCH, key)
    if state.mask is not None:
        voters = per_vertex.reduce_per_vertex(voters, "src", **{VOTING: count()})
        voters, active = vertex_maps.assign(voters, **{VOTING: (vertex(VOTING) > 0) & is_active}), VOTING
    found = neighbor_keys.best_neighbor_key(voters, SCRATCH, weight, score, active)
    return Graph(state.with_property(neighbor_keys.BEST, found).with_property(neighbor_keys.MARGIN, found))


def sum_triangles(g: Graph, name: str, value: Any = 1) -> Graph:
    """Add a property: the sum, over the triangles at each vertex, of a whole ``value`` of the edge that faces it.

    The graph must be undirected and have no parallel edges. The value must be the same from either end.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> g = wg.Graph.from_edges({"src": [1, 2, 3], "dst": [2, 3, 1], "w": [10, 20, 30]}, weight="w", directed=False)
    >>> p.sum_triangles(g, "facing", wg.edge("weight")).vertices.compute()["facing"].tolist()
    [20, 30, 10]
    """
    state = state_of(g)
    _check_names(name)
    _dtype(state, "value", value, "biu")
    if state.directed or not state.parts[0].notes.get(MERGED):
        raise ArgumentError("the graph may have directed or parallel edges: pass g.to_undirected('merge') instead")
    return Graph(intersect.sum_triangles(state, name, as_expr(value).astype(np.int64)))


def iterate(g: Graph, sweep: Callable[[Graph], Graph], tol: float = 0, max_iter: int = 100) -> Graph:
    """Apply ``sweep`` until the total ``change`` that it leaves is under ``tol``, and raise after ``max_iter``.

    With a ``tol`` of 0 it runs exactly ``max_iter`` times.

    Examples
    --------
    >>> import wg_dask as wg, wg_dask.primitives as p
    >>> g = p.assign(wg.Graph.from_edges({"src": [1], "dst": [2]}), x=8.0)
    >>> g = p.iterate(g, lambda g: p.assign(g, x=p.vertex("x") / 2, change=p.vertex("x").max()), tol=3)
    >>> g.vertices.compute()["x"].tolist()
    [1.0, 1.0]
    """

    def checked(state: GraphState) -> GraphState:
        after = state_of(sweep(Graph(state)))
        if after.totals.get("change") in (None, state.totals.get("change")):
            raise ArgumentError("sweep must leave a total called 'change', as assign(g, change=(...).sum()) does")
        return after

    check_iterations(tol, max_iter)
    return Graph(iteration.iterate(state_of(g), checked, "iterate", tol, max_iter, plain=True))
