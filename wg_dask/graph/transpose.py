"""The arcs in rows by destination, with the vertices renumbered so that a scan is quick."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from wg_dask.graph.adjacency import attributes_read, invert_rows, row_sizes, tiles
from wg_dask.graph.arcs import arc_tables
from wg_dask.graph.arrange import arrange
from wg_dask.graph.expressions import ID, READS, Expr, Property, leaves
from wg_dask.graph.partition import DST, ROWS, SRC
from wg_dask.graph.reduction import ONE
from wg_dask.graph.scan import Adjacency
from wg_dask.graph.scatter import reduce_at_destinations
from wg_dask.graph.state import GraphState
from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.operator import Call, Tiling, kept, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.node import Node
from wg_dask.runtime.store import store
from wg_kernels.csr import scan_keys
from wg_kernels.targets import Target


def adjacency(g: GraphState, side: str, exprs: Iterable[Expr], repeated: bool = False) -> Adjacency:
    """The arcs in rows by their end on ``side``, with the attributes that these expressions read.

    An undirected graph is its own transpose, but a real one scans faster, which a ``repeated`` scan repays.
    """
    parts = tiles(g)
    if side == SRC or not (g.directed or repeated):
        assert not g.is_renumbered
        return Adjacency(parts, side)
    names = attributes_read(exprs)
    held, transpose = parts[0].derived.get("transpose", (frozenset(), None))
    if transpose is None or not held >= names:
        # One transpose replaces another, so that a graph never holds more than two copies of its edges.
        held |= names
        transpose = _transpose(g, parts, sorted(held), transpose.positions if transpose else _order(g, parts))
        parts[0].derived["transpose"] = held, transpose
    return transpose


def _transpose(g: GraphState, parts: Sequence[Node], names: Sequence[str], positions: Node) -> Adjacency:
    """It ignores the mask, so that a graph and its filters share it."""
    numbers = kept(invert_rows(positions, size=g.num_vertices))
    number = Property(numbers.key, VALUE, VALUE)
    ends = {SRC: Expr("dst", number), DST: Expr("src", number)}
    arcs = arc_tables(replace(g, tables={numbers.key: numbers}), parts, ends, names, guards=())
    return Adjacency([*map(kept, arrange(arcs, g.num_vertices, len(parts), ordered=False))], DST, positions, numbers)


def _order(g: GraphState, parts: Sequence[Node]) -> Node:
    counted = reduce_at_destinations(replace(g, mask=None), VALUE, ONE.sum()) if g.directed else None
    in_degrees = [counted.tables[counted.properties[VALUE].table]] if counted else []
    return kept(order_by_degree(*map(row_sizes, parts), *in_degrees, vertices=g.num_vertices))


def _infer_order(*tables: TableSpec, vertices: int) -> TableSpec:
    return TableSpec(Range.of(vertices), {VALUE: Field.of(np.int32)})


def _order_tiling(call: Call) -> Tiling:
    sizes = max(spec.max_nbytes for spec in call.inputs if ROWS in spec.fields)
    workspace = 2 * sizes + (40 if call.on_gpu else 18) * call.attrs["vertices"]
    return Tiling(max(spec.max_nbytes for spec in call.inputs), workspace)


@operator(_infer_order, _order_tiling)
def order_by_degree(target: Target, *tables: Table, vertices: int) -> Table:
    """The position that each number stands for, from the rows' sizes and, if those differ, the in-degrees."""
    out = target.xp.zeros(vertices, np.float32)
    for table in tables:
        with store.holding():
            if ROWS in table.columns:
                out[table.array(target, ROWS)] += table.array(target, "size").astype(np.float32)
    with store.holding():
        keys = scan_keys(target, out, tables[-1].array(target, VALUE) if VALUE in tables[-1].columns else out)
    del out
    return Table.of(**{VALUE: keys.argsort(kind="stable").astype(np.int32)})


def renumbered(g: GraphState, transpose: Adjacency) -> GraphState:
    """The graph with its vertex tables lazily put in the transpose's order, under the keys that they had.

    The ids stay as they are unless the mask reads them, so formulas must not.
    """
    columns: dict[object, set[str]] = {key: set() for key in g.tables}
    masked = [leaf.args[0] for leaf in leaves(g.guards) if leaf.op in READS]
    for prop in (*masked, *(prop for name, prop in g.properties.items() if name != ID)):
        columns.get(prop.table, set()).add(prop.column)

    def moved(key: object, names: set[str]) -> Node:
        totals = [prop.column for prop in g.totals.values() if prop.table == key]
        return transpose.in_order(g.tables[key], sorted(names), totals)

    tables = {key: moved(key, names) if names else g.tables[key] for key, names in columns.items()}
    return replace(g, tables=tables, is_renumbered=True)
