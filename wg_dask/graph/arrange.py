"""From tables of arcs in any order to partitions: mirror, shuffle, sort, settle duplicates, compress."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.graph.partition import DST, SRC, arcs_per_tile, attributes, make_partition, partition_spec, row_count
from wg_dask.graph.state import WEIGHT
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.shuffle import KEY, cut_piece, shuffle
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.ops.types import storage_dtype
from wg_dask.runtime.config import DEVICE_TILE_SHARE, settings
from wg_dask.runtime.errors import ArgumentError, DataError
from wg_dask.runtime.node import Node
from wg_kernels import csr
from wg_kernels.arrays import bits_for, differs, run_offsets, take
from wg_kernels.buckets import sorted_copy
from wg_kernels.fold import Fold
from wg_kernels.language import Array
from wg_kernels.pieces import plan_pieces
from wg_kernels.reducers import componentwise, wide
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, load

COMBINERS = {"sum": "add", "min": "minimum", "max": "maximum"}
DUPLICATES = ("keep", "merge", *COMBINERS)
MERGED = "merged"
"""The note on a graph's first partition that says that it has no parallel arcs."""


class DisagreementError(DataError):
    """Carries the positions of a pair whose rows cannot be merged, for the caller to name."""


def choose_duplicates(duplicates: str | None, directed: bool, names: Sequence[str]) -> str:
    """The rule for parallel edges that have these attributes."""
    if duplicates is None:
        return "keep" if directed else "merge"
    if duplicates not in DUPLICATES:
        raise ArgumentError(f"duplicates must be one of {', '.join(DUPLICATES)}, not {duplicates!r}")
    if duplicates in COMBINERS and list(names) != [WEIGHT]:
        others = [name for name in names if name != WEIGHT]
        problem = f"cannot combine the attributes {others}" if others else "the graph has none: use 'merge'"
        raise ArgumentError(f"duplicates={duplicates!r} combines weights, and {problem}")
    return duplicates


def _without_key(table: Table) -> Table:
    return table.select([name for name in table.columns if name not in (SRC, DST, KEY)])


def _sort_bytes(call: Call) -> int:
    """The scratch, for each arc, of sorting keys with or without their order."""
    if len(call.output.fields) > 1:
        return 44 if call.on_gpu else 36
    return 17 if call.on_gpu else 8


def _infer_pack(arcs: TableSpec, vertices: int, mirror: bool, sort: bool) -> TableSpec:
    rows = Range(arcs.rows.lo, arcs.rows.hi * (1 + mirror))
    return TableSpec(rows, {KEY: Field.of(np.uint64), **attributes(arcs)})


def _pack_tiling(call: Call) -> Tiling:
    mirror, sort = call.attrs["mirror"], call.attrs["sort"]
    per_arc = call.output.row_bytes * (1 + sort) + max(24 * mirror, _sort_bytes(call) * sort)
    return Tiling(call.input_bytes, call.output.rows.hi * per_arc)


@operator(_infer_pack, _pack_tiling)
def pack_arcs(target: Target, arcs: Table, vertices: int, mirror: bool, sort: bool) -> Table:
    """Replace the ends' positions with one key. ``mirror`` adds the reverse of each arc but the loops."""
    xp, bits, rest = target.xp, bits_for(vertices), _without_key(arcs)
    src, dst = arcs.array(target, SRC), arcs.array(target, DST)
    if mirror:
        twice = xp.flatnonzero(src != dst)
        src, dst = xp.concatenate([src, take(target, dst, twice)]), xp.concatenate([dst, take(target, src, twice)])
        rest = rest.take(target, xp.concatenate([xp.arange(len(arcs)), twice])) if rest.columns else rest
        del twice
    keys = csr.pack(target, src, dst, bits)
    del src, dst
    if sort and rest.columns:
        keys, order = target.sort_with_order(keys, 2 * bits)
        rest = rest.take(target, order)
    elif sort:
        target.sort(keys)
    return Table({KEY: Column.of(keys), **rest.columns})


def _infer_partition(arcs: TableSpec, vertices: int, duplicates: str, ordered: bool, tuned_for: str) -> TableSpec:
    fields = {name: field for name, field in arcs.fields.items() if name != KEY}
    if duplicates == "sum":
        fields[WEIGHT] = Field.of(wide(storage_dtype(fields[WEIGHT].type)))
    return partition_spec(arcs.rows if duplicates == "keep" else Range(0, arcs.rows.hi), vertices, fields)


def _partition_tiling(call: Call) -> Tiling:
    attrs = call.output.row_bytes - 4
    per_arc = 14 + 2 * attrs if call.attrs["duplicates"] == "keep" else 42 + 2 * attrs
    index = 64 * row_count(call.output)
    # Breaking ties takes more, and every arc may have one.
    sorting = _sort_bytes(call) + (16 if call.on_gpu else 20) * (call.attrs["ordered"] and attrs > 0)
    return Tiling(call.input_bytes, max(call.rows * sorting, call.rows * per_arc + index))


