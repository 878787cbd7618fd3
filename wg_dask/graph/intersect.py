"""Intersect the neighbours of each edge's two ends, which finds the triangles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.arcs import ENDS, arc_tables
from wg_dask.graph.build import Recipe, partitions
from wg_dask.graph.expressions import Expr, count, dst, position, src
from wg_dask.graph.partition import DST, OFFSETS, ROWS, SRC, row_count
from wg_dask.graph.per_vertex import reduce_per_vertex
from wg_dask.graph.rows import row_offsets, tile_starts, whole_rows
from wg_dask.graph.state import WEIGHT, GraphState
from wg_dask.graph.vertex_maps import computed
from wg_dask.graph.workers import by_worker, merged
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.store import store
from wg_kernels.graphs import intersect
from wg_kernels.targets import Target

MOST_SLOTS = 1 << 26
DEGREE = "(degree)"


def _infer(offsets: TableSpec, *parts: TableSpec, name: str, **attrs: Any) -> TableSpec:
    return TableSpec(Range.of(offsets.rows.hi - 1), {name: Field.of(np.int64)})


def _tiling(call: Call) -> Tiling:
    offsets, *parts = call.inputs
    arcs, rows = sum(part.rows.hi for part in parts), max(map(row_count, parts))
    # Each arc leads to a vertex with as many neighbours, so no row is longer than the root of twice the arcs.
    longest = 2 << intersect.SPARE_BITS << ((2 * arcs).bit_length() + 1) // 2
    slots = max(longest, min(MOST_SLOTS, 64 * arcs, call.budget // 4 // intersect.SLOT_BYTES))
    reads = offsets.max_nbytes + 2 * max(part.rows.hi * part.row_bytes for part in parts) + 4 * rows
    return Tiling(reads, call.output.max_nbytes + 48 * rows + slots * intersect.SLOT_BYTES, tile=slots)


@operator(_infer, _tiling)
def intersect_tiles(
    target: Target, offsets: Table, *parts: Table, name: str, starts: Sequence[int], own: Sequence[int], tile: int
) -> Table:
    """Pair each of the tiles numbered ``own`` with every one."""

    def arcs(i: int) -> intersect.Arcs:
        return intersect.Arcs(starts[i], parts[i].array(target, DST), parts[i].array(target, WEIGHT))

    sums, rows = target.xp.zeros(len(offsets) - 1, np.int64), offsets.array(target, OFFSETS)
    for near in own:
        for far in range(len(parts)):
            with store.holding():
                vertices = parts[near].extras[ROWS].get(target)
                intersect.add_triangles(target, rows, vertices, arcs(near), arcs(far), tile, sums)
    return Table.of(**{name: sums})


def _uphill(g: GraphState, value: Expr) -> GraphState:
    """Each edge as one arc, to its busier end. That leaves no long row, even at a hub."""
    g = computed(reduce_per_vertex(g, SRC, **{DEGREE: count()}))
    near, far = src(DEGREE), dst(DEGREE)
    rising = (near < far) | ((near == far) & (position(SRC) < position(DST)))
    arcs = arc_tables(g, tiles(g), {**ENDS, WEIGHT: value}, (), [rising, *g.guards])
    return g.with_parts(partitions(arcs, g.ids, Recipe({}, True, "keep", None)), directed=True)


def sum_triangles(g: GraphState, name: str, value: Expr) -> GraphState:
    """Add a property: the sum, over the triangles at each vertex, of a whole ``value`` of the edge that faces it.

    The graph must be undirected, with no parallel edges.
    """
    uphill = _uphill(g, value)
    parts, sums = whole_rows(uphill), []
    for home, own in by_worker(parts).items():
        sums.append(intersect_tiles(row_offsets(uphill), *parts, name=name, starts=tile_starts(parts), own=own))
        sums[-1].home = home
    return g.with_table(merged(sums, {name: "add"}))
