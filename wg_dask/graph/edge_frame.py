"""A graph's edges as a Dask frame, indexed by their ids."""

from typing import Any

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.arcs import arc_tables
from wg_dask.graph.expressions import count, dst, src
from wg_dask.graph.partition import DST, SRC
from wg_dask.graph.per_vertex import reduce_partitions
from wg_dask.graph.state import GraphState
from wg_dask.ops.frames import frame_of_tables
from wg_dask.ops.row_index import LIVE


def edge_frame(g: GraphState) -> Any:
    # The mask is a column, not a guard, since an edge that it drops still takes up its id.
    columns = {SRC: src(), DST: dst()} | ({} if g.mask is None else {LIVE: g.mask})
    tables = arc_tables(g, tiles(g), columns, list(g.edge_fields), g.listed_once)
    counted = () if g.directed else reduce_partitions(g, count(), g.listed_once)[1]
    return frame_of_tables("edges", tables, g.cudf, counted)
