"""Arcs in compressed rows: packing them into sortable keys, sorting, and compressing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wg_kernels.arrays import differs, run_offsets, take
from wg_kernels.compiler.kernel import kernel
from wg_kernels.fold import Fold, Store
from wg_kernels.language import Array, In, Out, items
from wg_kernels.pieces import Plan, offsets_of
from wg_kernels.targets import Target
from wg_kernels.targets.base import index_dtype
from wg_kernels.terms import ELEMENT, SEGMENT, apply, load


class Csr(NamedTuple):
    """Row ``rows[i]`` has the columns ``indices[offsets[i]:offsets[i + 1]]``. Empty rows are left out."""

    rows: Array
    offsets: Array
    indices: Array


@kernel
def _pack(rows: In[np.int32], columns: In[np.int32], bits: np.uint64, keys: Out[np.uint64]) -> None:
    for i in items():
        keys[i] = (np.uint64(rows[i]) << bits) | np.uint64(columns[i])


def pack(target: Target, rows: Array, columns: Array, bits: int) -> Array:
    """A key for each arc that sorts by row, then by column; columns are below ``2**bits``."""
    keys = target.xp.empty(len(rows), np.uint64)
    _pack(target, len(keys), rows, columns, np.uint64(bits), keys)
    return keys


@kernel
def _unpack(keys: In[np.uint64], bits: np.uint64, columns: Out[np.int32], new_row: Out[np.bool_]) -> None:
    for i in items():
        row = keys[i] >> bits
        columns[i] = np.int32(keys[i] - (row << bits))
        new_row[i] = i == 0 or keys[i - 1] >> bits != row


def compress(target: Target, keys: Array, bits: int) -> Csr:
    """The rows of sorted keys."""
    indices, new_row = target.xp.empty(len(keys), np.int32), target.xp.empty(len(keys), np.bool_)
    _unpack(target, len(keys), keys, np.uint64(bits), indices, new_row)
    offsets = run_offsets(target, new_row)
    return Csr((take(target, keys, offsets[:-1]) >> np.uint64(bits)).astype(np.int32), offsets, indices)


def sort_arcs(target: Target, keys: Array, bits: int, values: Sequence[Array]) -> tuple[Array, Array]:
    """Sort ``bits``-wide keys, breaking ties by each of ``values`` in turn: the keys, and their order."""
    xp = target.xp
    keys, order = target.sort_with_order(keys, bits)
    if not values:
        return keys, order
    # Parallel arcs are few, so only they pay for the further sorts.
    tied = ~differs(target, keys)
    tied[:-1] |= tied[1:].copy()
    places = xp.flatnonzero(tied)
    members, runs = order[places], keys[places]
    for column in reversed(values):
        step = xp.argsort(column[members], kind="stable")
        members, runs = members[step], runs[step]
    order[places] = members[target.sort_with_order(runs, bits)[1]]
    return keys, order


def busiest_first(target: Target, degrees: Array) -> Array:
    """The vertices that have arcs, by falling class of degree. Within a class the ids' locality survives."""
    busy = target.xp.flatnonzero(degrees).astype(np.int32)
    size_class = 63 - target.xp.log2(take(target, degrees, busy)).astype(np.uint8)
    return take(target, busy, size_class.argsort(kind="stable"))


def longest_rows_first(target: Target, csr: Csr, plan: Plan) -> tuple[Csr, Array]:
    """The same rows by falling length, and where each arc was.

    Rows of one length run in step on the GPU, and their loops are predictable on the CPU.
    """
    xp, sizes = target.xp, target.xp.diff(csr.offsets)
    rows = (255 - xp.minimum(sizes, 255)).astype(np.uint8).argsort(kind="stable")
    offsets, shifts = offsets_of(target, take(target, sizes, rows)), sizes
    shifts[rows] = offsets[:-1]
    shifts -= csr.offsets[:-1]
    order = xp.empty(len(csr.indices), index_dtype(len(csr.indices)))
    Fold(stores=[Store(order, ELEMENT, apply("add", ELEMENT, load(shifts, SEGMENT)))])(target, plan)
    return Csr(take(target, csr.rows, rows), offsets, take(target, csr.indices, order)), order


def invert(target: Target, chosen: Array, count: int, missing: int = -1) -> Array:
    """For each of ``range(count)`` its index in ``chosen``, or ``missing``."""
    inverse = target.xp.full(count, missing, np.int32)
    inverse[chosen] = target.xp.arange(len(chosen), dtype=np.int32)
    return inverse
