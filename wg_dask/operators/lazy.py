"""Lower an operator on Dask arrays and tensors to tasks, and give its results as Dask arrays."""

import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from wg_dask.operators import by_key, step
from wg_dask.operators.binding import is_uncounted
from wg_dask.operators.combine import check_parts
from wg_dask.operators.job import Job, Operand
from wg_dask.ops.frames import Tasks
from wg_dask.ops.interchange import kind_of
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.config import Settings, settings
from wg_dask.runtime.node import Node
from wg_dask.tensor.lazy import Snapshot
from wg_dask.tensor.tensor import Tensor
from wg_kernels.language import Array
from wg_kernels.targets import get_target

MUTABLE = np.ndarray, list, dict, set
TASK_BYTES = 1 << 28
"""On the CPU, tasks with about this bound are long enough to hide their cost, and leave work for every core."""


def run_later(job: Job, arrays: list[Any]) -> Any:
    # The caller may change its arguments before the result is computed.
    attrs = {name: copy.deepcopy(v) if isinstance(v, MUTABLE) else v for name, v in job.attrs.items()}
    where, job = settings(), replace(job, attrs=attrs)
    chunked = [array for array in arrays if isinstance(array, da.Array)]
    on_gpu = any(kind_of(array._meta).on_gpu for array in chunked) or dask.config.get("array.backend", None) == "cupy"
    uncounted = next(filter(is_uncounted, chunked), None)
    if uncounted is None:
        parts = _cut(job, arrays, where)
    else:
        pattern = job.between(0, job.fitting(step.budget_of(where), step.device_for(job, where)))
        parts = [pattern] * uncounted.numblocks[0]
    check_parts(job, parts if uncounted is None else job.cut_evenly(job.rows // 3))
    sources = [_Source(job, operand, array, parts) for operand, array in zip(job.operands, arrays, strict=True)]
    merges = job.definition.ufuncs is not None
    finish = step.on_target if on_gpu else step.on_host
    attrs = {"threads": 1, "finish": by_key.as_table if merges else finish, "uncounted": uncounted is not None}
    nodes = [
        Node(job.definition.name, None, step.planned(part, where, **attrs), [source.nodes[i] for source in sources])
        for i, part in enumerate(parts)
    ]
    if merges:
        nodes = by_key.merged(parts, nodes, finish)
    tasks = HighLevelGraph.from_collections(
        nodes[0].key, MaterializedLayer(Tasks(nodes, nodes[0].key)), [c for source in sources for c in source.needs]
    )
    results = []
    for i, specs in enumerate(zip(*(part.results for part in parts), strict=True)):
        is_known = uncounted is None and not merges and not any(isinstance(spec.rows, Range) for spec in specs)
        sizes = [spec.rows for spec in specs] if is_known else [math.nan] * len(nodes)
        results.append(_dask_array(tasks, nodes, i, specs[0], sizes, on_gpu))
    return job.assemble(results, _offsets)


def _cut(job: Job, arrays: list[Any], where: Settings) -> list[Job]:
    """No part spans two chunks or two shards."""
    edges = {0, job.rows}
    for operand, array in zip(job.operands, arrays, strict=True):
        if operand.is_cut and is_dask_collection(array):
            ends = [*accumulate(array.partition_sizes if isinstance(array, Tensor) else array.chunks[0])]
            edges.update(ends if operand.offsets is None else np.searchsorted(operand.offsets, ends).tolist())
    budget, device = step.budget_of(where), step.device_for(job, where)
    blocks = [job.between(*rows) for rows in pairwise(sorted(edges))] or [job]
    return [part for block in blocks for part in block.cut(budget, device, TASK_BYTES if device == "cpu" else None)]


class _Source:
    """A node of one operand's array for each part, and the Dask collections that they need."""

    def __init__(self, job: Job, operand: Operand, array: Any, parts: Sequence[Job]) -> None:
        self.needs: list[Any] = []
        spans = [operand.span(part.first_row, part.first_row + part.rows) for part in parts] if operand.is_cut else []
        if isinstance(array, Tensor):
            # The rows are read once the task is admitted, so they count against the budget.
            snapshot, self.needs = Snapshot.of(array._view), array._view.whole.tokens()
            tokens = [_foreign(token.key) for token in self.needs]
            pieces = [snapshot.between(span.start, span.stop) for span in spans] or [snapshot]
            nodes = [Node("rows", None, functools.partial(_first, piece), tokens) for piece in pieces]
        elif isinstance(array, da.Array):
            chunks = dict.fromkeys(range(array.ndim), -1)
            if spans:
                chunks[0] = None if is_uncounted(array) else tuple(span.stop - span.start for span in spans)  # type: ignore[assignment]
            self.needs = [array.rechunk(chunks)]
            nodes = [*map(_foreign, flatten(self.needs[0].__dask_keys__()))]
        else:
            array = array.copy() if _may_change(array) else array
            nodes = [Node.holding(piece) for piece in [array[span] for span in spans] or [array]]
        self.nodes = nodes if operand.is_cut else nodes * len(parts)


def _may_change(array: Any) -> bool:
    """A read-only array may be a view of one that is not, as a pandas series is."""
    if not isinstance(array, np.ndarray):
        return True
    return array.flags.writeable or (isinstance(array.base, np.ndarray) and _may_change(array.base))


def _first(value: Any, *tokens: Any) -> Any:
    return value


def _foreign(key: Any) -> Node:
    node = Node("partition", None)
    node.key, node.foreign = key, {}
    return node


def _pick(arrays: Sequence[Array], index: int, on_gpu: bool) -> Array:
    return get_target("gpu").xp.asarray(arrays[index]) if on_gpu else arrays[index]


def _dask_array(
    tasks: HighLevelGraph, nodes: Sequence[Node], index: int, spec: TensorSpec, sizes: Sequence[float], on_gpu: bool
) -> da.Array:
    name = f"{nodes[0].key}{index:02x}"
    keys: list[Any] = [(name, i, *[0] * (spec.ndim - 1)) for i in range(len(nodes))]
    picks = {key: Task(key, _pick, TaskRef(node.key), index, on_gpu) for key, node in zip(keys, nodes, strict=True)}
    graph = HighLevelGraph({**tasks.layers, name: picks}, {**tasks.dependencies, name: {nodes[0].key}})
    meta = (get_target("gpu").xp if on_gpu else np).empty((0,) * spec.ndim, spec.dtype)
    return da.Array(graph, name, (tuple(sizes), *((dim,) for dim in spec.shape[1:])), meta=meta)


def _offsets(lengths: da.Array) -> da.Array:
    # The sequential method loses its carry at an empty chunk.
    ends = da.cumsum(lengths, axis=0, method="blelloch")
    return da.concatenate([da.zeros_like(lengths, shape=1, chunks=1), ends])
