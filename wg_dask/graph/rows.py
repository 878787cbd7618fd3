"""A graph's rows across its tiles: where each vertex's arcs lie, and tiles that are cut to suit them."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from wg_dask.graph.adjacency import attributes_read, row_sizes, tiles
from wg_dask.graph.arcs import arc_tables
from wg_dask.graph.build import Recipe, partitions
from wg_dask.graph.expressions import Expr, position
from wg_dask.graph.partition import (
    DST,
    OFFSETS,
    ROWS,
    SRC,
    arcs_per_tile,
    make_partition,
    partition_spec,
    row_count,
    rows_of,
)
from wg_dask.graph.state import GraphState
from wg_dask.ops.counts import even_ranges
from wg_dask.ops.operator import Call, Tiling, kept, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table, stack
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch
from wg_dask.runtime.store import store
from wg_kernels.csr import Csr
from wg_kernels.targets import Target
from wg_kernels.targets.base import to_numpy


def _offsets_tiling(call: Call) -> Tiling:
    largest = max(spec.max_nbytes for spec in call.inputs)
    return Tiling(largest, 2 * largest + (1 + call.on_gpu) * call.output.max_nbytes)


@operator(lambda *sizes, vertices: TableSpec(Range.of(vertices + 1), {OFFSETS: Field.of(np.int64)}), _offsets_tiling)
def sum_row_sizes(target: Target, *sizes: Table, vertices: int) -> Table:
    offsets = target.xp.zeros(vertices + 1, np.int64)
    for table in sizes:
        with store.holding():
            offsets[1:][table.array(target, ROWS)] += table.array(target, "size")
    return Table.of(**{OFFSETS: offsets.cumsum(out=offsets)})


def row_offsets(g: GraphState) -> Node:
    """Where each vertex's row starts, and the last one ends, if the tiles are laid end to end."""
    shared = g.parts[0].derived
    if OFFSETS not in shared:
        shared[OFFSETS] = kept(sum_row_sizes(*map(row_sizes, tiles(g)), vertices=g.num_vertices))
    return shared[OFFSETS]


def tile_starts(parts: Sequence[Node]) -> list[int]:
    """The number of each tile's first arc, and then the count of all."""
    return [0, *accumulate(part.spec.rows.hi for part in parts)]


def _longest(offsets: Table) -> int:
    values = offsets[OFFSETS].values.peek()
    return int((values[1:] - values[:-1]).max()) if len(values) > 1 else 0


def longest_row(g: GraphState) -> int:
    return fetch([row_offsets(g)], _longest)[0]


def _infer_span(*inputs: TableSpec, slices: Sequence[tuple[int, int]], names: Sequence[str], **attrs: Any) -> TableSpec:
    *parts, offsets = inputs
    fields = TableSpec.stack(part.select(names) for part in parts).fields
    return partition_spec(
        Range.of(sum(b - a for a, b in slices)), min(offsets.rows.hi, sum(map(row_count, parts))), fields
    )


def _span_tiling(call: Call) -> Tiling:
    index = 17 * call.inputs[-1].rows.hi + 24 * row_count(call.output)
    return Tiling(0, call.output.max_nbytes + call.output.rows.hi * call.output.row_bytes + index)


@operator(_infer_span, _span_tiling)
def span_tiles(
    target: Target, *inputs: Table, slices: Sequence[tuple[int, int]], names: Sequence[str], start: int, tuned_for: str
) -> Table:
    """One tile of a slice of each of several, with these attributes. The row offsets come last."""
    *parts, rows = inputs
    arcs = stack(target, [part.select([DST, *names]) for part in parts], slices)
    first, last = rows_of(rows[OFFSETS].values.peek(), start, start + len(arcs))
    xp = target.xp
    offsets = xp.clip(rows[OFFSETS].values.part(target, first, last + 1), start, start + len(arcs)) - start
    filled = xp.flatnonzero(offsets[1:] != offsets[:-1])
    csr = Csr(
        (first + filled).astype(np.int32), xp.concatenate([offsets[filled], offsets[-1:]]), arcs.array(target, DST)
    )
    return make_partition(target, csr, arcs.select(names).columns, tuned_for)


def recut(g: GraphState, marks: Sequence[int], names: Iterable[str]) -> list[Node]:
    """The graph's arcs, with these attributes, in a lazy tile from each mark to the next."""
    parts, cut = tiles(g), []
    spans, attrs = [*pairwise(tile_starts(parts))], {"names": sorted(names), "tuned_for": settings().target_name}
    for start, stop in pairwise(marks):
        within = {
            part: (max(start, low) - low, min(stop, high) - low)
            for part, (low, high) in zip(parts, spans, strict=True)
            if low < stop and start < high
        }
        cut.append(kept(span_tiles(*within, row_offsets(g), slices=[*within.values()], start=start, **attrs)))
    return cut


def _row_starts(arcs: Sequence[int], offsets: Table) -> list[int]:
    values = to_numpy(offsets[OFFSETS].values.peek())
    return values[values.searchsorted(arcs, "right") - 1].tolist()


def whole_rows(g: GraphState) -> Sequence[Node]:
    """Tiles in which no row is split. If the graph's own are not such, these are a copy that it keeps."""
    parts = tiles(g)
    shared, starts = parts[0].derived, tile_starts(parts)
    if len(parts) > 1 and "whole rows" not in shared:
        # Half tiles leave room for the row that each takes over.
        most = max(arcs_per_tile(g.edge_fields) // 2, 1)
        finer = [a + at for a, b in pairwise(starts) for at, _ in even_ranges(b - a, -(-(b - a) // most))]
        marks = fetch([row_offsets(g)], functools.partial(_row_starts, [*finer, starts[-1]]))[0]
        shared["whole rows"] = None if set(starts) <= set(marks) else recut(g, sorted(set(marks)), g.edge_fields)
    return shared.get("whole rows") or parts


def reversed_graph(g: GraphState, exprs: Iterable[Expr], build: bool = True) -> GraphState | None:
    """The graph's arcs in rows by destination, each with rising sources, with the attributes that ``exprs`` read.

    It ignores the mask, and is kept with the graph. Unless it may ``build`` it, only one that is there will do.
    """
    if not g.directed:
        return g
    shared, names = g.parts[0].derived, attributes_read(exprs)
    held, parts = shared.get("reversed", (set(), None))
    if parts is None or not held >= names:
        if not build:
            return None
        arcs = arc_tables(g, tiles(g), {SRC: position(DST), DST: position(SRC)}, sorted(held | names), guards=())
        parts = partitions(arcs, g.ids, Recipe({}, True, "keep", len(g.parts)))
        shared["reversed"] = held | names, parts
    return replace(g, parts=tuple(parts))
