"""Tables with a row for each vertex, read by position."""

from typing import Any

import numpy as np

from wg_dask.embedding.embedding import Embedding
from wg_dask.ops.interchange import as_dtype, take
from wg_dask.runtime.errors import ArgumentError
from wg_dask.sampling.vertices import Vertices
from wg_dask.tensor.tensor import Tensor
from wg_kernels.targets.base import to_numpy


def as_tensor(table: Any) -> Tensor:
    """An embedding's table, a tensor itself, or a copy of an array."""
    if isinstance(table, Embedding | Tensor):
        return table.table if isinstance(table, Embedding) else table
    array = table if hasattr(table, "shape") else take(table)
    dtype = getattr(array, "dtype", None)
    if getattr(dtype, "kind", "") not in ("b", "u") and str(dtype) not in ("torch.bool", "torch.uint8"):
        return Tensor.from_array(array)
    # Tensors hold only signed integers, and losses want their labels as int64.
    return Tensor.from_array(array, np.int16 if array.ndim == 2 and as_dtype(dtype).itemsize == 1 else np.int64)


def _ids_for(table: Any, tensor: Tensor, ids: Any, name: str) -> Any:
    """Whose row is whose: as the caller says, or the table itself, or a frame's index."""
    ids = ids.compute() if hasattr(ids, "__dask_graph__") else ids
    if tensor.ids is not None:
        if ids is not None and not np.array_equal(tensor.ids, to_numpy(take(ids))):
            raise ArgumentError(f"{name} has ids of its own, which differ from ids=")
        return tensor.ids
    if ids is not None or not hasattr(table, "loc"):
        return ids
    index = table.index.compute() if hasattr(table, "__dask_graph__") else table.index
    return None if np.array_equal(index, np.arange(len(index))) else index.to_numpy()


class Features:
    def __init__(self, vertices: Vertices, table: Any, ids: Any, name: str) -> None:
        self.tensor = as_tensor(table)
        self.is_trained = isinstance(table, Embedding) and table.optimizer is not None
        self.ids = _ids_for(table, self.tensor, ids, name)
        rows = vertices.rows_in(len(self.tensor), self.ids, name)
        # One higher, so that padding, which gathers 0, stays padding.
        self._rows = None if rows is None else Tensor.from_array(rows + 1)

    def rows(self, positions: Any) -> Any:
        """Each position's row, in the same kind of array."""
        if self._rows is None:
            return positions
        rows = self._rows.gather(positions)
        rows -= 1
        return rows

    def gather(self, positions: Any) -> Any:
        return self.tensor.gather(self.rows(positions))

    def versions(self) -> tuple[int, ...]:
        return self.tensor._view.whole.versions()
