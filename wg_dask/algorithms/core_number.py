"""Core numbers, by peeling off the vertices of least degree."""

from typing import Any

from wg_dask.graph.frontier import spread
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.symmetric import simple
from wg_dask.graph.vertex_maps import finished_frame
from wg_dask.runtime.progress import progress


@progress("core-number")
def core_number(g: Graph) -> Any:
    """The largest k for which a vertex is in a subgraph whose degrees are all k or more. It runs when called.

    Loops are ignored, and parallel edges count once. In a directed graph, a degree counts arcs in and out.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex`` and ``core_number``.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.core_number(wg.Graph.from_edges({"src": [1, 2, 3, 3], "dst": [2, 3, 1, 4]})).compute()
       vertex  core_number
    0       1            2
    1       2            2
    2       3            2
    3       4            1
    """
    state, arcs = simple(state_of(g).keeping([]), counting=True)
    state = reduce_per_vertex(state, "src", core_number=arcs.sum())
    return finished_frame(spread(state, "core_number", lambda core: arcs, "peel"), "core-number", ["core_number"])
