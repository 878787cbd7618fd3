"""The Leiden method: Louvain's, but only connected parts of a community are merged, so that it can split later."""

from dataclasses import replace
from typing import Any

import numpy as np

from wg_dask.algorithms.communities import MERGED, Search, find_communities, move
from wg_dask.graph.components import connect
from wg_dask.graph.derive import restricted
from wg_dask.graph.expressions import Expr, dst, position, src, total, vertex, where
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.look_up import as_ids
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import assign, finished_frame
from wg_dask.runtime.progress import progress

WITHIN = src("community") == dst("community")


@progress("leiden")
def leiden(
    g: Graph,
    seed: int | None = 0,
    resolution: float = 1.0,
    tol: float = 1e-3,
    max_level: int | None = None,
    weight: str | None = "weight",
) -> Any:
    """Communities of high `modularity`, each of which is connected. It runs when called.

    It takes the arguments of `louvain` and returns the same columns. It is slower, and often a little better.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 2, 3, 3, 4, 5, 6], "dst": [2, 3, 1, 4, 5, 6, 4]})
    >>> wg.leiden(g).compute()["community"].tolist()
    [1, 1, 1, 4, 4, 4]
    """
    state = find_communities(state_of(g).keeping([]), weight, Search.check(seed, resolution, tol, max_level), _refine)
    # The last moves can cut a community in two, and parting the pieces never lowers modularity.
    state = as_ids(connect(restricted(state, WITHIN), "community"), "community")
    return finished_frame(state, "leiden", ["community"])


def _refine(g: GraphState, w: Expr, search: Search) -> GraphState:
    """Vertices that are still alone join a group of their community, by an edge to one that stays put."""
    alone = ~MERGED & (vertex("volume") == vertex("degree"))
    apart = restricted(assign(g, group=position().astype(np.int32)), WITHIN)
    g = assign(replace(move(apart, w, "group", search, alone, most=2), mask=g.mask), merged=MERGED.sum())
    # If by chance none did, the next level would be this one again.
    return assign(g, group=where(total("merged") > 0, vertex("group"), vertex("community")))
