"""The Louvain method, with further moves on the way back from the coarsest graph."""

from typing import Any

from wg_dask.algorithms.communities import Search, find_communities
from wg_dask.graph.expressions import position, vertex
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.look_up import as_ids, look_up
from wg_dask.graph.scatter import reduce_by_position
from wg_dask.graph.vertex_maps import assign, finished_frame
from wg_dask.runtime.progress import progress


@progress("louvain")
def louvain(
    g: Graph,
    seed: int | None = 0,
    resolution: float = 1.0,
    tol: float = 1e-3,
    max_level: int | None = None,
    weight: str | None = "weight",
) -> Any:
    """Communities of high `modularity`, by moving vertices and then merging each community. It runs when called.

    Direction is ignored, and parallel edges add up.

    Parameters
    ----------
    g
        The graph.
    seed
        One seed gives one result on any device, partitions and workers. With None, each call differs.
    resolution
        Above 1 favours smaller communities, and below 1 larger.
    tol
        Moving stops at each level once a sweep over the vertices gains no more modularity than this.
    max_level
        The most graphs to work on, this one among them.
    weight
        The edge attribute to weigh by, or None to ignore weights.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex``, and ``community``: the smallest id in its community.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 2, 3, 3, 4, 5, 6], "dst": [2, 3, 1, 4, 5, 6, 4]})
    >>> wg.louvain(g).compute()["community"].tolist()
    [1, 1, 1, 4, 4, 4]
    """
    search = Search.check(seed, resolution, tol, max_level)
    state = find_communities(
        state_of(g).keeping([]), weight, search, lambda g, w, search: assign(g, group=vertex("community"))
    )
    state = reduce_by_position(state, "least", (vertex("community"), position().min()))
    state = as_ids(look_up(state, "community", "least", "community"), "community")
    return finished_frame(state, "louvain", ["community"])
