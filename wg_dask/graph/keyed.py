"""Keyed reductions: each partition reduces to its distinct keys, a shuffle brings keys together, and each
output partition is merged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.expressions import Expr
from wg_dask.graph.keys import Key
from wg_dask.graph.partition import PLAN, ROWS, row_count
from wg_dask.graph.per_vertex import reduce_rows, rows_tiling, scan_rows, state_columns, states_of
from wg_dask.graph.reduction import Reduction
from wg_dask.graph.scan import Adjacency, Scan, by_partition, prepare
from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import result_partitions
from wg_dask.ops.dictionary import VALUE, decode
from wg_dask.ops.frames import frame_of_tables
from wg_dask.ops.operator import Call, Tiling, in_turn, kept, one_at_a_time, operator
from wg_dask.ops.shuffle import KEY, shuffle
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table, stack
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.block import Block
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_kernels import by_key
from wg_kernels.arrays import take
from wg_kernels.by_table import FIRST_BITS, reduce_in_table
from wg_kernels.pieces import plan_bytes
from wg_kernels.targets import Target
from wg_kernels.terms import apply, cast, scalar

GROUPS = "groups"
GROUPING_BYTES = 72
"""What sorting and planning take for each element that is grouped by key."""
MOST_SLOTS = 1 << 28


def _radix(known: Table) -> int:
    """How many codes a key has: its values, and null. Two keys make one code, in the base of the second."""
    return len(known) + 1


def _keyed_spec(rows: int, reduction: Reduction) -> TableSpec:
    return TableSpec(Range(0, rows), {KEY: Field.of(np.int64), **reduction.state_fields})


def _infer_groups(part: TableSpec, *tables: TableSpec, bound: int) -> TableSpec:
    rows, keys = row_count(part), min(row_count(part), bound)
    groups = TensorSpec.vector(4 * rows + plan_bytes(keys, rows))
    return TableSpec(Range(0, keys), {KEY: Field.of(np.int64)}, {GROUPS: groups})


def _groups_tiling(call: Call) -> Tiling:
    rows = row_count(call.inputs[0])
    return Tiling(4 * rows + sum(codes.max_nbytes for codes in call.inputs[1::2]), GROUPING_BYTES * rows)


@operator(_infer_groups, _groups_tiling)
def group_rows(target: Target, part: Table, *tables: Table, bound: int) -> Table:
    """Which rows of a partition share a key. ``tables`` are each key's codes and its dictionary, in turn."""
    rows = part.extras[ROWS].get(target)
    keys = target.xp.zeros(len(rows), np.int64)
    for codes, known in zip(tables[::2], tables[1::2], strict=True):
        keys *= _radix(known)
        keys += take(target, codes.array(target, VALUE), rows)
    groups = by_key.group(target, keys, math.prod(map(_radix, tables[1::2])))
    return Table({KEY: Column.of(groups.keys)}, {GROUPS: Block(groups._replace(keys=None))})


