"""Find which vertices the live arcs connect, in one pass."""

from typing import Any

import numpy as np

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.expressions import position
from wg_dask.graph.partition import DST, PLAN, SRC
from wg_dask.graph.scan import Adjacency, Scan, prepare
from wg_dask.graph.scope import Scope
from wg_dask.graph.state import GraphState
from wg_dask.graph.workers import each_tile, most_read, on_each_worker
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.store import store
from wg_kernels.codegen import Code
from wg_kernels.graphs import forest
from wg_kernels.targets import Target

ENDS = position(SRC), position(DST)


def _infer(*inputs: TableSpec, name: str, vertices: int, **attrs: Any) -> TableSpec:
    return TableSpec(Range.of(vertices), {name: Field.of(np.int32)})


def _tiling(call: Call) -> Tiling:
    return Tiling(most_read(call, call.attrs["scan"], call.inputs), 2 * call.output.max_nbytes)


@operator(_infer, _tiling)
def grow_forest(target: Target, *inputs: Table, scan: Scan, name: str, vertices: int) -> Table:
    def make(scope: Scope) -> Code:
        return forest.uniting_code(scope.term(ENDS[0]), scope.term(ENDS[1]), scope.terms(scan.guards))

    parents = target.xp.arange(vertices, dtype=np.int32)
    for tile in each_tile(target, scan, inputs):
        forest.unite_arcs(target, parents, tile.part.extras[PLAN].get(target), scan.compiled(tile, make), tile)
    return Table.of(**{name: forest.roots(target, parents)})


@operator(_infer, lambda call: Tiling(call.output.max_nbytes, 2 * call.output.max_nbytes))
def merge_forests(target: Target, *forests: Table, name: str, vertices: int) -> Table:
    parents = target.xp.arange(vertices, dtype=np.int32)
    for table in forests:
        with store.holding():
            forest.unite_forests(target, parents, table.array(target, name))
    return Table.of(**{name: forest.roots(target, parents)})


def connect(g: GraphState, name: str) -> GraphState:
    """Lazily add a property: the least position that each vertex is connected to, by arcs in either direction."""
    scan, inputs = prepare(g, Adjacency(tiles(g)), ENDS, [*g.listed_once, *g.guards])
    attrs = {"name": name, "vertices": g.num_vertices}
    forests = on_each_worker(grow_forest, inputs, scan=scan, **attrs)
    return g.with_table(forests[0] if len(forests) == 1 else merge_forests(*forests, **attrs))
