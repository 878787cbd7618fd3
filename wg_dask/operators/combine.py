"""Put the results of a job's parts together: end to end, or merged by key."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from wg_dask.operators.job import Job, accumulator
from wg_dask.operators.tiles import placed
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.errors import OperatorError
from wg_kernels import by_key
from wg_kernels.language import Array
from wg_kernels.reducers import componentwise
from wg_kernels.targets import Target


def merge(target: Target, arrays: Sequence[Array], ufuncs: Sequence[str]) -> list[Array]:
    """The distinct keys in the first array, rising, and the rows of each other array reduced for each key."""
    xp, (keys, *values) = target.xp, arrays
    wide = keys.astype(accumulator(keys.dtype), copy=False)
    low, high = (wide.min().item(), wide.max().item()) if len(keys) else (0, 0)
    # Wrapping round leaves the distance from the least key right, read as unsigned.
    groups = by_key.group(target, (wide - wide.dtype.type(low)).view(np.int64), high - low + 1)
    merged = [(groups.keys.view(wide.dtype) + wide.dtype.type(low)).astype(keys.dtype, copy=False)]
    for array, ufunc in zip(values, ufuncs, strict=True):
        dtype = accumulator(array.dtype)
        out = xp.empty((len(groups.keys), *array.shape[1:]), dtype if ufunc == "add" else array.dtype)
        for column, into in zip(columns_of(array), columns_of(out), strict=True):
            states = [xp.ascontiguousarray(column, dtype)]
            into[:] = by_key.combine(target, groups, states, componentwise([ufunc], [dtype]))[0]
        merged.append(out)
    return merged


def columns_of(array: Array) -> list[Array]:
    return [array[(slice(None), *index)] for index in np.ndindex(array.shape[1:])]


def check_alike(parts: Sequence[Job]) -> None:
    forms = [[(str(spec.dtype), spec.shape[1:]) for spec in part.outputs] for part in parts]
    if other := next((form for form in forms if form != forms[0]), None):
        raise OperatorError(
            f"{parts[0].definition.name}: infer must give tiles of any size like rows, not {forms[0]} and {other}"
        )


class Combiner:
    """Takes the results of parts from any thread, and writes those of a known size straight to their place."""

    def __init__(self, target: Target, parts: Sequence[Job]) -> None:
        check_alike(parts)
        self._target, self._ufuncs = target, parts[0].definition.ufuncs
        self._pieces: list[list[Any]] = [[None] * len(parts) for _ in parts[0].results]
        self._places: dict[int, tuple[Array, list[int]]] = {}
        for i, specs in enumerate(zip(*(part.results for part in parts), strict=True)):
            if self._ufuncs is None and not any(isinstance(spec.rows, Range) for spec in specs):
                starts = [*accumulate((spec.rows for spec in specs), initial=0)]
                self._places[i] = target.xp.empty((starts[-1], *specs[0].shape[1:]), specs[0].dtype), starts

    def put(self, part: int, arrays: Sequence[Array]) -> None:
        for i, array in enumerate(arrays):
            array = array if isinstance(array, self._target.array_type) else placed(self._target, array)
            if i in self._places:
                whole, starts = self._places[i]
                whole[starts[part] : starts[part + 1]] = array
            else:
                self._pieces[i][part] = array

    def compact(self) -> None:
        """Merge the parts so far once they have doubled, so that memory follows the distinct keys."""
        first, *rest = [len(piece) for piece in self._pieces[0] if piece is not None] or [0]
        if self._ufuncs is not None and sum(rest) > first:
            self._pieces = [[array] + [None] * (len(self._pieces[0]) - 1) for array in self.finish()]

    def finish(self) -> list[Array]:
        join = self._target.xp.concatenate
        arrays = [
            self._places[i][0] if i in self._places else join([piece for piece in pieces if piece is not None])
            for i, pieces in enumerate(self._pieces)
        ]
        return arrays if self._ufuncs is None else merge(self._target, arrays, self._ufuncs)
