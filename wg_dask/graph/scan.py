"""Run a formula over every arc: which tables a partition's task needs, and how it reads them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wg_dask.graph.expressions import READS, Expr, check_sides, conjuncts, leaves, side_of
from wg_dask.graph.partition import DST, PLAN, ROWS, SRC, row_count
from wg_dask.graph.scope import Inputs, Scope, Slot, block_operand, new_token, remembered
from wg_dask.graph.state import ARCS, GraphState
from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import TableSpec
from wg_dask.ops.table import Table
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.store import DEVICE, HOST
from wg_kernels.fold import Fold, one_segment
from wg_kernels.reducers import componentwise
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, SEGMENT, Term, load, scalar

POSITIONS = ("position", "numbered")
POSITION_OF = block_operand(np.int32, lambda inputs: inputs.tables[POSITIONS][VALUE].values)
NEAR_ENDS = block_operand(np.int32, lambda inputs: inputs.part.extras[ROWS])
FAR_ENDS = block_operand(np.int32, lambda inputs: inputs.part[DST].values)


@dataclass(frozen=True)
class Adjacency:
    """A graph's arcs, grouped into rows by their end on ``side``."""

    parts: Sequence[Node]
    side: str = SRC
    positions: Node | None = None
    """If the vertices are renumbered: the position that each number stands for."""
    numbers: Node | None = None
    """And the reverse."""

    def in_order(self, table: Node, names: Sequence[str], extras: Sequence[str] = ()) -> Node:
        """These columns of a vertex table, with a row for each of the numbers that the arcs hold."""
        return take_rows(table, self.positions, names=names, extras=extras) if self.positions else table

    def by_position(self, table: Node, names: Sequence[str]) -> Node:
        """The reverse of ``in_order``, with all the extras."""
        return take_rows(table, self.numbers, names=names, extras=[*table.spec.extras]) if self.numbers else table


def by_partition(inputs: Sequence[Any], width: int) -> list[tuple[Any, ...]]:
    """The inputs of an operator that takes ``width`` of them for each partition."""
    return [tuple(inputs[start : start + width]) for start in range(0, len(inputs), width)]


def columns_read(exprs: Iterable[Expr]) -> dict[Slot, list[str]]:
    found: dict[Slot, dict[str, None]] = defaultdict(dict)
    for leaf in leaves(exprs):
        if leaf.op in READS:
            found[leaf.op, leaf.args[0].table][leaf.args[0].column] = None
    return {slot: list(names) for slot, names in found.items()}


def bytes_read(columns: Mapping[Slot, Sequence[str]], specs: Iterable[TableSpec]) -> int:
    read = ((spec, names) for ((side, _), names), spec in zip(columns.items(), specs, strict=False) if side != "total")
    return sum(spec.rows.hi * spec.fields[name].row_bytes for spec, names in read for name in names)


