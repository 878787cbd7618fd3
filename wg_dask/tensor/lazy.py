"""Dask arrays that read a tensor as it was when they were made."""

import functools
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from wg_dask.ops.counts import ranges
from wg_dask.ops.interchange import as_integers, kind_of, take
from wg_dask.runtime.errors import StaleError
from wg_dask.tensor.access import View
from wg_dask.tensor.creation import from_array
from wg_dask.tensor.shard import STALE
from wg_dask.tensor.whole import Placement
from wg_kernels.targets import get_target


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A view, with the versions that it must still have when it is read."""

    view: View
    versions: tuple[int, ...]

    @classmethod
    def of(cls, view: View) -> "Snapshot":
        return cls(view, view.whole.versions())

    def __dask_tokenize__(self) -> Any:
        return self.view.whole.name, tuple(self.view.window), self.view.ndim, self.versions

    def between(self, start: int, stop: int) -> "Snapshot":
        return Snapshot(self.view.between(start, stop), self.versions)

    def check(self) -> "Snapshot":
        if self.view.whole.versions() != self.versions:
            raise StaleError(STALE)
        return self

    def read(self, to_device: bool = False, *tokens: Any) -> Any:
        values = self.view.read(self.versions)
        return get_target("gpu").xp.asarray(values) if to_device else values

    def gather(self, ids: Any, *tokens: Any, dtype: Any) -> Any:
        return self.view.gather(ids, dtype, self.versions)

    def __reduce__(self) -> tuple[Any, ...]:
        """Rows that this process holds can only reach another as a copy."""
        if not self.view.whole.is_local:
            return Snapshot, (self.view, self.versions)
        return _copied, (self.read(),)


def _copied(values: Any) -> Snapshot:
    return Snapshot.of(from_array(take(values), Placement(), copy=False))


def to_dask_array(view: View) -> Any:
    import dask.array as da

    snapshot, on_device = Snapshot.of(view), dask.config.get("array.backend", None) == "cupy"
    name = f"tensor-rows-{tokenize(snapshot, view.piece_rows, on_device)}"
    chunks = [
        (first + start, first + stop)
        for first, last in pairwise(view.offsets)
        for start, stop in ranges(last - first, view.piece_rows)
    ] or [(0, 0)]
    keys = [(name, i, 0)[: view.ndim + 1] for i in range(len(chunks))]
    graph = {key: task for token in view.whole.tokens() for key, task in token.dask.items()}
    tokens = [*map(TaskRef, graph)]
    for key, rows in zip(keys, chunks, strict=True):
        graph[key] = Task(key, Snapshot.read, snapshot.between(*rows), on_device, *tokens)
    sizes = (tuple(stop - start for start, stop in chunks), *((width,) for width in view.row_shape))
    meta = (get_target("gpu").xp if on_device else np).empty((0,) * view.ndim, view.dtype)
    return da.Array(graph, name, sizes, meta=meta)


def gather_lazily(view: View, ids: Any, dtype: Any) -> Any:
    """Each chunk of ids gives a chunk of rows."""
    import dask.array as da

    ids = ids.to_dask_array() if hasattr(ids, "to_dask_array") else ids
    as_integers(np.zeros(1, ids.dtype), "ids")
    snapshot, dtype = Snapshot.of(view), view.result_dtype(dtype)
    meta, _ = kind_of(ids._meta).empty((0,) * (ids.ndim + view.ndim - 1), dtype)
    index = tuple(range(ids.ndim))
    source = dask.delayed(snapshot, name=f"tensor-{tokenize(snapshot)}", traverse=False)
    return da.blockwise(
        functools.partial(Snapshot.gather, dtype=dtype),
        (*index, ids.ndim)[: ids.ndim + view.ndim - 1],
        *(source, None, ids, index),
        *(part for token in view.whole.tokens() for part in (token, None)),
        new_axes=dict(enumerate(view.row_shape, ids.ndim)),
        name=f"gather-{tokenize(snapshot, ids, dtype.name)}",
        meta=meta,
    )
