"""Two steps for people who put a mini-batch's graph together themselves."""

from typing import Any

import numpy as np

from wg_dask.ops.interchange import kind_of, take
from wg_dask.runtime import machine
from wg_dask.runtime.errors import DataError, DTypeError, LimitError
from wg_kernels.language import Array
from wg_kernels.sampling.unique import Appended
from wg_kernels.targets import Target, target_of

MOST_VALUES = 1 << 30
INT64 = np.dtype(np.int64)


def _integers(**given: Any) -> tuple[Target, list[Array]]:
    """1-D arrays of integers, where the first one is."""
    arrays = {name: take(value) for name, value in given.items()}
    for name, array in arrays.items():
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise DTypeError(f"{name} must be a 1-D array of integers, not {array.dtype} of shape {array.shape}")
    first = next(iter(arrays.values()))
    target = machine.cpu() if isinstance(first, np.ndarray) else target_of(first)
    return target, [target.asarray(a if a.dtype.kind in "iu" else a.astype(INT64)) for a in arrays.values()]


def append_unique(targets: Any, neighbors: Any) -> tuple[Any, Any]:
    """The targets followed by the other neighbours in order of first appearance, and each neighbour's index in that.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.append_unique([7, 2], [5, 2, 5, 1])
    (array([7, 2, 5, 1]), array([2, 1, 2, 3]))
    """
    kind, (target, arrays) = kind_of(targets), _integers(targets=targets, neighbors=neighbors)
    dtype = np.result_type(*[array.dtype for array in arrays if len(array)] or [arrays[0].dtype])
    if dtype.kind == "f":
        raise DTypeError(
            f"targets and neighbors are {arrays[0].dtype} and {arrays[1].dtype}, which no integer type spans"
        )
    if sum(map(len, arrays)) > MOST_VALUES:
        raise LimitError(f"there are {sum(map(len, arrays)):,} targets and neighbors, and the limit is {MOST_VALUES:,}")
    with target.selected():
        values, known = target.xp.empty(sum(map(len, arrays)), dtype), len(arrays[0])
        # Plain copies, which CuPy's concatenate is not.
        values[:known], values[known:] = arrays
        found = Appended(target, values, known)
        (unique, _), (mapping, _) = kind.empty((found.size,), dtype), kind.empty((len(arrays[1]),), INT64)
        found.write(kind.take(unique), kind.take(mapping))
        target.wait()
    return unique, mapping


def add_self_loops(indptr: Any, indices: Any) -> tuple[Any, Any]:
    """A CSR matrix with column ``i`` put at the front of each row ``i``, whether or not the row has it already.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.add_self_loops([0, 1, 1], [0])
    (array([0, 2, 3]), array([0, 0, 1]))
    """
    kind, (target, (offsets, columns)) = kind_of(indptr), _integers(indptr=indptr, indices=indices)
    xp, rows = target.xp, len(offsets) - 1
    if rows < 0 or offsets[0] != 0 or int(offsets[-1]) != len(columns) or (offsets[1:] < offsets[:-1]).any():
        raise DataError(f"indptr must rise from 0 to len(indices), which is {len(columns)}")

    def wide_enough(array: Array, most: int) -> np.dtype[Any]:
        return array.dtype if most <= np.iinfo(array.dtype).max else INT64

    starts, is_old = offsets.astype(INT64) + xp.arange(rows + 1), xp.ones(len(columns) + rows, np.bool_)
    joined = xp.empty(len(is_old), wide_enough(columns, rows))
    joined[starts[:-1]], is_old[starts[:-1]] = xp.arange(rows), False
    joined[is_old] = columns
    return kind.give(starts.astype(wide_enough(offsets, len(joined)))), kind.give(joined)
