"""Graphs made from graphs: filtered, induced on some vertices, or undirected."""

from dataclasses import replace
from typing import Any

import numpy as np

from wg_dask.graph.adjacency import invert_rows, tiles
from wg_dask.graph.arcs import ENDS, arc_tables
from wg_dask.graph.arrange import choose_duplicates
from wg_dask.graph.build import Recipe, partitions
from wg_dask.graph.expressions import ID, Expr, Property, check_sides, leaves, position, reverse, side_of, where
from wg_dask.graph.ids import check_comparable, find_positions
from wg_dask.graph.partition import DST, SRC
from wg_dask.graph.sources import load_values
from wg_dask.graph.state import GraphState
from wg_dask.ops.dictionary import VALUE, dictionary, index_values
from wg_dask.ops.operator import Call, Tiling, operator, persist
from wg_dask.ops.spec import TableSpec
from wg_dask.ops.table import Table, stack
from wg_dask.ops.types import describe
from wg_dask.runtime.errors import DTypeError
from wg_dask.runtime.node import Node
from wg_kernels.targets import Target


def filtered(g: GraphState, condition: Any) -> GraphState:
    if not isinstance(condition, Expr):
        raise DTypeError(f"filter takes an expression such as wg.edge('weight') > 0.5, not {condition!r:.80}")
    check_sides([condition], on_edges=True)
    mask = g.resolve(condition)
    # Resolved again under itself, so that `x.notna() & (x > 0)` is no error.
    mask = replace(g, mask=mask if g.mask is None else g.mask & mask).resolve(condition)
    if g.types().term(mask).dtype != np.bool_:
        raise DTypeError(f"filter takes a condition, but {mask!r} gives {describe(g.types().value(mask).type)}")
    if not g.directed and any(side_of(leaf) in (SRC, DST) for leaf in leaves([mask])):
        # Both arcs of an edge must agree, so both ask about the edge as `edges` lists it.
        mask = where(position(SRC) <= position(DST), mask, reverse(mask))
    return restricted(g, mask)


def restricted(g: GraphState, condition: Expr) -> GraphState:
    """The graph with only the arcs on which the condition holds, whether or not it does on their reverses."""
    mask = g.resolve(condition)
    return replace(g, mask=mask if g.mask is None else g.mask & mask)


def locate(g: GraphState, ids: Any, name: str = "ids") -> list[Node]:
    """Lazy tables of the positions of the user's ids, in a column called ``name``."""
    chunks = load_values(ids, name)
    check_comparable(chunks, name, name, g.ids)
    return [find_positions(chunk, g.ids, names=[name], unknown="{} is not a vertex of the graph") for chunk in chunks]


def _infer_subset(table: TableSpec, rows: TableSpec, name: str) -> TableSpec:
    return TableSpec(rows.rows, table.select([name]).fields)


def _subset_tiling(call: Call) -> Tiling:
    read = call.inputs[0].select([call.attrs["name"]]).max_nbytes
    return Tiling(read + call.inputs[1].max_nbytes, 4 * call.output.max_nbytes + 32 * call.output.rows.hi)


@operator(_infer_subset, _subset_tiling)
def take_vertices(target: Target, table: Table, rows: Table, name: str) -> Table:
    """Some rows of a vertex property, with no label that they do not use."""
    taken = table.select([name]).take(target, rows.array(target, VALUE))
    column = stack(target, [taken], [(0, len(taken))])[name].without_idle_mask(target)
    return Table({name: column})


def induced(g: GraphState, ids: Any) -> GraphState:
    chosen = dictionary(locate(g, ids), ["ids"], persist)
    persist([chosen])
    subsets = {
        name: take_vertices(g.tables[prop.table], chosen, name=prop.column) for name, prop in g.properties.items()
    }
    subsets[ID] = index_values(subsets[ID])
    persist(list(subsets.values()))
    numbers = invert_rows(chosen, size=g.num_vertices)
    ends = {side: Expr(side, Property(numbers.key, VALUE, VALUE)) for side in (SRC, DST)}
    guards = [*g.listed_once, ends[SRC] >= 0, ends[DST] >= 0, *g.guards]
    arcs = arc_tables(
        replace(g, tables={**g.tables, numbers.key: numbers}), tiles(g), ends, list(g.edge_fields), guards
    )
    persist(arcs, "selecting edges")
    new_ids = subsets.pop(ID)
    parts = partitions(arcs, new_ids, Recipe({}, g.directed, "keep", None))
    result = GraphState.of(new_ids, parts, g.directed, g.cudf)
    for table in subsets.values():
        result = result.with_table(table)
    return result


def undirected(g: GraphState, duplicates: str | None) -> GraphState:
    if not g.directed and duplicates is None:
        return g
    recipe = Recipe({}, False, choose_duplicates(duplicates, False, list(g.edge_fields)), len(g.parts))
    arcs = arc_tables(g, tiles(g), ENDS, list(g.edge_fields), [*g.listed_once, *g.guards])
    return g.with_parts(partitions(arcs, g.ids, recipe), directed=False)
