"""node2vec: vectors that are alike for vertices which random walks visit together."""

from typing import Any

import numpy as np

from wg_dask.embedding.cache import Cache
from wg_dask.embedding.embedding import Embedding
from wg_dask.embedding.optimizers import Adam
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.state import WEIGHT
from wg_dask.runtime import machine
from wg_dask.runtime.progress import progress
from wg_dask.sampling.index import index_of, seed_of
from wg_dask.sampling.walks import check_length, check_steering, walks_from
from wg_dask.tensor.description import ranges, whole_number
from wg_kernels.chance import draw, key_of, shuffled
from wg_kernels.language import Array

DRAWN = 16
"""Each walk's vertices are all set against so many random ones, which makes the step a matrix product."""
BATCH_WALKS = range(16, 1024)
BATCH_COPIES = 6


def node2vec(
    g: Graph,
    dim: int = 128,
    seed: int | None = None,
    p: float = 1,
    q: float = 1,
    length: int = 40,
    walks: int = 10,
    window: int = 5,
    negatives: int = 1,
    lr: float = 0.01,
    weight: str | None = WEIGHT,
    location: str = "auto",
    cache: Cache | None = None,
) -> Embedding:
    """Train a vector for each vertex, by skip-gram with negative sampling over random walks.

    Parameters
    ----------
    g
        The graph.
    dim
        The width of the vectors.
    seed
        Decides the walks and the first vectors.
    p, q, length
        As in `random_walks`.
    walks
        How many walks start at each vertex.
    window
        Vertices up to so many steps apart are drawn together.
    negatives
        How many random vertices each is pushed from, for each that it is drawn to.
    lr
        Adam's first learning rate. It falls evenly to nothing.
    weight
        The edge attribute that walks follow in proportion to, or None to ignore weights.
    location, cache
        As for an `Embedding`.

    Returns
    -------
    Embedding
        A row for each vertex in the order of the ids, which it has as ``ids``.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": ["a", "b"], "dst": ["b", "c"]}, directed=False)
    >>> e = wg.node2vec(g, dim=8, seed=0)
    >>> e.shape, e.ids.tolist()
    ((3, 8), ['a', 'b', 'c'])
    """
    steering, length, seed, optimizer = check_steering(p, q), check_length(length), seed_of(seed), Adam(lr)
    for name, value in {"dim": dim, "walks": walks, "window": window, "negatives": negatives, "length": length}.items():
        whole_number(value, name, 1)
    index = index_of(g, "out", None if weight == WEIGHT and WEIGHT not in state_of(g).edge_fields else weight)
    count = index.vertices.count
    ids = index.vertices.ids(np.arange(count))
    table = Embedding((count, dim), optimizer, cache, location, seed=seed, ids=ids)
    # A small graph needs small batches, to be given enough steps.
    size = min(max(count // 32, BATCH_WALKS.start), BATCH_WALKS.stop)
    batch_bytes = BATCH_COPIES * 4 * size * (length + 1 + DRAWN) * max(dim, length)
    learner = index.target if batch_bytes <= index.settings.device_memory // 4 else machine.cpu()
    batches, done = ranges(count, size), 0
    with progress("node2vec", walks * len(batches), "batch") as tick:
        for epoch in range(walks):
            order = shuffled(count, key_of(seed, epoch, 0))
            for start, stop in batches:
                with index.working_on(index.target):
                    visited = walks_from(index, order[start:stop], length, steering, key_of(seed, epoch, 1), start)
                others = draw(key_of(seed, epoch, 2), np.arange(start * DRAWN, stop * DRAWN)) % np.uint64(count)  # type: ignore[arg-type]
                with index.working_on(learner):
                    parts = learner.asarray(visited), learner.asarray(others.astype(np.int64).reshape(-1, DRAWN))
                    rows = learner.xp.concatenate(parts, axis=1)
                    gradients = _gradients(learner.xp, rows, table.gather(rows), window, negatives)
                    table.apply_gradients(rows, gradients, lr * (1 - done / (walks * len(batches))))
                done += 1
                tick()
    return table


def _gradients(xp: Any, rows: Array, vectors: Array, window: int, negatives: int) -> Array:
    """Of the logistic loss over each walk, whose vertices are followed by its random ones."""
    steps = rows.shape[1] - DRAWN
    places = xp.arange(rows.shape[1])
    walked = vectors[:, :steps]
    live = (rows[:, :steps, None] != rows[:, None, :]) & (rows[:, :steps, None] >= 0) & (rows[:, None, :] >= 0)
    near = live & (abs(places[:steps, None] - places) <= window) & (places < steps)
    pushes = near.sum(axis=2, keepdims=True, dtype=np.float32) * np.float32(negatives / DRAWN)
    likely = 0.5 + 0.5 * xp.tanh(0.5 * (walked @ vectors.transpose(0, 2, 1)))
    slopes = near * (likely - 1) + (live & (places >= steps)) * pushes * likely
    gradients = slopes.transpose(0, 2, 1) @ walked
    gradients[:, :steps] += slopes @ vectors
    return gradients
