"""Shortest paths by relaxing edges, from the nearest vertices of the frontier first."""

from typing import Any

import numpy as np

from wg_dask.algorithms.bfs import search
from wg_dask.algorithms.weights import checked_weight
from wg_dask.graph.derive import restricted
from wg_dask.graph.expressions import Expr, dst, position, src, vertex, where
from wg_dask.graph.frontier import spread
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.look_up import as_ids, flagged, null_below_zero
from wg_dask.graph.scatter import reduce_at_destinations
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, computed, finished_frame, read_total
from wg_dask.runtime.progress import progress


@progress("sssp")
def sssp(g: Graph, source: Any, weight: str | None = "weight") -> Any:
    """The length of the shortest path to each vertex from any source. It runs when called.

    Parameters
    ----------
    g
        The graph.
    source
        An id, or a list or an array of them.
    weight
        The edge attribute that holds the lengths, which must be finite and not negative. With None each is 1.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex``, ``distance`` in float64, and ``predecessor``: the vertex before it on such a path, the
        smallest of those that are strictly nearer. Both are null where no source reaches, and a source has no
        predecessor.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3], "km": [1.0, 5.0, 1.5]}, weight="km")
    >>> wg.sssp(g, 1).compute()
       vertex  distance  predecessor
    0       1       0.0         <NA>
    1       2       1.0            1
    2       3       2.5            2
    """
    state = flagged(state_of(g).keeping([]), "source", source)
    w = checked_weight(state, weight)[0]
    if w.op == "constant":
        state = assign(search(state, vertex("source")), distance=vertex("distance").astype(np.float64))
    else:
        state = assign(state, length=where(vertex("source"), np.float64(0), np.inf))
        state = _with_predecessors(spread(state, "length", lambda length: length + w), w)
        state = assign(state, distance=where(vertex("length") < np.inf, vertex("length"), -1))
    state = as_ids(null_below_zero(state, "distance"), "predecessor", partial=True)
    return finished_frame(state, "sssp", ["distance", "predecessor"])


def _with_predecessors(g: GraphState, w: Expr) -> GraphState:
    near, far = src("length"), dst("length")
    on_a_path = [near < np.inf, near + w == far]
    g = reduce_at_destinations(g, "nearer", position("src").min(), [*on_a_path, (near < far) & (far < np.inf)])
    found = vertex("nearer") < g.num_vertices
    settled = found | vertex("source")
    g = assign(g, predecessor=where(found, vertex("nearer"), -1), open=((vertex("length") < np.inf) & ~settled).sum())
    if not read_total(computed(g), "open"):
        return g
    # Edges that add no length could make predecessors a cycle, so those follow a search from the settled vertices.
    flat = search(restricted(g, on_a_path[0] & on_a_path[1]), settled)
    return assign(flat, predecessor=where(found, vertex("nearer"), vertex("predecessor")))