@dataclass(frozen=True)
class Scan:
    """The attribute that tells an edge operator how to read. Its inputs are a partition, then a table for
    each of ``columns``."""

    side: str
    guards: tuple[Expr, ...]
    columns: Mapping[Slot, Sequence[str]]
    reads_far_ends: bool
    token: str = field(default_factory=new_token)

    def reads(self, call: Call) -> int:
        """The bytes that the task fetches."""
        part = call.inputs[0]
        index = part.extras[PLAN].max_nbytes + 4 * row_count(part) + 4 * call.rows * self.reads_far_ends
        return index + bytes_read(self.columns, call.inputs[1:])

    @property
    def width(self) -> int:
        """The number of inputs for one partition."""
        return 1 + len(self.columns)

    def inputs(self, target: Target, part: Table, tables: Sequence[Table]) -> Inputs:
        return Inputs(target, dict(zip(self.columns, tables, strict=False)), part)

    def scope(
        self,
        specs: Iterable[TableSpec],
        row: Term = SEGMENT,
        near: Term | None = None,
        far: Term | None = None,
        state: Term | None = None,
    ) -> Scope:
        """A kernel that finds an arc's ``near`` or ``far`` end for itself, or has a ``state`` to show, names them."""
        near, far = near or load(NEAR_ENDS, row), far or load(FAR_ENDS, ELEMENT)
        # Each side may be given its own few columns of one table.
        by_key: dict[Any, TableSpec] = {}
        for (_, key), spec in zip(self.columns, specs, strict=False):
            seen = by_key.get(key, spec)
            by_key[key] = TableSpec(spec.rows, {**seen.fields, **spec.fields}, {**seen.extras, **spec.extras})
        rows = {SRC: far, DST: far, self.side: near}
        positions = {side: load(POSITION_OF, row) for side, row in rows.items()} if POSITIONS in self.columns else rows
        return Scope(by_key, rows, positions, [state] if state else [])

    def compiled[T](self, inputs: Inputs, make: Callable[[Scope], T], row: Term = SEGMENT, **terms: Term) -> T:
        """What ``make`` gives, once for all the partitions that have nulls in the same columns."""
        nulls = tuple(not column.valid for table in inputs.tables.values() for column in table.columns.values())
        return remembered(
            (self.token, row, nulls, *terms),
            lambda: make(self.scope((t.spec for t in inputs.tables.values()), row, **terms)),
        )

    def is_idle(self, inputs: Inputs) -> bool:
        """Whether no row can pass the guards, which spares fetching arcs that are not resident."""
        target, part = inputs.target, inputs.part
        if not self.guards or part[DST].values.tier == (HOST if target.name == "cpu" else DEVICE):
            return False
        on_rows = [c for c in conjuncts(self.guards) if {side_of(x) for x in leaves([c])} <= {self.side, "constant"}]
        if not on_rows:
            return False
        counter = componentwise(["add"], [np.dtype(np.int64)])
        count = self.compiled(inputs, lambda scope: Fold([scalar(1, np.int64)], counter, scope.terms(on_rows)), ELEMENT)
        active = counter.blank(target, 1)
        count(target, one_segment(target, len(part.extras[ROWS])), active, inputs)
        return not active[0][0]


def prepare(
    g: GraphState,
    adjacency: Adjacency,
    exprs: Sequence[Expr],
    guards: Sequence[Expr],
    edge_tables: Mapping[Any, Sequence[Node]] | None = None,
) -> tuple[Scan, list[list[Node]]]:
    """The scan that reads these resolved expressions, and its inputs for each partition.

    ``edge_tables`` are further tables of edge columns, one for each partition, by their key.
    """
    far, everything = (DST if adjacency.side == SRC else SRC), [*exprs, *guards]
    check_sides(everything, on_edges=True)
    columns, per_part = columns_read(everything), {ARCS: adjacency.parts, **(edge_tables or {})}
    if adjacency.positions and any(leaf.op == "position" for leaf in leaves(everything)):
        columns[POSITIONS], per_part[POSITIONS[1]] = [VALUE], [adjacency.positions] * len(adjacency.parts)

    def source(side: str, key: Any) -> Sequence[Node]:
        if side in ("edge", "position"):
            return per_part[key]
        table, names = g.tables[key], columns[side, key]
        if side != "total" and not g.is_renumbered:
            table = adjacency.in_order(table, names)
        elif side != "total" and len(settings().workers) > 1:
            # Each worker is sent the table, so it should have no more than is read.
            table = pick_columns(table, names=names)
        return [table] * len(adjacency.parts)

    reads_far_ends = any(side_of(leaf) == far for leaf in leaves(everything))
    scan = Scan(adjacency.side, tuple(guards), columns, reads_far_ends)
    return scan, [list(inputs) for inputs in zip(adjacency.parts, *(source(*slot) for slot in columns), strict=True)]


@operator(lambda table, names: TableSpec(table.rows, table.select(names).fields), lambda call: Tiling(0, 0))
def pick_columns(target: Target, table: Table, names: Sequence[str]) -> Table:
    return table.select(names)


def _infer_take(table: TableSpec, rows: TableSpec, names: Sequence[str], extras: Sequence[str] = ()) -> TableSpec:
    return TableSpec(rows.rows, table.select(names).fields, {name: table.extras[name] for name in extras})


def _take_tiling(call: Call) -> Tiling:
    read = call.inputs[0].select(call.attrs["names"])
    return Tiling(
        read.max_nbytes + call.inputs[1].max_nbytes - read.label_bytes, call.output.max_nbytes - read.label_bytes
    )


@operator(_infer_take, _take_tiling)
def take_rows(target: Target, table: Table, rows: Table, names: Sequence[str], extras: Sequence[str] = ()) -> Table:
    """The named columns at the rows listed in the one column of ``rows``, and these extras as they are."""
    (order,) = rows.columns.values()
    taken = table.select(names).take(target, order.values.get(target))
    return Table(taken.columns, {name: table.extras[name] for name in extras})
