"""Run an operator now, in this process, on arrays that it holds."""

from typing import Any

from wg_dask.operators import step
from wg_dask.operators.combine import Combiner
from wg_dask.operators.job import Job
from wg_dask.ops.interchange import Kind
from wg_dask.runtime import machine
from wg_dask.runtime.config import settings
from wg_kernels.language import Array
from wg_kernels.pieces import offsets_of
from wg_kernels.targets import get_target, target_of


def run_now(job: Job, arrays: list[Array], kind: Kind) -> Any:
    """The results, which are the caller's and outside the budget, in this kind of array."""
    where, cpu = settings(here=True), machine.cpu()
    parts = job.cut(step.budget_of(where), step.device_for(job, where))
    finish = step.on_target if kind.on_gpu else step.on_host
    tasks = [step.planned(part, where, threads=cpu.threads, finish=finish) for part in parts]
    if len(parts) == 1 and not kind.on_gpu:
        made = tasks[0](*arrays)
    else:
        combiner = Combiner(get_target("gpu") if kind.on_gpu else cpu, job, parts)
        for i, (part, task) in enumerate(zip(parts, tasks, strict=True)):
            combiner.put(i, _finished(task(*job.arrays_of(part, arrays))))
            combiner.compact()
        made = combiner.finish()
    return job.assemble([kind.give(array) for array in made], lambda lengths: kind.give(_offsets(kind.take(lengths))))


def _finished(arrays: list[Array]) -> list[Array]:
    """The caller's stream may be another than the one that made them."""
    target = target_of(arrays[0])
    with target.active():
        target.wait()
    return arrays


def _offsets(lengths: Array) -> Array:
    return offsets_of(target_of(lengths), lengths)
