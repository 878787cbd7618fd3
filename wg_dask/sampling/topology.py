"""A graph's live arcs in one direction as plain CSR arrays, held as tensors so that they fit any tier."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.arcs import arc_tables
from wg_dask.graph.arrange import arrange, partition_count
from wg_dask.graph.expressions import Expr, count, edge, position
from wg_dask.graph.partition import DST, OFFSETS, ROWS, SRC, row_count
from wg_dask.graph.per_vertex import reduce_graph, reduce_partitions
from wg_dask.graph.state import WEIGHT, GraphState
from wg_dask.ops.operator import Call, Tiling, operator, persist
from wg_dask.ops.row_index import INDEX, LIVE, numbered
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.ops.types import describe, is_number
from wg_dask.runtime.errors import DataError, DTypeError
from wg_dask.runtime.node import Node
from wg_dask.runtime.progress import progress
from wg_dask.runtime.schedule import fetch
from wg_dask.runtime.store import DEVICE
from wg_dask.tensor.access import View
from wg_dask.tensor.creation import create
from wg_dask.tensor.description import Description
from wg_dask.tensor.whole import Placement
from wg_kernels.language import Array
from wg_kernels.sampling.weights import running_weights, top_exponents
from wg_kernels.targets import Target, target_of
from wg_kernels.targets.base import index_dtype, to_numpy


class Arrays(NamedTuple):
    """A topology as a target's kernels address it, with None for each array that they cannot, or that it lacks."""

    indptr: Array
    indices: Array
    running: Array
    edge_ids: Array
    is_whole: bool


@dataclass(frozen=True)
class Topology:
    """Each row's arcs are in canonical order. With weights, those that weigh nothing are left out."""

    indptr: View
    indices: View
    running: View | None
    """The running sum of the weights as whole numbers, from 0, as uint64 bits."""
    edge_ids: View | None
    """None if an arc's number is its edge's id."""

    @property
    def vertices(self) -> int:
        return self.indptr.window.rows - 1

    @property
    def arcs(self) -> int:
        return self.indices.window.rows

    def reachable(self, target: Target) -> Arrays:
        views = {name: view for name, view in vars(self).items() if view}
        found = {name: array for name, view in views.items() if (array := view.reachable(target)) is not None}
        running = found["running"].view(np.uint64) if "running" in found else None
        return Arrays(
            found.get("indptr"), found.get("indices"), running, found.get("edge_ids"), len(found) == len(views)
        )


def gather_runs(view: View, target: Target, starts: Array, sizes: Array) -> Array:
    """The runs of one of a topology's arrays that have these starts and sizes, end to end."""
    xp, ends = target.xp, sizes.cumsum()
    places = xp.arange(int(ends[-1]) if len(ends) else 0)
    return view.gather(places + (starts - ends + sizes)[xp.searchsorted(ends, places, side="right")])


@progress("indexing")
def build_topology(g: GraphState, inward: bool, weight: str | None) -> Topology:
    if weight is not None and _has_zero_weight(g, weight):
        positive = g.resolve(edge(weight) > 0)
        g = replace(g, mask=positive if g.mask is None else g.mask & positive)
    is_plain = g.directed and not inward and g.mask is None
    parts, column = (list(tiles(g)), weight) if is_plain else (_rearranged(g, inward, weight), weight and WEIGHT)
    persist(parts, "arranging edges")
    degrees, scales = _measure(parts, g.num_vertices, column)
    arcs = sum(part.spec.rows.hi for part in parts)

    def tensor(rows: int, dtype: Any) -> View:
        return create(Description.check(rows, dtype), Placement())

    # In the order of their claim on the fastest tier.
    topology = Topology(
        tensor(g.num_vertices + 1, np.int64),
        tensor(arcs, np.int32),
        None if weight is None else tensor(arcs + 1, np.int64),
        None if is_plain else tensor(arcs, index_dtype(g.num_arcs)),
    )
    topology.indptr.between(1, g.num_vertices + 1).load(degrees.cumsum(out=degrees))
    start = carry = 0
    for part in parts:
        stop = start + part.spec.rows.hi
        views = {DST: topology.indices, INDEX: topology.edge_ids}
        fetch([part], functools.partial(_load, {n: view.between(start, stop) for n, view in views.items() if view}))
        if topology.running and stop > start:
            view = topology.running.between(start + 1, stop + 1)
            (carry,) = fetch([add_up_weights(part, scales, column=column)], functools.partial(_load_sums, view, carry))
        start = stop
    return topology