def _combine_tiling(call: Call) -> Tiling:
    copies = 3 if call.attrs["masked"] else 1
    return Tiling(call.input_bytes, copies * call.output.max_nbytes + call.rows // 16)


@operator(lambda states, groups, reduction, masked: _keyed_spec(groups.rows.hi, reduction), _combine_tiling)
def combine_rows(target: Target, states: Table, groups: Table, reduction: Reduction, masked: bool) -> Table:
    """A state for each key of a partition, from those of its rows."""
    grouping = groups.extras[GROUPS].get(target)._replace(keys=groups.array(target, KEY))
    merged = by_key.combine(target, grouping, states_of(target, states, reduction), reduction.reducer())
    table = Table({KEY: groups[KEY], **state_columns(merged, reduction)})
    return table.take(target, target.xp.flatnonzero(merged[-1])) if masked else table


def _infer_sweep(*inputs: TableSpec, scan: Scan, reduction: Reduction, most: int) -> TableSpec:
    return _keyed_spec(most, reduction)


def _sweep_tiling(call: Call) -> Tiling:
    scan, each = call.attrs["scan"], []
    for *inputs, groups in by_partition(call.inputs, scan.width + 1):
        rows = rows_tiling(replace(call, inputs=tuple(inputs)))
        each.append(Tiling(rows.reads + groups.max_nbytes, rows.workspace + 2 * groups.rows.hi * call.output.row_bytes))
    return one_at_a_time(each, 2 * call.output.max_nbytes)


@operator(_infer_sweep, _sweep_tiling)
def sweep_keys(target: Target, *inputs: Table, scan: Scan, reduction: Reduction, most: int) -> Table:
    """``reduce_rows`` and ``combine_rows`` on each partition in turn, end to end. Each one's groups end its inputs."""

    def reduce(each: Sequence[Table]) -> Table:
        states = reduce_rows.run(target, *each[:-1], scan=scan, reduction=reduction)
        return combine_rows.run(target, states, each[-1], reduction=reduction, masked=bool(scan.guards))

    return stack(target, in_turn(reduce, by_partition(inputs, scan.width + 1)))


def _outputs_for(rows: int, reduction: Reduction) -> int:
    return result_partitions(rows, GROUPING_BYTES + 6 * (8 + reduction.state_bytes))


def _shuffled(partials: list[Node], most: int, reduction: Reduction) -> list[Node]:
    return partials if len(partials) == 1 else shuffle(partials, _outputs_for(most, reduction), "one per run", most)


def _by_rows(g: GraphState, keys: Sequence[Key], reduction: Reduction) -> tuple[list[Node], int]:
    """Keys that belong to one end are the same along a row, so rows reduce first, with no atomics."""
    arcs, scan, inputs = scan_rows(g, keys[0].side, reduction, g.guards)
    # The groups go when either key or the partitions do.
    by_partitions = keys[0].codes[0].derived.setdefault((GROUPS, len(keys)), WeakKeyDictionary())
    shared, label = by_partitions.setdefault(inputs[0][0], WeakKeyDictionary()), keys[-1].codes[0]
    if label not in shared:
        tables = [node for key in keys for node in (arcs.in_order(key.codes[0], [VALUE]), key.known)]
        bound = math.prod(key.bound for key in keys)
        shared[label] = [kept(group_rows(part, *tables, bound=bound)) for part, *_ in inputs]
    pairs = list(zip(inputs, shared[label], strict=True))
    most = min(g.num_vertices + len(pairs), sum(groups.spec.rows.hi for groups in shared[label]))
    attrs = {"scan": scan, "reduction": reduction}
    if len(pairs) > 1 and len(settings().workers) <= 1 and _outputs_for(most, reduction) == 1:
        # One process has nothing to shuffle, and a task for each partition would slow the streaming of them.
        everything = [node for nodes, groups in pairs for node in (*nodes, groups)]
        return [sweep_keys(*everything, most=most, **attrs)], len(pairs)
    masked = bool(g.guards)
    partials = [
        combine_rows(reduce_rows(*n, **attrs), groups, reduction=reduction, masked=masked) for n, groups in pairs
    ]
    return _shuffled(partials, most, reduction), len(pairs)


def _infer_table(part: TableSpec, *tables: TableSpec, reduction: Reduction, bound: int, **attrs: Any) -> TableSpec:
    return _keyed_spec(min(part.rows.hi, bound), reduction)


def _table_tiling(call: Call) -> Tiling:
    slot_bytes = 2 * (8 + call.attrs["reduction"].state_bytes) + GROUPING_BYTES
    # Sized by the keys that can occur, though never too small to spread atomic updates over replicas.
    slots = min(MOST_SLOTS, call.budget // 2 // slot_bytes, max(4 * call.output.rows.hi, 1 << 20))
    # Only keys that can outgrow the first table may come to be sorted, which lists them for every arc.
    listed = call.rows * (call.output.row_bytes + 3) * (2 * call.output.rows.hi > min(slots // 2, 1 << FIRST_BITS))
    workspace = slots * slot_bytes + max(listed, call.output.max_nbytes) + call.output.max_nbytes
    return Tiling(call.attrs["scan"].reads(call), workspace, tile=slots)


@operator(_infer_table, _table_tiling)
def reduce_pairs(
    target: Target,
    part: Table,
    *tables: Table,
    scan: Scan,
    reduction: Reduction,
    codes: Sequence[Expr],
    bound: int,
    tile: int,
) -> Table:
    """A state for each key of a partition. After the scan's tables come the keys' dictionaries."""
    reducer, radixes = reduction.reducer(), [_radix(known) for known in tables[-len(codes) :]]
    keys, states = target.xp.empty(0, np.int64), reducer.blank(target, 0)
    inputs = scan.inputs(target, part, tables)
    if not scan.is_idle(inputs):
        coded, values, guards = scan.compiled(inputs, lambda s: [*map(s.terms, (codes, reduction.inputs, scan.guards))])
        key = scalar(0, np.int64)
        for code, radix in zip(coded, radixes, strict=True):
            key = apply("add", apply("multiply", key, scalar(radix, np.int64)), cast(code, np.int64))
        plan = part.extras[PLAN].get(target)
        keys, states = reduce_in_table(
            target, plan, key, math.prod(radixes), values, reducer, guards, tile, inputs, len(part)
        )
    return Table({KEY: Column.of(keys), **state_columns(states, reduction)})


def _by_table(g: GraphState, keys: Sequence[Key], reduction: Reduction) -> tuple[list[Node], int]:
    """Any other key changes along a row, so each arc updates a hash table."""
    on_vertices = {key.codes[0].key: key.codes[0] for key in keys if key.side != "edge"}
    on_edges = {key.codes[0].key: key.codes for key in keys if key.side == "edge"}
    g, codes = replace(g, tables={**g.tables, **on_vertices}), [key.code for key in keys]
    scan, inputs = prepare(g, Adjacency(tiles(g)), [*reduction.inputs, *codes], g.guards, on_edges)
    attrs = {"scan": scan, "reduction": reduction, "codes": codes, "bound": math.prod(k.bound for k in keys)}
    partials = [reduce_pairs(*nodes, *(key.known for key in keys), **attrs) for nodes in inputs]
    return _shuffled(partials, sum(partial.spec.rows.hi for partial in partials), reduction), len(partials)


def _infer_result(
    partial: TableSpec,
    *tables: TableSpec,
    keys: Mapping[str, Field],
    labelled: Sequence[Any],
    reduction: Reduction,
    merge: bool,
) -> TableSpec:
    sources = dict(zip(labelled, tables[len(keys) :], strict=True))
    outputs = {
        name: sources[o.labels.table].fields[o.labels.column] if o.labels else Field(o.type)
        for name, o in reduction.outputs.items()
    }
    return TableSpec(Range(0, partial.rows.hi), {**keys, **outputs})


def _result_tiling(call: Call) -> Tiling:
    state_bytes, known = call.attrs["reduction"].state_bytes, call.inputs[1 : 1 + len(call.attrs["keys"])]
    per_row = GROUPING_BYTES * call.attrs["merge"] + 2 * state_bytes + call.output.row_bytes + 32
    return Tiling(call.inputs[0].max_nbytes + sum(k.rows.hi * k.row_bytes for k in known), call.rows * per_row)


@operator(_infer_result, _result_tiling)
def finish_keys(
    target: Target,
    partial: Table,
    *tables: Table,
    keys: Mapping[str, Field],
    labelled: Sequence[Any],
    reduction: Reduction,
    merge: bool,
) -> Table:
    """One output partition. ``tables`` are the keys' dictionaries, then those that label string outputs."""
    codes, states, known = partial.array(target, KEY), states_of(target, partial, reduction), tables[: len(keys)]
    if merge:
        groups = by_key.group(target, codes, math.prod(map(_radix, known)))
        codes, states = groups.keys, by_key.combine(target, groups, states, reduction.reducer())
    split = [codes] if len(keys) == 1 else [codes // _radix(known[1]), codes % _radix(known[1])]
    columns = {
        name: decode(target, part, values, field.nullable)
        for (name, field), part, values in zip(keys.items(), split, known, strict=True)
    }
    return Table(columns | reduction.finish(target, states, dict(zip(labelled, tables[len(keys) :], strict=True))))


def keyed_tables(g: GraphState, keys: Sequence[Key], reduction: Reduction) -> list[Node]:
    """Lazy tables of the keys that have a live arc, rising, and the reduction of each."""
    along_rows = {key.side for key in keys} in ({"src"}, {"dst"})
    if along_rows and g.mask is not None:
        reduction = reduction.counting()
    partials, sources = (_by_rows if along_rows else _by_table)(g, keys, reduction)
    labelled = list({output.labels.table for output in reduction.outputs.values() if output.labels})
    tables = [*(key.known for key in keys), *(g.tables[table] for table in labelled)]
    attrs = {
        "keys": {key.name: key.field for key in keys},
        "labelled": labelled,
        "reduction": reduction,
        "merge": sources > 1,
    }
    return [finish_keys(partial, *tables, **attrs) for partial in partials]


def reduce_by_key(g: GraphState, keys: Sequence[Key], reduction: Reduction) -> Any:
    """``keyed_tables`` as a Dask frame."""
    return frame_of_tables("keyed", keyed_tables(g, keys, reduction), g.cudf)
