"""The two ways to walk a graph, by source and by destination, each cut to fit the budget."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from wg_dask.graph.arcs import arc_tables
from wg_dask.graph.arrange import arrange
from wg_dask.graph.expressions import Expr, Property, leaves, position
from wg_dask.graph.partition import DST, OFFSETS, ROWS, SRC, arcs_per_tile, cut_tile, row_count
from wg_dask.graph.scan import Adjacency
from wg_dask.graph.state import ARCS, GraphState
from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.operator import Call, Tiling, kept, operator, scratch
from wg_dask.ops.shuffle import MOST_OVER_SHARE
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.store import store
from wg_kernels.csr import busiest_first, invert
from wg_kernels.targets import Target


def tiles(g: GraphState) -> Sequence[Node]:
    """The graph's partitions, cut and planned anew if they were made for another budget or target."""
    shared, most, tuned_for = g.parts[0].derived, arcs_per_tile(g.edge_fields), settings().target_name

    def suits(parts: Sequence[Node], planned_for: str | None) -> bool:
        return planned_for == tuned_for and all(part.spec.rows.hi <= MOST_OVER_SHARE * most for part in parts)

    if suits(g.parts, g.parts[0].notes.get("tuned_for")):
        return g.parts
    if not suits(*shared.get("tiles", ((), None))):
        cuts = [
            kept(cut_tile(part, start=start, stop=stop, tuned_for=tuned_for))
            for part in g.parts
            for start, stop in even_ranges(part.spec.rows.hi, -(-part.spec.rows.hi // most))
        ]
        shared["tiles"] = cuts, tuned_for
    return shared["tiles"][0]


def even_ranges(size: int, count: int) -> list[tuple[int, int]]:
    count = max(count, 1)
    return [(size * i // count, size * (i + 1) // count) for i in range(count)]


def attributes_read(exprs: Iterable[Expr]) -> set[str]:
    return {leaf.args[0].column for leaf in leaves(exprs) if leaf.op == "edge" and leaf.args[0].table == ARCS}


def adjacency(g: GraphState, side: str, exprs: Iterable[Expr], repeated: bool = False) -> Adjacency:
    """The arcs in rows by their end on ``side``, with the attributes that these expressions read.

    An undirected graph is its own transpose, but a real one scans faster, which a ``repeated`` scan repays.
    """
    parts = tiles(g)
    if side == SRC or not (g.directed or repeated):
        return Adjacency(parts, side)
    names = attributes_read(exprs)
    held, transpose = parts[0].derived.get("transpose", (frozenset(), None))
    if transpose is None or not held >= names:
        # One transpose replaces another, so that a graph never holds more than two copies of its edges.
        held |= names
        transpose = _transpose(g, parts, sorted(held))
        parts[0].derived["transpose"] = held, transpose
    return transpose


def _transpose(g: GraphState, parts: Sequence[Node], names: Sequence[str]) -> Adjacency:
    """Rows by destination. It ignores the mask, so that a graph and its filters share it.

    Sources are renumbered, busiest first: gathering their values is what bounds the edge loop, and this
    packs the values that are read most into few cache lines.
    """
    far_positions = kept(order_by_degree(*map(row_sizes, parts), vertices=g.num_vertices))
    numbers = invert_rows(far_positions, size=g.num_vertices)
    renumbered = replace(g, tables={numbers.key: numbers})
    ends = {SRC: position(DST), DST: Expr("src", Property(numbers.key, VALUE, VALUE))}
    arcs = arc_tables(renumbered, parts, ends, names, guards=())
    return Adjacency([*map(kept, arrange(arcs, g.num_vertices, len(parts), ordered=False))], DST, far_positions)


def _infer_sizes(part: TableSpec) -> TableSpec:
    return TableSpec(Range(0, row_count(part)), {ROWS: Field.of(np.int32), "size": Field.of(np.int64)})


@operator(_infer_sizes, lambda call: Tiling(call.output.max_nbytes, call.output.max_nbytes))
def row_sizes(target: Target, part: Table) -> Table:
    return Table.of(rows=part.extras[ROWS].get(target).copy(), size=target.xp.diff(part.extras[OFFSETS].get(target)))


def _infer_order(*sizes: TableSpec, vertices: int) -> TableSpec:
    return TableSpec(Range(0, vertices), {VALUE: Field.of(np.int32)})


def _order_tiling(call: Call) -> Tiling:
    largest = max(spec.max_nbytes for spec in call.inputs)
    return Tiling(largest, 2 * largest + (40 if call.on_gpu else 24) * call.attrs["vertices"])


@operator(_infer_order, _order_tiling)
def order_by_degree(target: Target, *sizes: Table, vertices: int) -> Table:
    """The positions of the vertices that have arcs, busiest first."""
    degrees = target.xp.zeros(vertices, np.float32)
    for table in sizes:
        with store.holding():
            degrees[table.array(target, ROWS)] += table.array(target, "size").astype(np.float32)
    return Table.of(**{VALUE: busiest_first(target, degrees)})


def _infer_inverse(rows: TableSpec, size: int) -> TableSpec:
    return TableSpec(Range.of(size), {VALUE: Field.of(np.int32)})


@operator(_infer_inverse, scratch(12))
def invert_rows(target: Target, rows: Table, size: int) -> Table:
    """For each of ``size`` positions, where ``rows`` lists it, or -1."""
    return Table.of(**{VALUE: invert(target, rows.array(target, VALUE), size)})
