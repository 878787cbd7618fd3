"""List a partition's arcs as a plain table, with columns computed from expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wg_dask.graph.expressions import READS, Expr, position
from wg_dask.graph.partition import DST, PLAN, SRC
from wg_dask.graph.scan import Adjacency, Scan, prepare
from wg_dask.graph.scope import Scope, output_stores
from wg_dask.graph.state import GraphState
from wg_dask.graph.values import Value
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.block import Block
from wg_dask.runtime.node import Node
from wg_kernels.fold import Fold
from wg_kernels.targets import Target
from wg_kernels.terms import scalar

ENDS = {SRC: position(SRC), DST: position(DST)}
"""The columns from which arcs can be arranged in partitions again."""


def _infer(
    part: TableSpec, *tables: TableSpec, scan: Scan, computed: Mapping[str, Expr], copied: Sequence[str]
) -> TableSpec:
    specs = dict(zip(scan.columns, tables, strict=True))

    def field(expr: Expr) -> Field:
        if expr.op in READS:
            return replace(specs[expr.op, expr.args[0].table].fields[expr.args[0].column], nullable=False)
        return Field(scan.scope(tables).value(expr).type)

    fields = {name: field(expr) for name, expr in computed.items()} | {n: part.fields[n] for n in copied}
    return TableSpec(Range(0, part.rows.hi) if scan.guards else part.rows, fields)


def _tiling(call: Call) -> Tiling:
    scan, row_bytes = call.attrs["scan"], call.output.row_bytes
    copied = call.inputs[0].select(call.attrs["copied"]).row_bytes
    return Tiling(scan.reads(call) + call.rows * copied, call.rows * (2 * row_bytes + 17 if scan.guards else row_bytes))


@operator(_infer, _tiling)
def list_arcs(
    target: Target, part: Table, *tables: Table, scan: Scan, computed: Mapping[str, Expr], copied: Sequence[str]
) -> Table:
    """The arcs that pass the guards, in order: the ``computed`` columns, then the ``copied`` attributes."""

    def make(scope: Scope) -> tuple[Fold, list[Value]]:
        values = [scope.value(expr) for expr in computed.values()]
        terms = [value.term for value in values] + [scalar(True, np.bool_)] * bool(scan.guards)
        return Fold(guards=scope.terms(scan.guards), stores=output_stores(terms)), values

    xp, inputs = target.xp, scan.inputs(target, part, tables)
    fold, values = scan.compiled(inputs, make)
    arrays = [xp.empty(len(part), value.term.dtype) for value in values]
    passed = [xp.zeros(len(part), np.bool_)] if scan.guards else []
    fold(target, part.extras[PLAN].get(target), inputs=inputs._replace(outputs=arrays + passed))
    columns = {
        name: Column(
            v.type, Block(array), None, v.source and inputs.tables[e.op, v.source.table][v.source.column].labels
        )
        for (name, e), v, array in zip(computed.items(), values, arrays, strict=True)
    }
    table = Table({**columns, **part.select(copied).columns})
    return table.take(target, xp.flatnonzero(passed[0])) if passed else table


def arc_tables(
    g: GraphState, parts: Sequence[Node], computed: Mapping[str, Expr], copied: Sequence[str], guards: Sequence[Expr]
) -> list[Node]:
    """A table of arcs for each of the graph's ``parts``."""
    computed = {name: g.resolve(expr) for name, expr in computed.items()}
    scan, inputs = prepare(g, Adjacency(parts), list(computed.values()), [g.resolve(guard) for guard in guards])
    return [list_arcs(*nodes, scan=scan, computed=computed, copied=tuple(copied)) for nodes in inputs]
