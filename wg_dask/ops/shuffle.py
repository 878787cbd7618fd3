"""Redistribute sorted tables so that each output holds one range of keys, all of like size."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, Range, TableSpec
from wg_dask.ops.table import Table, stack
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch, start
from wg_kernels.targets import Target, target_of
from wg_kernels.targets.base import to_numpy

KEY = "(key)"
"""The column by which the tables are sorted."""

SAMPLES_PER_SLICE = 32
"""Regular samples of sorted runs keep each output within about a 16th of its fair share."""

Ties = Literal["split", "one per run", "together"]
"""Whether rows with one key may go to different outputs and, if they may not, how many there can be."""


def _sample_spec(rows: Range, key: Field) -> TableSpec:
    return TableSpec(rows, {KEY: key, "run": Field.of(np.int64), "row": Field.of(np.int64)})


def _infer_sample(run: TableSpec, number: int, stride: int) -> TableSpec:
    return _sample_spec(Range(0, -(-run.rows.hi // stride)), run.fields[KEY])


def _on_host(call: Call) -> Tiling:
    return Tiling(0, 4 * call.output.max_nbytes, host_only=True)


@operator(_infer_sample, _on_host)
def sample_keys(target: Target, run: Table, number: int, stride: int) -> Table:
    """Every so many keys of the run called ``number``, and where each was found."""
    rows = np.arange(stride // 2, len(run), stride)
    keys = to_numpy(run[KEY].values.peek()[stride // 2 :: stride].copy())
    return Table.of(**{KEY: keys}, run=np.full(len(rows), number), row=rows)


def _infer_splitters(*samples: TableSpec, count: int) -> TableSpec:
    return _sample_spec(Range(0, count - 1), samples[0].fields[KEY])


@operator(_infer_splitters, lambda call: Tiling(0, 3 * call.input_bytes, host_only=True))
def choose_splitters(target: Target, *samples: Table, count: int) -> Table:
    """The samples at which the outputs after the first begin; none, if there are none."""
    pooled = stack(target, samples)
    order = np.argsort(pooled.array(target, KEY), kind="stable")
    return pooled.take(target, order[np.arange(1, count) * len(order) // count] if len(order) else order)


def _infer_marks(run: TableSpec, splitters: TableSpec, count: int, number: int | None) -> TableSpec:
    return TableSpec(Range.of(count + 1), {"row": Field.of(np.int64)})


@operator(_infer_marks, _on_host)
def mark_slices(target: Target, run: Table, splitters: Table, count: int, number: int | None) -> Table:
    """Where each output's slice of the run starts. Given the run's ``number``, ties are ordered by run and row."""
    # The search reads only a few pages of a spilled run.
    keys, (wanted, runs, rows) = run[KEY].values.peek(), (splitters.array(target, n) for n in splitters.columns)
    wanted = target_of(keys).asarray(wanted)
    before, after = (to_numpy(keys.searchsorted(wanted, side=side)) for side in ("left", "right"))
    marks = np.full(count + 1, len(run))
    marks[0] = 0
    marks[1 : len(before) + 1] = (
        before if number is None else np.select([number < runs, number == runs], [after, rows], before)
    )
    return Table.of(row=marks)


def _infer_slices(*inputs: TableSpec, part: int, most: int) -> TableSpec:
    return at_most(TableSpec.stack(inputs[: len(inputs) // 2]), most)


def at_most(spec: TableSpec, rows: int) -> TableSpec:
    """The spec of up to ``rows`` of a table's rows, which use a like share of its labels."""
    rows = min(rows, spec.rows.hi)

    def share(f: Field) -> Field:
        labels = min(f.labels, rows)
        return Field(f.type, f.nullable, labels, f.label_bytes and 8 + 2 * f.label_bytes * labels // max(f.labels, 1))

    return TableSpec(Range(0, rows), {name: share(f) for name, f in spec.fields.items()})


def _stacking(call: Call) -> Tiling:
    relabelling = 32 * call.output.rows.hi + 3 * call.output.label_bytes if call.output.label_bytes else 0
    return Tiling(0, 2 * call.output.max_nbytes + relabelling)


@operator(_infer_slices, _stacking)
def cut_slices(target: Target, *inputs: Table, part: int, most: int) -> Table:
    """One output's slices of the runs, which are the first half of the inputs; their marks are the rest."""
    runs, marks = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    slices: list[Any] = [tuple(mark["row"].values.peek()[part : part + 2].tolist()) for mark in marks]
    return stack(target, runs, slices)


def _infer_stack(*tables: TableSpec, most: int) -> TableSpec:
    return at_most(TableSpec.stack(tables), most)


@operator(_infer_stack, _stacking)
def stack_tables(target: Target, *tables: Table, most: int) -> Table:
    return stack(target, tables)


def _marks_of(table: Table) -> Any:
    return table["row"].values.peek().copy()


def shuffle(runs: Sequence[Node], count: int, ties: Ties, total: int | None = None) -> list[Node]:
    """``count`` tables with rising ranges of ``KEY``, dealt out over the workers. Each is left unsorted.

    The runs need be sorted only if ``count`` exceeds 1. ``total`` bounds their rows, if better than their
    specs do. It is lazy unless ``ties`` is ``"together"``, for which only the runs themselves can bound an
    output. Each worker cuts its own runs, so only the slices cross the network.
    """
    total = sum(run.spec.rows.hi for run in runs) if total is None else total
    gathered, sizes = [list(runs)], [total]
    if count > 1:
        stride = max(1, total // (count * len(runs) * SAMPLES_PER_SLICE))
        samples = [sample_keys(run, number=i, stride=stride) for i, run in enumerate(runs)]
        splitters = choose_splitters(*samples, count=count)
        marks = [
            mark_slices(r, splitters, count=count, number=i if ties == "split" else None) for i, r in enumerate(runs)
        ]
        sizes = [total // count + (2 * stride + 1) * len(runs)] * count
        if ties == "together":
            start([*runs, *marks], "sorting")
            sizes = np.diff(sum(fetch(marks, _marks_of, "sorting"))).tolist()
        by_home: dict[str | None, list[int]] = defaultdict(list)
        for i, run in enumerate(runs):
            by_home[run.home].append(i)
        held = [[nodes[i] for nodes in (runs, marks) for i in group] for group in by_home.values()]
        gathered = [[cut_slices(*inputs, part=i, most=most) for inputs in held] for i, most in enumerate(sizes)]
    homes, outputs = settings().workers, []
    for part, (tables, most) in enumerate(zip(gathered, sizes, strict=True)):
        home = homes[part % len(homes)] if homes else None
        outputs.append(tables[0] if len(tables) == 1 and tables[0].home == home else stack_tables(*tables, most=most))
        outputs[-1].home = home
    return outputs
