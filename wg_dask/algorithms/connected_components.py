"""Weakly connected components, by merging disjoint sets in one pass over the edges."""

from typing import Any

from wg_dask.graph.components import connect
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.look_up import as_ids
from wg_dask.graph.vertex_maps import finished_frame
from wg_dask.runtime.progress import progress


@progress("components")
def connected_components(g: Graph) -> Any:
    """The sets of vertices that edges connect, in either direction. It runs when called.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex``, and ``component``: the smallest id in its component.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.connected_components(wg.Graph.from_edges({"src": [3, 9], "dst": [1, 7]})).compute()
       vertex  component
    0       1          1
    1       3          1
    2       7          7
    3       9          7
    """
    state = as_ids(connect(state_of(g).keeping([]), "component"), "component")
    return finished_frame(state, "components", ["component"])
