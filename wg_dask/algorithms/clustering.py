"""Local clustering coefficients as Graphalytics defines them, by intersecting neighbours."""

from typing import Any

from wg_dask.graph.expressions import count, vertex, where
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.intersect import sum_triangles
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.symmetric import simple
from wg_dask.graph.vertex_maps import assign, finished_frame
from wg_dask.runtime.progress import progress


@progress("clustering")
def clustering(g: Graph) -> Any:
    """The share of the possible edges among a vertex's neighbours that exist. It runs when called.

    In a directed graph, neighbours by arcs in and out count alike, and each pair of them has room for two
    arcs. Loops are ignored, and parallel edges count once.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex`` and ``clustering``, which is 0 with fewer than two neighbours.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 2, 3, 3], "dst": [2, 3, 1, 4]}, directed=False)
    >>> wg.clustering(g).compute().round(2)
       vertex  clustering
    0       1        1.00
    1       2        1.00
    2       3        0.33
    3       4        0.00
    """
    state, arcs = simple(state_of(g).keeping([]), counting=True)
    state = reduce_per_vertex(sum_triangles(state, "links", arcs), "src", neighbors=count())
    k = vertex("neighbors")
    possible = k * (k - 1) // (1 if g.directed else 2)
    state = assign(state, clustering=where(k > 1, vertex("links") / possible, 0))
    return finished_frame(state, "clustering", ["clustering"])
