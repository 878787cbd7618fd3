"""Triangle counts, by intersecting neighbours."""

from typing import Any

from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.intersect import sum_triangles
from wg_dask.graph.symmetric import simple
from wg_dask.graph.vertex_maps import finished_frame
from wg_dask.runtime.progress import progress


@progress("triangles")
def triangles(g: Graph) -> Any:
    """How many pairs of a vertex's neighbours are neighbours themselves. It runs when called.

    Direction and loops are ignored, and parallel edges count once.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex`` and ``triangles``, which sums to three times the number in the graph.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.triangles(wg.Graph.from_edges({"src": [1, 2, 3, 3], "dst": [2, 3, 1, 4]})).compute()
       vertex  triangles
    0       1          1
    1       2          1
    2       3          1
    3       4          0
    """
    state, one = simple(state_of(g).keeping([]))
    return finished_frame(sum_triangles(state, "triangles", one), "triangles", ["triangles"])
