"""Arcs in compressed rows: packing them into sortable keys, sorting, and compressing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wg_kernels.arrays import differs, run_offsets, take
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, Out, items
from wg_kernels.targets import Target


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


def scan_keys(target: Target, out_degrees: Array, in_degrees: Array) -> Array:
    """Keys that sort vertices by falling power of two of their float32 out-degrees, and then by falling in-degree.

    Gathering the sources' values is what bounds a scan by destination, and this packs those that are read most into
    few cache lines. Rows of one length run in step on the GPU, and their loops are predictable on the CPU. Among
    equals the ids' locality survives.
    """
    keys = (out_degrees.view(np.uint32) >> np.uint32(23)).astype(np.uint16) << np.uint16(8)
    keys |= target.xp.minimum(in_degrees, 255).astype(np.uint16)
    return ~keys


def invert(target: Target, chosen: Array, count: int) -> Array:
    """For each of ``range(count)`` its index in ``chosen``, or -1."""
    inverse = target.xp.full(count, -1, np.int32)
    inverse[chosen] = target.xp.arange(len(chosen), dtype=np.int32)
    return inverse
