"""Undirected views of a graph, for the algorithms that ignore direction. Each drops the loops."""

import numpy as np

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.arcs import ENDS, arc_tables
from wg_dask.graph.arrange import MERGED
from wg_dask.graph.build import Recipe, build, partitions
from wg_dask.graph.derive import restricted
from wg_dask.graph.expressions import Expr, as_expr, dst, edge, position, src, where
from wg_dask.graph.keyed import keyed_tables
from wg_dask.graph.keys import encode
from wg_dask.graph.partition import DST, SRC, arcs_per_tile
from wg_dask.graph.reduction import from_aggregates
from wg_dask.graph.rows import longest_row
from wg_dask.graph.state import WEIGHT, GraphState
from wg_dask.ops.operator import persist

NO_LOOP = position(SRC) != position(DST)


def _mirrored(g: GraphState, weight: Expr | None, duplicates: str) -> GraphState:
    columns = ENDS if weight is None else {**ENDS, WEIGHT: weight}
    arcs = arc_tables(g, tiles(g), columns, (), [NO_LOOP, *g.listed_once, *g.guards])
    return g.with_parts(partitions(arcs, g.ids, Recipe({}, False, duplicates, None)), directed=False)


def both_ways(g: GraphState, weight: Expr) -> tuple[GraphState, Expr]:
    """An undirected graph in which a whole-number weight sums, between any two vertices, to what it does here.

    Returns that weight too. Parallel edges are merged where a row might otherwise outgrow a tile.
    """
    most = arcs_per_tile(g.edge_fields)
    if not g.directed and (len(tiles(g)) == 1 or g.parts[0].notes.get(MERGED) or longest_row(g) <= most):
        return restricted(g, NO_LOOP), weight
    if weight.op == "constant" and 2 * g.num_arcs <= most:
        # Sorting bare arcs is several times faster.
        return _mirrored(g, None, "keep"), weight
    return _mirrored(g, weight.astype(np.int64), "sum"), edge(WEIGHT)


def simple(g: GraphState, counting: bool = False) -> tuple[GraphState, Expr]:
    """An undirected graph with one edge for each pair of neighbours.

    With ``counting``, the expression that it returns is 2 on an edge that stands for arcs in both directions.
    """
    one = as_expr(np.int8(1))
    if not g.directed and g.parts[0].notes.get(MERGED):
        return restricted(g, NO_LOOP), one
    if not (g.directed and counting):
        return _mirrored(g, None, "merge"), one
    # Arcs that rise are counted in the low half of the weight, and those that fall in the high half.
    halves, w = where(position(SRC) < position(DST), np.int64(1), np.int64(1 << 32)), edge(WEIGHT)
    return _mirrored(g, halves, "sum"), (w >> 32 > 0).astype(np.int8) + ((w & 0xFFFFFFFF) > 0)


def contracted(g: GraphState, key: str, weight: Expr) -> GraphState:
    """The undirected graph between the values of a vertex property, by a keyed reduction of the weight.

    Its ids are those values that have an edge to another.
    """
    between = restricted(g, src(key) < dst(key))
    keys = [encode(g, g.resolve(end(key)), side) for side, end in ((SRC, src), (DST, dst))]
    edges = keyed_tables(between, keys, from_aggregates(g, {WEIGHT: weight.sum()}))
    persist(edges, "contracting")
    return build(edges, None, Recipe({SRC: SRC, DST: DST, WEIGHT: WEIGHT}, False, "keep", None))
