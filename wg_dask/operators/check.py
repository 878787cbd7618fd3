"""Run an operator, and hold it to its word."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from wg_dask.graph.graph import Graph
from wg_dask.operators import step
from wg_dask.operators.binding import bind
from wg_dask.operators.combine import Combiner
from wg_dask.operators.job import Job
from wg_dask.operators.measure import allowance, measured
from wg_dask.operators.operator import UserOperator
from wg_dask.operators.ragged import Ragged
from wg_dask.operators.tiles import arguments_for, call_body, check_values, checked
from wg_dask.ops.interchange import take
from wg_dask.ops.operator import Planned, adopt, computing_on, watching
from wg_dask.ops.spec import TableSpec
from wg_dask.ops.table import Table
from wg_dask.runtime.config import SMALLEST_BUDGET, Settings, settings
from wg_dask.runtime.errors import DTypeError, OperatorError
from wg_dask.runtime.store import DEVICE, HOST, store
from wg_kernels.language import Array
from wg_kernels.rows.merge import merge
from wg_kernels.targets import get_target
from wg_kernels.targets.base import to_numpy

MOST_TILES = 64
Run = tuple[str, Any]
"""How an answer was reached, and the answer."""


class Usage(NamedTuple):
    peak: int
    bound: int


class Report(dict[str, Usage]):
    """For each operator, the run that came nearest to its bound."""

    def add(self, name: str, usage: Usage, where: str) -> None:
        if usage.peak > usage.bound + allowance():
            raise OperatorError(f"{name} allocated {usage.peak:,} bytes {where}, but its bound is {usage.bound:,}")
        self[name] = max(self.get(name, usage), usage, key=lambda each: each.peak / (each.bound + allowance()))


def check_op(op: Callable[..., Any], /, *args: Any, rtol: float = 1e-5, **kwargs: Any) -> dict[str, Usage]:
    """Run ``op(*args, **kwargs)`` in this process in several ways, and raise unless it keeps to what it declares.

    Its outputs must lie within the inferred specs, and its measured peak within its bound. Its answer must not
    depend on the size of the tiles, nor on the device if there is a GPU.

    Parameters
    ----------
    op
        An operator. Or any function that calls this package, such as `pagerank`: each step is then checked.
    rtol
        How far floats may differ, as a share of the largest in their array.

    Returns
    -------
    The ``peak`` and the ``bound``, in bytes, of each operator that ran.

    Examples
    --------
    >>> import numpy as np, wg_dask as wg
    >>> wg.check_op(wg.operator(lambda x: x.cumsum(), name="running"), np.arange(9))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    wg_dask.runtime.errors.OperatorError: running gives one answer on the ... in 1 tile, and another ...
    """
    if not callable(op):
        raise DTypeError(f"op must be an operator or a function, not {op!r:.80}")
    report = Report()
    runs: list[Run] = []
    with dask.config.set(scheduler="sync"):
        devices = dict.fromkeys([settings().target_name, "cpu"])
        for device in devices:
            with dask.config.set({"wg-dask.device": device}):
                if isinstance(op, UserOperator):
                    runs += _by_tiles(*bind(op.definition, args, kwargs, needs_sizes=True), report)
                else:
                    runs += _by_steps(functools.partial(op, *args, **kwargs), report)
    if not report:
        raise DTypeError(f"{op!r:.80} ran no operator, so there is nothing to check")
    (first, expected), *others = runs
    for how, found in others:
        if difference := _difference(found, expected, rtol):
            name = getattr(op, "__name__", "the function")
            raise OperatorError(f"{name} gives one answer {first}, and another {how}: {difference}")
    return report


def _by_tiles(job: Job, arrays: list[Any], report: Report) -> Iterator[Run]:
    where = settings()
    adopt(where)
    arrays = [take(array.compute() if is_dask_collection(array) else array) for array in arrays]
    device = step.device_for(job, where)
    largest = job.cut(step.budget_of(where), device)
    cuts = [
        [part for block in largest for part in block.cut_evenly(max(1, -(-block.rows // n)))]
        for n in (1, 3, MOST_TILES)
    ]
    # Dask hands out empty chunks too.
    cuts[1].append(job.between(job.rows, job.rows))
    for parts in cuts:
        combiner = Combiner(get_target("cpu"), job, parts)
        for i, part in enumerate(parts):
            combiner.put(i, _tile(part, job.arrays_of(part, arrays), where, report))
        yield f"on the {device.upper()} in {len(parts)} tile{'s' * (len(parts) > 1)}", combiner.finish()


def _tile(job: Job, arrays: list[Array], where: Settings, report: Report) -> list[Array]:
    tier = DEVICE if step.device_for(job, where) == "gpu" else HOST
    with computing_on(tier) as target:
        tile = job.tile(step.budget_of(where), target.name)
        bound = job.output_bytes + tile.workspace
        work = functools.partial(call_body, target, job, tile, arguments_for(target, job, arrays))
        returned, peak = measured(tier, work, bound)
        made = checked(target, job, returned)
        check_values(job, made)
        report.add(job.definition.name, Usage(peak, bound), f"on the {target.name.upper()} for {job.rows:,} rows")
        ufuncs = job.definition.ufuncs
        return step.on_host(target, made if ufuncs is None else merge(target, made, ufuncs))


def _by_steps(call: Callable[[], Any], report: Report) -> Iterator[Run]:
    """Under the budget in force, and under one so small that the largest step must be cut."""
    bounds = [SMALLEST_BUDGET]

    def watch(task: Planned, tier: str, work: Callable[[], Any]) -> Any:
        fetched = store.moved["disk_to_host"]
        result, peak = measured(tier, work, task.tiling.bound if tier == DEVICE else task.tiling.workspace)
        may_fetch = tier == DEVICE or store.moved["disk_to_host"] != fetched
        usage = Usage(peak, task.tiling.bound if may_fetch else task.tiling.workspace)
        report.add(task.operator.name, usage, f"on the {tier}")
        check_table(task, result)
        bounds.append(task.tiling.bound)
        return result

    device = settings().target_name
    setting = "wg-dask.device-memory" if device == "gpu" else "wg-dask.host-memory"
    # Compiling is several times slower while allocations are traced.
    _computed(call())
    for is_small in (False, True):
        with dask.config.set({setting: max(bounds)} if is_small else {}):
            token = watching.set(watch)
            try:
                answer = _computed(call())
            finally:
                watching.reset(token)
        yield f"on the {device.upper()}{' under a small budget' * is_small}", answer


def check_table(task: Planned, result: Any) -> None:
    """Hold a built-in step's table to the spec that was inferred for it."""
    if not isinstance(result, Table) or not isinstance(promised := task.output, TableSpec):
        return
    found = result.spec
    if not (
        found.rows in promised.rows
        and [(n, f.type) for n, f in found.fields.items()] == [(n, f.type) for n, f in promised.fields.items()]
        and all(promised.fields[n].nullable for n, f in found.fields.items() if f.nullable)
        and found.extras.keys() <= promised.extras.keys()
    ):
        raise OperatorError(f"{task.operator.name} returned {found}, but infer gave {promised}")


