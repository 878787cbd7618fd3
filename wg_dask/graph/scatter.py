"""Keyed reductions whose keys are positions, so that the result is a vertex property and needs no shuffle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.expressions import Aggregate, Expr, position
from wg_dask.graph.partition import DST, PLAN
from wg_dask.graph.reduction import UFUNCS
from wg_dask.graph.scan import Adjacency, Scan, bytes_read, columns_read, prepare
from wg_dask.graph.scope import Inputs, Scope, Slot, new_token, remembered
from wg_dask.graph.state import GraphState
from wg_dask.graph.workers import each_tile, merged, most_read, on_each_worker
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_kernels.fold import Fold, Store, one_segment
from wg_kernels.language import Array
from wg_kernels.reducers import componentwise, wide
from wg_kernels.targets import Target
from wg_kernels.terms import Operand

ATOMICS = {"sum": "fetch_add", "min": "fetch_min", "max": "fetch_max"}


@dataclass(frozen=True)
class Scatter:
    name: str
    how: str
    dtype: np.dtype[Any]
    pairs: Sequence[tuple[Expr, Expr]]
    """Each key, and the value that goes there."""
    guards: Sequence[Expr]
    vertices: int
    token: str = field(default_factory=new_token)

    @classmethod
    def of(cls, g: GraphState, name: str, pairs: Sequence[tuple[Expr, Aggregate]], guards: Sequence[Expr]) -> "Scatter":
        resolved = [(g.resolve(key), g.resolve(each.value)) for key, each in pairs if each.value is not None]
        dtype = wide(g.types().term(resolved[0][1]).dtype)
        return cls(name, pairs[0][1].how, dtype, resolved, [*map(g.resolve, guards)], g.num_vertices)

    @property
    def exprs(self) -> list[Expr]:
        return [*(expr for pair in self.pairs for expr in pair), *self.guards]

    def blank(self, target: Target) -> Array:
        return componentwise([UFUNCS[self.how]], [self.dtype]).blank(target, self.vertices)[0]

    def fold(self, scope: Scope) -> Fold:
        output = Operand(self.dtype, lambda inputs: inputs.outputs[0])
        stores = [Store(output, scope.term(value), scope.term(key), ATOMICS[self.how]) for key, value in self.pairs]
        return Fold(guards=scope.terms(self.guards), stores=stores)


def _infer(*inputs: TableSpec, scatter: Scatter, **attrs: Any) -> TableSpec:
    return TableSpec(Range.of(scatter.vertices), {scatter.name: Field.of(scatter.dtype)})


def _vertices_tiling(call: Call) -> Tiling:
    nbytes = call.output.max_nbytes
    return Tiling(bytes_read(call.attrs["columns"], call.inputs) + nbytes * bool(call.attrs["onto"]), nbytes)


@operator(_infer, _vertices_tiling)
def scatter_vertices(
    target: Target, *tables: Table, scatter: Scatter, columns: Mapping[Slot, Sequence[str]], onto: str | None
) -> Table:
    """If it starts from the column ``onto``, the table that has that comes last."""
    read = dict(zip(columns, tables, strict=False))
    fold = remembered(scatter.token, lambda: scatter.fold(Scope({key: t.spec for (_, key), t in read.items()})))
    output = tables[-1].array(target, onto).copy() if onto else scatter.blank(target)
    fold(target, one_segment(target, scatter.vertices), inputs=Inputs(target, read, None, [output]))
    return Table.of(**{scatter.name: output})


def reduce_by_position(
    g: GraphState, name: str, *pairs: tuple[Expr, Aggregate], guards: Sequence[Expr] = (), update: bool = False
) -> GraphState:
    """Lazily add a property that reduces the values of the vertices that pass ``guards``, each at its key.

    The aggregates are all sums, or all mins or maxes of integers. With ``update``, the property is there
    already, in 64 bits, and is reduced with them.
    """
    scatter, onto = Scatter.of(g, name, pairs, guards), g.properties[name] if update else None
    columns = columns_read(scatter.exprs)
    tables = [g.tables[key] for _, key in columns] + ([g.tables[onto.table]] if onto else [])
    return g.with_table(scatter_vertices(*tables, scatter=scatter, columns=columns, onto=onto and onto.column))


@operator(_infer, lambda call: Tiling(most_read(call, call.attrs["scan"], call.inputs), call.output.max_nbytes))
def scatter_arcs(target: Target, *inputs: Table, scatter: Scatter, scan: Scan) -> Table:
    output = scatter.blank(target)
    for tile in each_tile(target, scan, inputs):
        plan = tile.part.extras[PLAN].get(target)
        scan.compiled(tile, scatter.fold)(target, plan, inputs=tile._replace(outputs=[output]))
    return Table.of(**{scatter.name: output})


def reduce_at_destinations(g: GraphState, name: str, aggregate: Aggregate, guards: Sequence[Expr] = ()) -> GraphState:
    """``reduce_per_vertex`` by destination, for a single pass: slower, but with no transpose to build."""
    scatter = Scatter.of(g, name, [(position(DST), aggregate)], [*g.guards, *guards])
    scan, inputs = prepare(g, Adjacency(tiles(g)), scatter.exprs, scatter.guards)
    tables = on_each_worker(scatter_arcs, inputs, scatter=scatter, scan=scan)
    return g.with_table(merged(tables, {name: UFUNCS[scatter.how]}))
