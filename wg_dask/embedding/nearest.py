"""The rows most like some vectors, found exactly in one pass over a table."""

from typing import Any

import numpy as np

from wg_dask.ops.counts import ranges, whole_number
from wg_dask.ops.interchange import kind_of
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError
from wg_dask.runtime.remote import Request
from wg_dask.tensor.access import View
from wg_dask.tensor.description import Window, is_float
from wg_dask.tensor.shard import Shard
from wg_dask.tensor.values import converted, moved
from wg_kernels.language import Array
from wg_kernels.targets.base import to_numpy

METRICS = ("cosine", "dot")
SCORE_BYTES = 96
"""The scratch for each score, if every one of a tile must be sorted."""
MOST_SCORES = {"cpu": 1 << 20, "gpu": 1 << 27}
LEAST_ROWS = 256
Best = tuple[Array, Array]
"""For each vector, the ids and the scores of its best rows so far, best first."""


def nearest(view: View, vectors: Any, k: int, metric: str) -> tuple[Any, Any]:
    kind, width, k = kind_of(vectors), view.window.width, min(whole_number(k, "k", 1), view.window.rows)
    given = to_numpy(kind.take(vectors))
    if metric not in METRICS:
        raise ArgumentError(f"metric must be 'cosine' or 'dot', not {metric!r}")
    if not (is_float(given.dtype) or given.dtype.kind in "iu"):
        raise DTypeError(f"vectors must be numbers, not {given.dtype}")
    if given.ndim not in (1, 2) or given.shape[-1] != width:
        raise ArgumentError(f"vectors must have the shape ({width},) or (n, {width}), not {given.shape}")
    queries = given.reshape(-1, width).astype(np.float64 if view.dtype == np.float64 else np.float32)
    if not np.isfinite(queries).all():
        raise DataError("vectors holds NaN or an infinity")
    if metric == "cosine":
        queries = (queries / _lengths(np, queries)[:, None]).astype(queries.dtype)
    whole = view.whole
    shares = list(whole.shares(view.window)) if len(queries) else []
    found = whole.ask([Request(_search, (whole.shard(s.home), s.window, s.start, queries, k, metric)) for s in shares])
    best = _blank(np, len(queries), k, queries.dtype)
    for ids, scores in found:
        best = _merged(np, best, np.arange(len(queries)).repeat(k), ids.ravel(), scores.ravel())
    ids, scores = (kind.give(np.ascontiguousarray(array).reshape(*given.shape[:-1], k)) for array in best)
    return ids, scores


def _lengths(xp: Any, rows: Array) -> Array:
    """A zero vector counts as 1 long, so that its cosine with any other is 0."""
    with np.errstate(over="ignore"):
        lengths = xp.sqrt(xp.einsum("ij,ij->i", rows, rows)).astype(np.float64)
    if len(extreme := xp.flatnonzero((lengths < 1e-15) | (lengths > 1e15))):
        lengths[extreme] = xp.sqrt(xp.square(rows[extreme], dtype=np.float64).sum(axis=1))
    return xp.where(lengths > 0, lengths, 1)


def _blank(xp: Any, count: int, k: int, dtype: np.dtype[Any]) -> Best:
    return xp.full((count, k), -1, np.int64), xp.full((count, k), -np.inf, dtype)


def _merged(xp: Any, best: Best, queries: Array, ids: Array, scores: Array) -> Best:
    """The best of those so far and these candidates, whose ids are higher and rise, so that ties go to the lowest."""
    count, k = best[0].shape
    queries = xp.concatenate([xp.arange(count * k) // max(k, 1), queries])
    ids, scores = xp.concatenate([best[0].ravel(), ids]), xp.concatenate([best[1].ravel(), scores])
    # Adding zero makes -0.0 tie with 0.0 in a radix sort too.
    order = xp.argsort(0 - scores, kind="stable")
    order = order[xp.argsort(queries[order], kind="stable")]
    kept = order[xp.searchsorted(queries[order], xp.arange(count))[:, None] + xp.arange(k)]
    return ids[kept], scores[kept]


def _search(shard: Shard, window: Window, first: int, queries: Array, k: int, metric: str) -> Best:
    target, xp = shard.target, shard.target.xp
    room = max(1, min(shard.workspace // (2 * SCORE_BYTES), MOST_SCORES[target.name]))
    most_rows = max(1, shard.workspace // (32 * window.width))
    results = []
    with shard, shard.allocating(target, min(shard.workspace, window.rows * len(queries) * SCORE_BYTES)):
        for a, b in ranges(len(queries), max(1, room // max(LEAST_ROWS, 2 * k))):
            asked, best, start = target.asarray(queries[a:b]), _blank(xp, b - a, k, queries.dtype), 0
            while start < window.rows:
                # Tiles grow with what has been seen, so that each holds only a few times k scores that beat it.
                stop = min(start + min(max(3 * start, LEAST_ROWS), most_rows, room // (b - a)), window.rows)
                rows = converted(moved(target, shard.read(window.between(start, stop), to_host=False)), asked.dtype)
                scores = asked @ rows.T
                if metric == "cosine":
                    scores /= _lengths(xp, rows).astype(scores.dtype)
                better = xp.flatnonzero(scores > best[1][:, -1:])
                if len(better):
                    owners, columns = xp.divmod(better, stop - start)
                    best = _merged(xp, best, owners, columns + (first + start), scores.ravel()[better])
                start = stop
            results.append([to_numpy(array) for array in best])
    ids, scores = map(np.concatenate, zip(*results, strict=True))
    return ids, scores
