"""Random walks over a graph in any tier."""

import functools
import numbers
from typing import Any

import numpy as np
from dask.utils import format_bytes

from wg_dask.graph.graph import Graph
from wg_dask.ops.counts import ranges, seed_of, whole_number
from wg_dask.ops.interchange import kind_of
from wg_dask.runtime.errors import ArgumentError, BudgetError, DataError, LimitError
from wg_dask.sampling.index import Index, index_of
from wg_dask.sampling.lazy import as_lazy_ids, map_chunks
from wg_dask.sampling.walker import walks_at_once, walks_from
from wg_kernels.language import Array
from wg_kernels.rows.move import PADDING
from wg_kernels.sampling.walks import Steering
from wg_kernels.targets.base import to_numpy

MOST_STEPS = 1 << 24


def random_walks(
    g: Graph,
    starts: Any,
    length: int,
    p: float = 1,
    q: float = 1,
    seed: int | None = None,
    weight: str | None = None,
    positions: bool = False,
) -> Any:
    """A walk of ``length`` steps along out-edges from each start: an array of ids with ``length + 1`` columns.

    A walk that reaches a vertex with no way on is padded with -1, or with None if the ids are strings.

    Parameters
    ----------
    g
        The graph.
    starts
        Ids, in whose kind of array the result comes. A Dask array gives a lazy one.
    length
        The number of steps.
    p, q
        As in node2vec: a step back to the previous vertex has its weight divided by ``p``, and one to a vertex
        that is no neighbour of the previous one, by ``q``.
    seed
        Decides the walks, wherever they are made.
    weight
        The edge attribute in proportion to which a step is chosen. By default all edges are alike.
    positions
        Give the vertices' positions in the place of their ids.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.random_walks(wg.Graph.from_edges({"src": [5, 6], "dst": [6, 7]}), [5, 7], 3)
    array([[ 5,  6,  7, -1],
           [ 7, -1, -1, -1]])
    """
    steering, length, key = check_steering(p, q), check_length(length), seed_of(seed)
    index = index_of(g, "out", weight)
    walks = functools.partial(_walks_of_ids, length=length, steering=steering, key=np.uint64(key), positions=positions)
    if not hasattr(starts, "__dask_graph__"):
        return walks(index, starts, origin=0)
    import dask.array as da

    array = as_lazy_ids(index, starts, "starts")
    lazy, meta = map_chunks(walks, index, array), walks(index, array._meta, origin=0)
    blocks = [da.from_delayed(b, (rows, length + 1), meta=meta) for b, rows in zip(lazy, array.chunks[0], strict=True)]
    return da.concatenate(blocks)


def check_steering(p: Any, q: Any) -> Steering:
    for name, value in {"p": p, "q": q}.items():
        if not isinstance(value, numbers.Real) or not 1e-100 < float(value) < 1e100:
            raise ArgumentError(f"{name} must be a positive, finite number, not {value!r}")
    return Steering.of(float(p), float(q))


def check_length(length: Any) -> int:
    if whole_number(length, "length") > MOST_STEPS:
        raise LimitError(f"length is {length:,}, and the limit is {MOST_STEPS:,}")
    return int(length)


def check_memory(index: Index, nbytes: int, what: str, advice: str) -> None:
    """Refuse what the whole machine could not hold: the system may grant it, and end the process later."""
    from distributed.system import MEMORY_LIMIT

    if nbytes > (memory := max(MEMORY_LIMIT, index.settings.device_memory)):
        raise BudgetError(f"{what} would take {format_bytes(nbytes)}, but there is {format_bytes(memory)}: {advice}")


def _walks_of_ids(
    index: Index, starts: Any, origin: int, length: int, steering: Steering, key: np.uint64, positions: bool
) -> Any:
    vertices, kind, target = index.vertices, kind_of(starts), index.target
    first = vertices.positions(starts, "starts")
    check_memory(index, 8 * len(first) * (length + 1), "the walks", "pass starts as a Dask array of small chunks")
    is_numbers = positions or vertices.fit_int64
    result = (
        kind.empty((len(first), length + 1), np.dtype(np.int64))[0]
        if is_numbers
        else np.empty((len(first), length + 1), np.int64)
    )
    out = kind.take(result) if is_numbers else result
    for start, stop in ranges(len(first), walks_at_once(index, length)):
        with index.working_on(target):
            walks = walks_from(index, first[start:stop], length, steering, key, origin + start)
            if is_numbers and not (positions or vertices.are_positions):
                walks = _named(index, walks, vertices.column.values.get(target))
            out[start:stop] = to_numpy(walks) if isinstance(out, np.ndarray) else kind.take(kind.give(walks))
    if is_numbers:
        return result
    if vertices.are_text:
        return np.where(result == PADDING, None, vertices.ids(np.maximum(result, 0)))
    return _named(index, result, vertices.integers)


def _named(index: Index, walks: Array, ids: Array) -> Array:
    """The walks in integer ids."""
    ended, named = walks == PADDING, ids[walks].astype(np.int64 if index.vertices.fit_int64 else np.uint64)
    if ended.any():
        if not index.vertices.fit_int64 or (ids.dtype.kind == "i" and (ids == PADDING).any()):
            raise DataError("a walk ended early, and -1 cannot mark that among this graph's ids: pass positions=True")
        named[ended] = PADDING
    return named
