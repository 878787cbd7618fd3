"""Breadth-first search, which pushes from small frontiers and pulls into large ones."""

from typing import Any

import numpy as np

from wg_dask.graph.arguments import origin_side
from wg_dask.graph.expressions import Expr, position, vertex, where
from wg_dask.graph.frontier import UNREACHED, spread
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.look_up import as_ids, flagged, null_below_zero
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, finished_frame
from wg_dask.ops.counts import whole_number
from wg_dask.runtime.progress import progress

LEVEL = np.int64(1 << 32)
"""A label is a depth times this, plus one more than the predecessor's position. So the least label is the answer."""


@progress("bfs")
def bfs(g: Graph, source: Any, direction: str = "out", max_depth: int | None = None) -> Any:
    """How many edges lie between each vertex and the nearest source. It runs when called.

    Parameters
    ----------
    g
        The graph.
    source
        An id, or a list or an array of them.
    direction
        ``"out"`` follows edges, and ``"in"`` goes against them.
    max_depth
        Vertices that are further away count as unreachable.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex``, ``distance``, and ``predecessor``: its smallest neighbour that is one step nearer.
        Both are null where no source reaches, and a source has no predecessor.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.bfs(wg.Graph.from_edges({"src": [1, 2, 4], "dst": [2, 3, 1]}), 1).compute()
       vertex  distance  predecessor
    0       1         0         <NA>
    1       2         1            1
    2       3         2            2
    3       4      <NA>         <NA>
    """
    side = origin_side(direction)
    whole_number(0 if max_depth is None else max_depth, "max_depth")
    state = flagged(state_of(g).keeping([]), "source", source)
    state = search(state, vertex("source"), side, max_depth)
    state = as_ids(null_below_zero(state, "distance"), "predecessor", partial=True)
    return finished_frame(state, "bfs", ["distance", "predecessor"])


def search(g: GraphState, is_source: Expr, side: str = "src", max_depth: int | None = None) -> GraphState:
    """Add the properties ``distance`` and ``predecessor``, a position. Each is -1 where there is none."""
    g = assign(g, label=where(is_source, np.int64(0), UNREACHED))
    if max_depth != 0:
        horizon = None if max_depth is None else min(max_depth, g.num_vertices) * int(LEVEL)
        g = spread(g, "label", lambda label: (label & -LEVEL) + (LEVEL + 1) + position(side), "first", side, horizon)
    label = vertex("label")
    depth, before = (where(label == UNREACHED, -1, part) for part in (label >> 32, (label & (LEVEL - 1)) - 1))
    return assign(g, distance=depth.astype(np.int32), predecessor=before.astype(np.int32))