@operator(_infer_partition, _partition_tiling)
def compress_arcs(target: Target, arcs: Table, vertices: int, duplicates: str, ordered: bool, tuned_for: str) -> Table:
    """A partition of packed arcs. Unless ``ordered``, parallel arcs stay in any order."""
    bits, keys, rest = bits_for(vertices), arcs.array(target, KEY), _without_key(arcs)
    if rest.columns:
        # Whole numbers combine alike in any order.
        ranked = ordered and not (duplicates in COMBINERS and pa.types.is_integer(rest[WEIGHT].type))
        keys, order = csr.sort_arcs(target, keys, 2 * bits, _comparands(target, rest) if ranked else [])
        rest = rest.take(target, order)
        del order
    else:
        keys = sorted_copy(target, keys, 2 * bits)
    if duplicates != "keep":
        keys, rest = _settle_duplicates(target, keys, rest, duplicates, bits)
    rows = csr.compress(target, keys, bits)
    del keys
    return make_partition(target, rows, rest.columns, tuned_for)


def _comparands(target: Target, table: Table) -> list[Array]:
    """Arrays that order rows by their attributes, nulls last."""
    arrays = []
    for column in table.columns.values():
        arrays += [~column.valid.get(target)] if column.valid else []
        arrays.append(column.values.get(target))
    return arrays


def _settle_duplicates(target: Target, keys: Array, rest: Table, how: str, bits: int) -> tuple[Array, Table]:
    first = differs(target, keys)
    offsets = run_offsets(target, first)
    if how == "merge":
        for array in _comparands(target, rest):
            clashes = target.xp.flatnonzero(differs(target, array) & ~first)
            if len(clashes):
                raise DisagreementError(*divmod(int(keys[clashes[0]]), 1 << bits))
        rest = rest.take(target, offsets[:-1])
    else:
        weights = rest.array(target, WEIGHT)
        reducer = componentwise([COMBINERS[how]], [wide(weights.dtype)])
        (combined,) = state = reducer.blank(target, len(offsets) - 1)
        Fold([load(weights, ELEMENT)], reducer)(target, plan_pieces(target, offsets), state)
        if combined.dtype.kind == "f" and target.xp.isnan(combined).any():
            raise DataError("duplicates='sum' adds an infinite weight to its negative, which has no value")
        column = Column.of(combined if how == "sum" else combined.astype(weights.dtype))
        rest = Table({WEIGHT: column if how == "sum" else Column(rest[WEIGHT].type, column.values)})
    return take(target, keys, offsets[:-1]), rest


def partition_count(arcs: Sequence[Node], mirror: bool, least: int | None) -> int:
    """At least the count asked for, else one for each worker; and enough for each to fit the budget."""
    spec, workers = TableSpec.stack(node.spec for node in arcs), max(len(settings().workers), 1)
    needed = -(-spec.rows.hi * (1 + mirror) // arcs_per_tile(attributes(spec)))
    return least if least and least >= needed else workers * max(1, -(-needed // workers))


def _packed(arcs: Node, **attrs: Any) -> list[Node]:
    """In several runs if need be: a table that was listed from a full tile may gain columns, and be mirrored."""
    where = settings()
    tiles = pack_arcs.tiling(pack_arcs.call([arcs.spec], attrs, where)).bound / where.tile_memory
    count = math.ceil(tiles) if tiles > 1 / DEVICE_TILE_SHARE else 1
    pieces = [arcs] if count == 1 else [cut_piece(arcs, piece=i, count=count) for i in range(count)]
    return [pack_arcs(piece, **attrs) for piece in pieces]


def arrange(
    arcs: list[Node], vertices: int, count: int, mirror: bool = False, duplicates: str = "keep", ordered: bool = True
) -> list[Node]:
    """``count`` partitions of tables that hold the positions ``SRC`` and ``DST``, and attributes.

    It empties the list, so that each table can go as soon as it has been used.
    """
    runs = [run for node in arcs for run in _packed(node, vertices=vertices, mirror=mirror, sort=count > 1)]
    must_meet = duplicates != "keep" or (ordered and attributes(arcs[0].spec))
    arcs.clear()
    options: dict[str, Any] = {"duplicates": duplicates, "ordered": ordered, "tuned_for": settings().target_name}
    gathered = shuffle(runs, count, "together" if must_meet else "split")
    parts = [compress_arcs(node, vertices=vertices, **options) for node in gathered]
    parts[0].notes.update({"tuned_for": settings().target_name, MERGED: duplicates != "keep"})
    return parts
