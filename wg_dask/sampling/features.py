"""Tables with a row for each vertex, read by position."""

from typing import Any

import numpy as np

from wg_dask.embedding.embedding import Embedding
from wg_dask.ops.interchange import take
from wg_dask.sampling.vertices import Vertices
from wg_dask.tensor.tensor import Tensor


def as_tensor(table: Any) -> Tensor:
    """An embedding's table, a tensor itself, or a copy of an array. Booleans and unsigned integers become int64."""
    if isinstance(table, Embedding | Tensor):
        return table.table if isinstance(table, Embedding) else table
    array = table if hasattr(table, "__dask_graph__") else take(table)
    return Tensor.from_array(array, np.int64 if getattr(array, "dtype", np.dtype(float)).kind in "bu" else None)


class Features:
    def __init__(self, vertices: Vertices, table: Any, ids: Any, name: str) -> None:
        self.tensor = as_tensor(table)
        self.is_trained = isinstance(table, Embedding) and table.optimizer is not None
        own_ids = table.ids if isinstance(table, Embedding) else None
        rows = vertices.rows_in(len(self.tensor), ids if own_ids is None else own_ids, name)
        self._rows = None if rows is None else Tensor.from_array(rows)

    def rows(self, positions: Any) -> Any:
        """Each position's row, in the same kind of array."""
        return positions if self._rows is None else self._rows.gather(positions)

    def gather(self, positions: Any) -> Any:
        return self.tensor.gather(self.rows(positions))

    def versions(self) -> tuple[int, ...]:
        return self.tensor._view.whole.versions()
