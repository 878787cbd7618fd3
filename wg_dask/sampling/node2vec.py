"""node2vec: vectors that are alike for vertices which random walks visit together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wg_dask.embedding.cache import Cache
from wg_dask.embedding.embedding import Embedding
from wg_dask.embedding.optimizers import Adam
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.state import WEIGHT
from wg_dask.ops.counts import ranges, seed_of, whole_number
from wg_dask.runtime import machine
from wg_dask.runtime.progress import progress
from wg_dask.sampling.index import Index, index_of
from wg_dask.sampling.walker import walks_at_once, walks_from
from wg_dask.sampling.walks import check_length, check_memory, check_steering
from wg_kernels.chance import draw, key_of, shuffled
from wg_kernels.language import Array
from wg_kernels.sampling.walks import Steering

DRAWN = 16
"""Each walk's vertices are all set against so many random ones, which makes the step a matrix product."""
LEAST_WALKS, MOST_WALKS = 16, 1 << 18
BATCH_BYTES, BATCH_BYTES_PER_VERTEX = 1 << 23, 16
"""A batch's gradients take up to the larger of these."""


@progress("node2vec")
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
    count, columns = index.vertices.count, length + 1 + DRAWN
    check_memory(index, 16 * columns**2, "the pairs of one walk", "use a smaller length")
    ids = index.vertices.ids(np.arange(count))
    table = Embedding((count, dim), optimizer, cache, location, seed=seed, ids=ids)
    # A small graph needs small batches, to be given enough steps. The budget must not decide their size.
    most = max(BATCH_BYTES, BATCH_BYTES_PER_VERTEX * count) // (4 * columns * dim)
    size = max(1, min(max(count // 32, LEAST_WALKS), most))
    learner = index.target if 4 * size * columns * dim <= index.settings.device_memory // 8 else machine.cpu()
    tile, steps = max(1, index.workspace // (32 * columns * max(dim, columns))), walks * -(-count // size)
    with progress("training", steps, "batches") as tick:
        for step, batch in enumerate(_batches(index, walks, length, steering, seed, size)):
            with index.working_on(learner):
                rows = learner.asarray(batch)
                gradients = learner.xp.empty((*rows.shape, dim), np.float32)
                for a, b in ranges(len(rows), tile):
                    gradients[a:b] = _gradients(learner.xp, rows[a:b], table.gather(rows[a:b]), window, negatives)
                table.apply_gradients(rows, gradients, lr * (1 - step / steps))
            tick()
    return table


def _batches(index: Index, epochs: int, length: int, steering: Steering, seed: int, size: int) -> Iterator[Array]:
    """Walks, each followed by its random vertices. Many batches are walked at once, as a step may have to fetch."""
    count, target = index.vertices.count, index.target
    for epoch in range(epochs):
        order = shuffled(count, key_of(seed, epoch, 0))
        for start, stop in ranges(count, size * max(1, min(walks_at_once(index, length + DRAWN), MOST_WALKS) // size)):
            others = draw(key_of(seed, epoch, 2), np.arange(start * DRAWN, stop * DRAWN)) % np.uint64(count)  # type: ignore[arg-type]
            with index.working_on(target):
                visited = walks_from(index, order[start:stop], length, steering, key_of(seed, epoch, 1), start)
                rows = target.xp.concatenate(
                    [visited, target.asarray(others.astype(np.int64).reshape(-1, DRAWN))], axis=1
                )
            yield from (rows[a:b] for a, b in ranges(len(rows), size))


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
