"""Redistribute sorted tables so that each output holds one range of keys, all of like size."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, Range, TableSpec
from wg_dask.ops.table import Table, stack
from wg_dask.runtime.node import Node
from wg_dask.runtime.store import HOST
from wg_kernels.targets import Target, get_target
from wg_kernels.targets.base import to_numpy

KEY = "(key)"
"""The column by which the tables are sorted."""

SAMPLES_PER_SLICE = 16
"""Regular samples of sorted runs put an output within a 16th of its fair share, unless one key is larger."""


def _infer_sample(run: TableSpec, stride: int) -> TableSpec:
    return run.select([KEY]).at_most(-(-run.rows.hi // stride))


def _on_host(call: Call) -> Tiling:
    return Tiling(0, 4 * call.output.max_nbytes, host_only=True)


@operator(_infer_sample, _on_host)
def sample_keys(target: Target, run: Table, stride: int) -> Table:
    return Table.of(**{KEY: to_numpy(run[KEY].values.peek(HOST)[stride // 2 :: stride].copy())})


def _infer_splitters(*samples: TableSpec, count: int) -> TableSpec:
    return TableSpec(Range.of(count - 1), samples[0].fields)


@operator(_infer_splitters, lambda call: Tiling(call.input_bytes, 2 * call.input_bytes, host_only=True))
def choose_splitters(target: Target, *samples: Table, count: int) -> Table:
    keys = np.sort(np.concatenate([sample.array(target, KEY) for sample in samples]))
    chosen = keys[np.arange(1, count) * len(keys) // count] if len(keys) else np.zeros(count - 1, keys.dtype)
    return Table.of(**{KEY: chosen})


def _infer_marks(run: TableSpec, splitters: TableSpec) -> TableSpec:
    return TableSpec(Range.of(splitters.rows.hi + 2), {"row": Field.of(np.int64)})


@operator(_infer_marks, _on_host)
def mark_slices(target: Target, run: Table, splitters: Table) -> Table:
    """Where each output's slice of the run starts. The search reads only a few pages of a spilled run."""
    keys, wanted = run[KEY].values.peek(HOST), splitters.array(target, KEY)
    if not isinstance(keys, np.ndarray):
        wanted = get_target("gpu").asarray(wanted)
    return Table.of(
        row=np.concatenate([[0], to_numpy(keys.searchsorted(wanted)), [len(run)]]).astype(np.int64)
    )


def _infer_slices(*inputs: TableSpec, part: int, most: int) -> TableSpec:
    return at_most(TableSpec.stack(inputs[: len(inputs) // 2]), most)


def at_most(spec: TableSpec, rows: int) -> TableSpec:
    """The spec of up to ``rows`` of a table's rows, which use a like share of its labels."""
    rows = min(rows, spec.rows.hi)

    def share(f: Field) -> Field:
        labels = min(f.labels, rows)
        return Field(
            f.type, f.nullable, labels, f.label_bytes and 8 + 2 * f.label_bytes * labels // max(f.labels, 1)
        )

    return TableSpec(Range(0, rows), {name: share(f) for name, f in spec.fields.items()})


def _stacking(call: Call) -> Tiling:
    relabelling = 32 * call.output.rows.hi + 3 * call.output.label_bytes if call.output.label_bytes else 0
    return Tiling(0, 2 * call.output.max_nbytes + relabelling)


@operator(_infer_slices, _stacking)
def cut_slices(target: Target, *inputs: Table, part: int, most: int) -> Table:
    """One output's slices of the runs, which are the first half of the inputs; their marks are the rest."""
    runs, marks = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    slices: list[Any] = [tuple(mark["row"].values.peek(HOST)[part : part + 2].tolist()) for mark in marks]
    return stack(target, runs, slices)


def _infer_stack(*tables: TableSpec, most: int) -> TableSpec:
    return at_most(TableSpec.stack(tables), most)


@operator(_infer_stack, _stacking)
def stack_tables(target: Target, *tables: Table, most: int) -> Table:
    return stack(target, tables)


def shuffle(
    runs: Sequence[Node], count: int, homes: Sequence[str] = (), total: int | None = None
) -> list[Node]:
    """``count`` tables with rising ranges of ``KEY``. All rows of a key meet in one; each is left unsorted.

    The runs need be sorted only if ``count`` exceeds 1. ``total`` bounds their rows, if better than their
    specs do. Each worker cuts its own runs, so only the slices cross the network.
    """
    total = sum(run.spec.rows.hi for run in runs) if total is None else total
    if count == 1:
        gathered = [list(runs)]
        most = total
    else:
        stride = max(1, total // (count * len(runs) * SAMPLES_PER_SLICE))
        most = total // count + (2 * stride + 1) * len(runs)
        splitters = choose_splitters(*(sample_keys(run, stride=stride) for run in runs), count=count)
        by_home: dict[str | None, list[Node]] = defaultdict(list)
        for run in runs:
            by_home[run.home].append(run)
        held = [(*group, *(mark_slices(run, splitters) for run in group)) for group in by_home.values()]
        gathered = [[cut_slices(*inputs, part=part, most=most) for inputs in held] for part in range(count)]
    outputs = []
    for part, tables in enumerate(gathered):
        home = homes[part % len(homes)] if homes else tables[0].home
        alone = len(tables) == 1 and tables[0].home == home
        outputs.append(tables[0] if alone else stack_tables(*tables, most=most))
        outputs[-1].home = home
    return outputs
