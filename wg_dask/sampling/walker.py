"""Walk from positions, in one kernel if it can reach the graph, and else a step at a time."""

import functools
from collections.abc import Callable

import numpy as np

from wg_dask.sampling.index import Index
from wg_dask.sampling.topology import gather_runs
from wg_kernels.language import Array
from wg_kernels.rows.move import PADDING
from wg_kernels.sampling.walks import Csr, Steering, walk

ARC_BYTES = 64
"""The scratch for each arc of the rows that are fetched for one step."""


def walks_at_once(index: Index, length: int) -> int:
    return max(1, index.workspace // (32 * (length + 1)))


def walks_from(index: Index, first: Array, length: int, steering: Steering, key: np.uint64, origin: int) -> Array:
    """Walks from some positions, on the index's target, for a caller that is working on it."""
    target, topology = index.target, index.topology
    walks = target.xp.full((len(first), length + 1), PADDING, np.int64)
    walks[:, 0] = target.asarray(first)
    advance = functools.partial(walk, target, steering=steering, key=key, origin=origin, walks=walks)
    if (arrays := topology.reachable(target)).is_whole:
        advance(Csr(*arrays[:3]), steps=range(1, length + 1))
        return walks
    for step in range(1, length + 1):
        is_steered = step > 1 and len(set(steering)) > 1
        if is_steered or topology.running:
            _step_over_rows(index, advance, walks, step, 1 + is_steered)
        else:
            _step_over_arcs(index, advance, walks, step)
    return walks


def _step_over_arcs(index: Index, advance: Callable[..., None], walks: Array, step: int) -> None:
    """An even choice needs only a row's bounds, and then the one arc that was chosen."""
    xp, topology = index.target.xp, index.topology
    walkers = xp.flatnonzero(walks[:, step - 1] >= 0)
    here = walks[walkers, step - 1]
    bounds = topology.indptr.gather(xp.stack([here, here + 1], axis=1).ravel())
    advance(Csr(bounds, None, None), steps=range(step, step + 1), walkers=walkers, rows=xp.arange(len(bounds)))
    walkers = xp.flatnonzero(walks[:, step] >= 0)
    walks[walkers, step] = topology.indices.gather(walks[walkers, step])


def _step_over_rows(index: Index, advance: Callable[..., None], walks: Array, step: int, back: int) -> None:
    """Fetch the row of each walker's vertex, and of the one that it was at so many steps ``back``."""
    xp = index.target.xp
    # In the order of their vertices, so that those which share a row are seldom parted.
    order = xp.argsort(walks[:, step - 1])
    pending = [order[walks[order, step - 1] >= 0]]
    while pending:
        walkers = pending.pop()
        ends = xp.stack([walks[walkers, step - 1], walks[walkers, step - back]], axis=1)
        if fetched := _fetch_rows(index, ends.ravel()):
            advance(fetched[0], steps=range(step, step + 1), walkers=walkers, rows=fetched[1])
        else:
            pending += [walkers[: len(walkers) // 2], walkers[len(walkers) // 2 :]]


def _fetch_rows(index: Index, vertices: Array) -> tuple[Csr, Array] | None:
    """The rows of these vertices and each one's place among them, unless they are too many to hold."""
    target, topology, xp = index.target, index.topology, index.target.xp
    distinct, places = xp.unique(vertices, return_inverse=True)
    starts = topology.indptr.gather(distinct)
    degrees = topology.indptr.gather(distinct + 1) - starts
    indptr = xp.concatenate([xp.zeros(1, np.int64), degrees.cumsum()])
    # Any walker may need the two longest, so parting the walkers would only fetch those again.
    if int(xp.sort(degrees)[:-2].sum()) * ARC_BYTES > index.workspace:
        return None
    running = None
    if topology.running:
        above, below = (gather_runs(topology.running, target, starts + shift, degrees) for shift in (1, 0))
        running = xp.concatenate([indptr[:1], (above - below).cumsum()]).view(np.uint64)
    return Csr(indptr, gather_runs(topology.indices, target, starts, degrees), running), places.astype(np.int64)
