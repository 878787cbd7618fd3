"""Samples of the chunks of a Dask array of seeds."""

from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
from dask.base import tokenize

from wg_dask.runtime.errors import DTypeError
from wg_dask.sampling.index import Index
from wg_dask.sampling.sample import Sample
from wg_dask.sampling.sampler import Recipe, sample

UNKNOWN_CHUNK = 1 << 32
"""Chunks whose lengths are unknown are numbered as if each had this many seeds."""


def chunks_of(index: Index, seeds: Any, name: str) -> Iterator[tuple[Any, Any, int]]:
    """For each chunk of a Dask array or series: the index and the chunk as delayed values, and its first's place."""
    array = seeds.to_dask_array() if hasattr(seeds, "to_dask_array") else seeds
    if getattr(array, "ndim", 0) != 1:
        raise DTypeError(f"{name} must be a 1-D Dask array or a Dask series")
    shared = dask.delayed(index, name=f"index-{index.name}", traverse=False)
    origins = np.cumsum([0, *np.nan_to_num(array.chunks[0], nan=UNKNOWN_CHUNK)], dtype=np.int64).tolist()
    return ((shared, chunk, origin) for chunk, origin in zip(array.to_delayed(), origins, strict=False))


class LazySamples:
    """One sample for each chunk of the seeds, the same whenever it is computed."""

    def __init__(self, index: Index, seeds: Any, recipe: Recipe, key: np.uint64) -> None:
        self._samples = [
            dask.delayed(_sample, pure=True)(shared, chunk, *recipe, int(key), origin)
            for shared, chunk, origin in chunks_of(index, seeds, "seeds")
        ]
        self._meta = _numbered_frame(sample(index, [], recipe, key), 0)

    def to_delayed(self) -> list[Any]:
        """A delayed `Sample` for each chunk."""
        return list(self._samples)

    def compute(self, **options: Any) -> list[Sample]:
        """Every `Sample`."""
        return list(dask.compute(*self._samples, **options))

    def to_frame(self) -> Any:
        """A Dask frame of ``batch``, which numbers the chunks, and the columns of `Sample.to_frame`."""
        import dask.dataframe as dd

        frames = [dask.delayed(_numbered_frame, pure=True)(found, i) for i, found in enumerate(self._samples)]
        return dd.from_delayed(frames, self._meta, prefix=f"samples-{tokenize(frames)}")

    def __repr__(self) -> str:
        return f"<LazySamples: {len(self._samples):,} batches>"


def _sample(index: Index, seeds: Any, fanouts: Any, only_new: bool, inward: bool, key: int, origin: int) -> Sample:
    return sample(index, seeds, Recipe(tuple(fanouts), only_new, inward), np.uint64(key), origin)


def _numbered_frame(found: Sample, batch: int) -> Any:
    frame = found.to_frame()
    frame.insert(0, "batch", np.int64(batch))
    return frame
