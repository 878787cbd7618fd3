"""One layer of inference over a whole graph: reduce each vertex's neighbours' rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wg_dask.graph.graph import Graph
from wg_dask.ops.counts import ranges
from wg_dask.ops.interchange import take
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_dask.runtime.progress import progress
from wg_dask.sampling.features import Features
from wg_dask.sampling.index import Index, index_of
from wg_dask.tensor.description import is_float
from wg_dask.tensor.tensor import Tensor
from wg_dask.tensor.values import rows_of
from wg_kernels.language import Array
from wg_kernels.rows.reduce import IDENTITIES, reduce_runs
from wg_kernels.targets.base import to_numpy

UFUNCS = {"sum": "add", "mean": "add", "max": "maximum", "min": "minimum"}
INDEX_BYTES = 96
MOST_TILE_BYTES = {"cpu": 1 << 27, "gpu": 1 << 32}


def aggregate_neighbors(
    g: Graph, tensor: Any, reduce: str = "mean", direction: str = "in", ids: Any = None, location: str = "auto"
) -> Tensor:
    """A tensor like ``tensor``, in which each vertex's row is the sum, mean, max or min of its neighbours' rows.

    The graph and both tables are streamed, so none need fit. A vertex with no neighbour gets zeros, and parallel
    edges each count.

    Parameters
    ----------
    g
        The graph.
    tensor
        A `Tensor`, an `Embedding` or an array of floats.
    reduce
        ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``.
    direction
        Take the neighbours along ``"in"`` or ``"out"`` edges.
    ids
        Whose row is whose, as for `NeighborLoader`. The result's rows are in the same order, and it keeps these.
    location
        Where the result goes.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [0, 1], "dst": [2, 2]})
    >>> wg.aggregate_neighbors(g, [[1.0], [4.0], [9.0]]).compute().ravel()
    array([0. , 0. , 2.5])
    """
    if reduce not in UFUNCS:
        raise ArgumentError(f"reduce must be one of {', '.join(map(repr, UFUNCS))}, not {reduce!r}")
    index = index_of(g, direction, None)
    features, target = Features(index.vertices, tensor, ids, "tensor"), index.target
    source, xp = features.tensor, target.xp
    if not is_float(source.dtype):
        raise DTypeError(f"tensor must hold floats, not {source.dtype}")
    result, width = Tensor.zeros(source.shape, source.dtype, location), source._view.window.width
    room, is_near = min(index.workspace, MOST_TILE_BYTES[target.name]), source._view.near(target) is not None
    most_arcs = max(1, room // (INDEX_BYTES + width * (1 if is_near else 8)))
    indptr = index.topology.indptr.read()
    blocks = list(_blocks(indptr, max(1, room // (INDEX_BYTES + 24 * width)), most_arcs))
    with progress("aggregating", len(blocks), "blocks") as tick:
        for first, last in blocks:
            with index.working_on(target):
                offsets, start = target.asarray(indptr[first : last + 1] - indptr[first]), int(indptr[first])
                totals = xp.full((last - first, width), IDENTITIES[UFUNCS[reduce]])
                for a, b in ranges(int(indptr[last]) - start, most_arcs):
                    _fold(index, features, start + a, start + b, offsets.clip(a, b) - a, UFUNCS[reduce], totals)
                degrees = xp.diff(offsets)[:, None]
                totals = xp.where(degrees > 0, totals / xp.maximum(degrees, 1) if reduce == "mean" else totals, 0)
                result.scatter(features.rows(xp.arange(first, last)), totals.reshape(-1, *source.shape[1:]))
            tick()
    result.ids = None if features.ids is None else np.array(to_numpy(take(features.ids)))
    return result


def _blocks(indptr: Array, most_rows: int, most_arcs: int) -> Iterator[tuple[int, int]]:
    """Ranges of vertices. Only one that is a single hub has more arcs than that."""
    first = 0
    while first < len(indptr) - 1:
        fitting = int(indptr.searchsorted(indptr[first] + most_arcs, side="right")) - 1
        yield first, (last := min(max(fitting, first + 1), first + most_rows))
        first = last


def _fold(index: Index, features: Features, start: int, stop: int, offsets: Array, ufunc: str, totals: Array) -> None:
    target, view = index.target, features.tensor._view
    picks = features.rows(index.topology.indices.gather(target.xp.arange(start, stop))).astype(np.int64, copy=False)
    rows = view.near(target)
    if rows is None:
        distinct, picks = target.xp.unique(picks, return_inverse=True)
        rows = rows_of(view.gather(distinct), view.window.width)
    reduce_runs(target, rows, picks, offsets, ufunc, totals)
