"""A job as a step of the operator layer, which picks its device and admits it under the budget."""

import functools
from typing import Any

import numpy as np

from wg_dask.operators.combine import Combiner
from wg_dask.operators.job import Job
from wg_dask.operators.kernels import UserKernel
from wg_dask.operators.tiles import arguments_for, call_body, checked, placed
from wg_dask.ops.interchange import take
from wg_dask.ops.operator import FIXED_WORKSPACE, Call, Operator, Planned, Tiling
from wg_dask.runtime.config import Settings
from wg_dask.runtime.errors import ArgumentError
from wg_dask.runtime.store import DEVICE, HOST, store
from wg_dask.tensor.lazy import Snapshot
from wg_dask.tensor.workspace import FIXED_SHARE
from wg_kernels.language import Array
from wg_kernels.rows.merge import merge
from wg_kernels.targets import Target
from wg_kernels.targets.threads import share_out

CACHED_BYTES = 1 << 23
"""On the CPU, a function's temporaries are quickest in tiles whose bound is about this."""


def device_for(job: Job, where: Settings) -> str:
    return "cpu" if job.definition.host_only else where.target_name


def budget_of(where: Settings) -> int:
    """A tile's share of what this process's tensors leave of the budget."""
    tier, whole = (DEVICE, where.device_memory) if where.device_memory else (HOST, where.host_memory)
    taken = 0 if where.workers else min(store.tiers[tier].fixed / whole, FIXED_SHARE)
    return int((where.tile_memory - FIXED_WORKSPACE) * (1 - taken))


def planned(job: Job, where: Settings, **attrs: Any) -> Planned:
    """The task for a job that fits the budget. It takes an array for each operand."""
    operator = Operator(job.definition.name, _run, _infer, functools.partial(_tiling, budget_of(where)))
    task = operator.plan((), {"job": job, **attrs}, where)
    task.check_fits()
    return task


def _infer(*specs: Any, job: Job, **attrs: Any) -> Job:
    return job


def _tiling(budget: int, call: Call) -> Tiling:
    job = call.attrs["job"]
    return Tiling(0, job.bound(budget, "gpu" if call.on_gpu else "cpu"), budget, job.definition.host_only)


def _run(target: Target, *values: Any, job: Job, tile: int, threads: int, finish: Any, uncounted: bool = False) -> Any:
    """``tile`` is the budget. If the rows are ``uncounted``, the job is only a pattern for those that come."""
    arrays = [_read(target, value) for value in values]
    job = _resized(job, arrays) if uncounted else job
    _check_chunks(job, arrays)
    has_temporaries = target.name == "cpu" and not isinstance(job.definition.body, UserKernel)
    parts = job.cut(tile, target.name, CACHED_BYTES if has_temporaries else None)
    if len(parts) == 1:
        made = run_tile(target, job, tile, arrays)
        # A function may hand back its input, or a view of it.
        shared = [any(_overlap(target, a, b) for b in arrays) or not _is_writable(a) for a in made]
        return finish(target, [a.copy() if is_shared else a for a, is_shared in zip(made, shared, strict=True)])
    arrays = [array if o.is_cut else placed(target, array) for o, array in zip(job.operands, arrays, strict=True)]
    room = min(job.bound(tile, target.name), tile) - 2 * job.output_bytes
    threads = min(threads, max(1, room // parts[0].bound(tile, target.name))) if has_temporaries else 1
    combiner = Combiner(target, job, parts)
    share_out(
        len(parts),
        threads,
        lambda i, _: combiner.put(i, run_tile(target, parts[i], tile, job.arrays_of(parts[i], arrays))),
    )
    return finish(target, combiner.finish())


def run_tile(target: Target, job: Job, budget: int, arrays: list[Array]) -> list[Array]:
    returned = call_body(target, job, job.tile(budget, target.name), arguments_for(target, job, arrays))
    made = checked(target, job, returned)
    if job.definition.ufuncs is not None:
        return merge(target, made, job.definition.ufuncs)
    # A view would keep all of a larger temporary alive.
    return [array.copy() if getattr(array.base, "nbytes", 0) > array.nbytes else array for array in made]


def _read(target: Target, value: Any) -> Array:
    if not isinstance(value, Snapshot):
        return take(value)
    whole = value.view.whole
    if target.name == "gpu" and whole.location == "device" and whole.is_local:
        return value.gather(target.xp.arange(value.view.window.rows), dtype=None)
    return value.read()


def _resized(job: Job, arrays: list[Array]) -> Job:
    return job.between(0, next(len(array) for o, array in zip(job.operands, arrays, strict=True) if o.is_cut))


def _check_chunks(job: Job, arrays: list[Array]) -> None:
    """A kernel would read past the end of a chunk that is not what its Dask array says."""
    for operand, array in zip(job.operands, arrays, strict=True):
        if (array.shape, array.dtype) != (operand.spec.shape, operand.spec.dtype):
            raise ArgumentError(
                f"{job.definition.name}: a chunk of {operand.input.name} is {array.dtype}{[*array.shape]}, "
                f"but should be {operand.spec}"
            )


def _overlap(target: Target, made: Array, given: Array) -> bool:
    return isinstance(given, target.array_type) and bool(target.xp.may_share_memory(made, given))


def _is_writable(array: Array) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.writeable


def on_host(target: Target, arrays: list[Array]) -> list[Array]:
    return arrays if target.name == "cpu" else [target.copy_to_host(placed(target, array)) for array in arrays]


def on_target(target: Target, arrays: list[Array]) -> list[Array]:
    """Results cannot be spilled, so if they counted, those of the first tiles would leave the rest no room."""
    if target.name == "cpu":
        return arrays
    from wg_dask.runtime.allocator import outside_budget

    return outside_budget(arrays)
