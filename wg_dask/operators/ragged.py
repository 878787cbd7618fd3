"""Rows of differing lengths."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_kernels.targets.base import to_numpy


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row ``i`` is ``values[offsets[i]:offsets[i + 1]]``. In a hook both are specs, and in a lazy result Dask arrays.

    Examples
    --------
    >>> import numpy as np, wg_dask as wg
    >>> wg.Ragged(np.array([0, 2, 2, 3]), np.array([7, 8, 9])).tolist()
    [[7, 8], [], [9]]
    """

    offsets: Any
    values: Any

    @classmethod
    def spec(cls, rows: int | Range, values: TensorSpec) -> "Ragged":
        """The spec of so many rows, which hold these values in all."""
        return cls(TensorSpec((rows + 1,), np.int64), values)

    @property
    def rows(self) -> Any:
        """The number of rows."""
        return np.shape(self.offsets)[0] - 1

    def compute(self, **options: Any) -> "Ragged":
        """A lazy result's arrays."""
        import dask

        return Ragged(*dask.compute(self.offsets, self.values, **options))

    def tolist(self) -> list[list[Any]]:
        """A list for each row."""
        values = self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]


def fault_in(offsets: Any, values: int) -> str | None:
    """What is wrong with these as the offsets of so many values, if anything."""
    if offsets.ndim != 1 or not len(offsets) or offsets.dtype.kind not in "iu":
        return f"must be a vector of at least one integer, not {TensorSpec(offsets.shape, offsets.dtype)}"
    if offsets[0] != 0 or offsets[-1] != values or (offsets[1:] < offsets[:-1]).any():
        ends = to_numpy(offsets[:1])[0], to_numpy(offsets[-1:])[0]
        return f"must go from 0 to the {values:,} values and never fall, but go from {ends[0]:,} to {ends[1]:,}"
    return None