def _computed(value: Any) -> Any:
    """A result as nested lists of NumPy arrays."""
    if isinstance(value, Graph):
        value = value.vertices, value.edges
    if isinstance(value, Ragged):
        value = value.offsets, value.values
    value = value.compute() if is_dask_collection(value) else value
    if isinstance(value, pd.DataFrame | Mapping):
        value = [column for _, column in value.items()]
    if isinstance(value, list | tuple):
        return [*map(_computed, value)]
    return np.asarray(value) if isinstance(value, pd.Series) else to_numpy(take(value))


def _difference(found: Any, expected: Any, rtol: float) -> str | None:
    if isinstance(expected, list):
        differences = (_difference(*pair, rtol) for pair in zip(found, expected, strict=False))
        return next(filter(None, differences), None) if len(found) == len(expected) else "their counts differ"
    if found.shape != expected.shape:
        return f"the shapes are {expected.shape} and {found.shape}"
    if expected.dtype.kind in "fc" or expected.dtype.name == "bfloat16":
        found, expected = (array.astype(np.result_type(array.dtype, np.float64)) for array in (found, expected))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        same = np.isclose(found, expected, rtol=0, atol=rtol * scale, equal_nan=True)
    elif expected.dtype.kind in "OMm":
        same = np.asarray(np.where(pd.isna(found), None, found) == np.where(pd.isna(expected), None, expected))
    else:
        same = np.asarray(found == expected)
    at = tuple(np.argwhere(~same)[0].tolist()) if not same.all() else None
    return None if at is None else f"at {[*at]} they are {expected[at]} and {found[at]}"
