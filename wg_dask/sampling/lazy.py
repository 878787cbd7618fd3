"""Samples of the chunks of a Dask array of seeds."""

import functools
from collections.abc import Callable
from typing import Any

import dask
import dask.threaded
import numpy as np
from dask.base import DaskMethodsMixin, dont_optimize, tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from wg_dask.runtime.errors import DTypeError
from wg_dask.sampling.index import Index
from wg_dask.sampling.sample import Sample
from wg_dask.sampling.sampler import Recipe, sample

UNKNOWN_CHUNK = 1 << 32
"""Chunks whose lengths are unknown are numbered as if each had this many seeds."""


def as_lazy_ids(index: Index, ids: Any, name: str) -> Any:
    """A Dask array or series of ids as an array, once its type is seen to suit the graph."""
    array = ids.to_dask_array() if hasattr(ids, "to_dask_array") else ids
    if getattr(array, "ndim", 0) != 1 or array.dtype.kind not in ("OUT" if index.vertices.are_text else "iu"):
        raise DTypeError(
            f"{name} must be a 1-D Dask array or a Dask series of the graph's kind of id, not {ids!r:.200}"
        )
    return array


def map_chunks(function: Callable[..., Any], index: Index, ids: Any) -> list[Any]:
    """The delayed ``function(index, chunk, origin)`` for each chunk of an array, whose first id has that place."""
    shared = dask.delayed(index, name=f"index-{index.name}", traverse=False)
    tokens = [token for view in vars(index.topology).values() if view for token in view.whole.tokens()]
    origins = np.cumsum([0, *np.nan_to_num(ids.chunks[0], nan=UNKNOWN_CHUNK)], dtype=np.int64).tolist()
    chunks = zip(ids.to_delayed(), origins, strict=False)
    return [dask.delayed(_call, pure=True)(function, shared, chunk, origin, *tokens) for chunk, origin in chunks]


def _call(function: Callable[..., Any], index: Index, chunk: Any, origin: int, *tokens: Any) -> Any:
    return function(index, chunk, origin=origin)


class LazySamples(DaskMethodsMixin):
    """One sample for each chunk of the seeds, the same whenever it is computed. Computing it gives their list."""

    __dask_scheduler__ = staticmethod(dask.threaded.get)
    __dask_optimize__ = staticmethod(dont_optimize)

    def __init__(self, samples: list[Any], meta: Any) -> None:
        self._samples, self._meta = samples, meta

    @classmethod
    def of(cls, index: Index, seeds: Any, recipe: Recipe, key: np.uint64) -> "LazySamples":
        samples = map_chunks(
            functools.partial(sample, recipe=recipe, key=key), index, as_lazy_ids(index, seeds, "seeds")
        )
        return cls(samples, _numbered_frame(sample(index, [], recipe, key), 0))

    def __dask_graph__(self) -> Any:
        return dict(HighLevelGraph.from_collections(tokenize(self), {}, self._samples))

    def __dask_keys__(self) -> list[Any]:
        return [delayed.key for delayed in self._samples]

    def __dask_tokenize__(self) -> Any:
        return self.__dask_keys__()

    def __dask_postcompute__(self) -> tuple[Any, tuple[Any, ...]]:
        return list, ()

    def __dask_postpersist__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._from_tasks, ()

    def _from_tasks(self, tasks: Any, *, rename: Any = None) -> "LazySamples":
        return LazySamples([Delayed(key, dict(tasks)) for key in self.__dask_keys__()], self._meta)

    def to_delayed(self) -> list[Any]:
        """A delayed `Sample` for each chunk."""
        return list(self._samples)

    def to_frame(self) -> Any:
        """A Dask frame of ``batch``, which numbers the chunks, and the columns of `Sample.to_frame`."""
        import dask.dataframe as dd

        frames = [dask.delayed(_numbered_frame, pure=True)(found, i) for i, found in enumerate(self._samples)]
        return dd.from_delayed(frames, self._meta, prefix=f"samples-{tokenize(self)}")

    def __repr__(self) -> str:
        return f"<LazySamples: {len(self._samples):,} batches>"


def _numbered_frame(found: Sample, batch: int) -> Any:
    frame = found.to_frame()
    frame.insert(0, "batch", np.int64(batch))
    return frame
