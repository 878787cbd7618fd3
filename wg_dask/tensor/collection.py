"""Dask's collection protocol for a tensor or an embedding."""

import abc
import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import dask.threaded
import numpy as np
from dask.base import DaskMethodsMixin, dont_optimize, tokenize
from dask.task_spec import Task
from numpy.typing import NDArray

from wg_dask.runtime.errors import ArgumentError
from wg_dask.tensor.access import View
from wg_dask.tensor.lazy import Snapshot


class TableCollection(DaskMethodsMixin, abc.ABC):
    """Its keys are the shards. Their tasks give only handles, since the rows live outside Dask's results.

    Computing it gives a NumPy array, and persisting it changes nothing.
    """

    __dask_scheduler__ = staticmethod(dask.threaded.get)
    __dask_optimize__ = staticmethod(dont_optimize)
    _view: View
    ids: Any = None
    """Whose row is whose, if that is known: a vertex id for each."""

    def __dask_tokenize__(self) -> Any:
        return Snapshot.of(self._view).__dask_tokenize__()

    def __dask_keys__(self) -> list[Any]:
        name = f"tensor-{tokenize(self.__dask_tokenize__())}"
        return [(name, i) for i in range(len(self._view.offsets) - 1)]

    def __dask_graph__(self) -> dict[Any, Any]:
        snapshot, shards = Snapshot.of(self._view), pairwise(self._view.offsets)
        keys = self.__dask_keys__()
        return {key: Task(key, Snapshot.check, snapshot.between(*rows)) for key, rows in zip(keys, shards, strict=True)}

    def __dask_postcompute__(self) -> tuple[Any, tuple[Any, ...]]:
        return _assemble, ()

    def __dask_postpersist__(self) -> tuple[Any, tuple[Any, ...]]:
        return functools.partial(_itself, self), ()

    def persist(self, **options: Any) -> Self:
        """The object itself: its rows are always held."""
        self._view.whole.shard(0)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("NumPy can only be given a copy of the rows: local() shares them")
        return np.asarray(Snapshot.of(self._view).read(), dtype)

    def __len__(self) -> int:
        return self._view.window.rows

    def __bool__(self) -> bool:
        return True

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and, with two dimensions, the columns."""
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values; float32 if they are quantised."""
        return self._view.dtype

    @property
    def location(self) -> str:
        """``"device"``, ``"host"`` or ``"disk"``."""
        return self._view.whole.location

    @property
    def npartitions(self) -> int:
        """The number of shards."""
        return len(self._view.whole.plan) - 1

    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


def _assemble(shards: Sequence[Snapshot]) -> NDArray[Any]:
    return shards[0].read() if len(shards) == 1 else np.concatenate([shard.read() for shard in shards])


def _itself(collection: Any, tasks: Any, *, rename: Any = None) -> Any:
    return collection