def _has_zero_weight(g: GraphState, name: str) -> bool:
    """Raises unless every live weight is a finite number of at least 0."""
    weights = g.resolve(edge(name))
    if not is_number(kind := g.edge_fields[name].type):
        raise DTypeError(f"weight must name numbers, but {name!r} holds {describe(kind)}")
    least, most = (
        reduce_graph(g, extreme) for extreme in (weights.astype("float64").min(), weights.astype("float64").max())
    )
    if least < 0 or most == np.inf:
        raise DataError(f"weights must be finite and at least 0, but {name!r} has {least if least < 0 else most}")
    return least == 0


def _rearranged(g: GraphState, inward: bool, weight: str | None) -> list[Node]:
    """Partitions of the live arcs, with their edges' ids. Those ids also put parallel arcs in canonical order."""
    near, far = (DST, SRC) if inward else (SRC, DST)
    columns: dict[str, Expr] = {SRC: position(near), DST: position(far)}
    columns[LIVE] = position(SRC) >= 0 if g.mask is None else g.mask
    tables = arc_tables(g, tiles(g), columns, [], g.listed_once)
    counted = () if g.directed else reduce_partitions(g, count(), g.listed_once)[1]
    arcs = list(numbered(tables, counted))
    if weight is not None:
        weights = arc_tables(g, tiles(g), {WEIGHT: edge(weight)}, [], [*g.listed_once, *g.guards])
        arcs = [join_columns(*pair) for pair in zip(arcs, weights, strict=True)]
    persist(arcs, "listing edges")
    mirror = not g.directed
    return arrange(arcs, g.num_vertices, partition_count(arcs, mirror, None), mirror)


@operator(lambda left, right: TableSpec(left.rows, {**left.fields, **right.fields}), lambda call: Tiling(0, 0))
def join_columns(target: Target, left: Table, right: Table) -> Table:
    return Table({**left.columns, **right.columns})


def _infer_summary(part: TableSpec, column: str | None) -> TableSpec:
    fields = {ROWS: Field.of(np.int32), "size": Field.of(np.int64), **({"top": Field.of(np.int32)} if column else {})}
    return TableSpec(Range(0, row_count(part)), fields)


def _weights_tiling(call: Call) -> Tiling:
    weighted = call.attrs["column"] is not None
    reads = 12 * row_count(call.inputs[0]) + 8 * call.rows * weighted + sum(s.max_nbytes for s in call.inputs[1:])
    return Tiling(reads, 2 * call.output.max_nbytes + 8 * call.rows * weighted)


@operator(_infer_summary, _weights_tiling)
def summarise_rows(target: Target, part: Table, column: str | None) -> Table:
    offsets = part.extras[OFFSETS].get(target)
    tops = {"top": top_exponents(target, part.array(target, column).astype(np.float64), offsets)} if column else {}
    return Table.of(rows=part.extras[ROWS].get(target).copy(), size=target.xp.diff(offsets), **tops)


@operator(lambda part, scales, column: TableSpec(part.rows, {WEIGHT: Field.of(np.uint64)}), _weights_tiling)
def add_up_weights(target: Target, part: Table, scales: Table, column: str) -> Table:
    own = scales.array(target, "scale")[part.extras[ROWS].get(target)]
    weights = part.array(target, column).astype(np.float64)
    return Table.of(**{WEIGHT: running_weights(target, weights, part.extras[OFFSETS].get(target), own)})


def _measure(parts: Sequence[Node], vertices: int, column: str | None) -> tuple[Any, Node]:
    """Each vertex's degree, and a table of the scales of their weights. A hub's row may lie in several parts."""
    degrees, scales = np.zeros(vertices, np.int64), np.zeros(vertices if column else 0, np.int32)
    for part in parts:
        ((rows, sizes, *tops),) = fetch([summarise_rows(part, column=column)], _on_host)
        degrees[rows] += sizes
        if tops:
            scales[rows] = np.maximum(scales[rows], tops[0])
    if column:
        scales += np.frexp(degrees)[1]
    table = Table.of(scale=scales)
    return degrees, Node.holding(table, table.spec)


def _on_host(table: Table) -> list[Any]:
    arrays = [column.values.peek() for column in table.columns.values()]
    with target_of(arrays[0]).active():
        return [*map(to_numpy, arrays)]


def _load(views: dict[str, View], part: Table) -> None:
    for name, view in views.items():
        values = part[name].values.peek(DEVICE)
        with target_of(values).active():
            view.load(values)


def _load_sums(view: View, carry: int, table: Table) -> int:
    """Load running sums that go on from ``carry``, and return the last."""
    sums = table[WEIGHT].values.peek(DEVICE)
    with target_of(sums).active():
        for start, stop in view.pieces():
            view.between(start, stop).load((sums[start:stop] + np.uint64(carry)).view(np.int64))
        return (int(sums[-1]) + carry) % 2**64
