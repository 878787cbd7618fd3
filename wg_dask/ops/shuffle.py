"""Redistribute sorted tables so that each output holds one range of keys, all of like size."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from wg_dask.ops.counts import even_ranges
from wg_dask.ops.operator import Call, Tiling, operator, tile_rows
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table, stack
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch, start
from wg_kernels.targets import Target, target_of
from wg_kernels.targets.base import to_numpy

KEY = "(key)"
"""The column by which the tables are sorted."""

SAMPLES_PER_SLICE = 32
"""Regular samples of sorted runs keep each output within about a 16th of its fair share."""
SAMPLE_BYTES = 80
MOST_OVER_SHARE = 1.5
"""Where the budget holds fewer samples, they are staggered, and an output is taken to stay within this."""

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
    first = int((0.5 + number * 0.618034) % 1 * stride)
    rows, keys = np.arange(first, len(run), stride), to_numpy(run[KEY].values.peek()[first::stride].copy())
    return Table.of(**{KEY: keys}, run=np.full(len(rows), number), row=rows)


def _infer_splitters(*samples: TableSpec, count: int) -> TableSpec:
    return _sample_spec(Range(0, count - 1), samples[0].fields[KEY])


@operator(_infer_splitters, lambda call: Tiling(0, 2 * call.input_bytes, host_only=True))
def choose_splitters(target: Target, *samples: Table, count: int) -> Table:
    """The samples at which the outputs after the first begin; none, if there are none."""
    pooled = stack(target, samples)
    order = np.argsort(pooled.array(target, KEY), kind="stable")
    return pooled.take(target, order[np.arange(1, count) * len(order) // count] if len(order) else order)


def _infer_marks(splitters: TableSpec, *runs: TableSpec, count: int, numbers: Sequence[int] | None) -> TableSpec:
    return TableSpec(Range.of((count + 1) * len(runs)), {"row": Field.of(np.int64)})


@operator(_infer_marks, lambda call: Tiling(call.inputs[0].max_nbytes, call.output.max_nbytes, host_only=True))
def mark_slices(target: Target, splitters: Table, *runs: Table, count: int, numbers: Sequence[int] | None) -> Table:
    """Where each output's slice of each run starts. Given the runs' ``numbers``, ties go by run and row."""
    wanted, found_in, found_at = (splitters.array(target, name) for name in splitters.columns)
    marks = np.zeros((count + 1, len(runs)), np.int64)
    for i, run in enumerate(runs):
        # The search reads only a few pages of a spilled run.
        keys = run[KEY].values.peek()
        cuts, past = (to_numpy(keys.searchsorted(target_of(keys).asarray(wanted), side)) for side in ("left", "right"))
        if numbers is not None:
            cuts = np.select([numbers[i] < found_in, numbers[i] == found_in], [past, found_at], cuts)
        marks[1:, i] = len(run)
        marks[1 : len(cuts) + 1, i] = cuts
    return Table.of(row=marks.ravel())


def _infer_slices(marks: TableSpec, *runs: TableSpec, part: int, most: int) -> TableSpec:
    return at_most(TableSpec.stack(runs), most)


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
def cut_slices(target: Target, marks: Table, *runs: Table, part: int, most: int) -> Table:
    """One output's slices of the runs."""
    starts, stops = marks["row"].values.peek().reshape(-1, len(runs))[part : part + 2].tolist()
    filled = [i for i in range(len(runs)) if starts[i] < stops[i]] or [0]
    return stack(target, [runs[i] for i in filled], [(starts[i], stops[i]) for i in filled])


@operator(lambda table, piece, count: at_most(table, -(-table.rows.hi // count)), _stacking)
def cut_piece(target: Target, table: Table, piece: int, count: int) -> Table:
    return stack(target, [table], [even_ranges(len(table), count)[piece]])


def _infer_stack(*tables: TableSpec, most: int) -> TableSpec:
    return at_most(TableSpec.stack(tables), most)


@operator(_infer_stack, _stacking)
def stack_tables(target: Target, *tables: Table, most: int) -> Table:
    return stack(target, tables)


def _output_sizes(count: int, marks: Table) -> Any:
    return np.diff(marks["row"].values.peek().reshape(count + 1, -1).sum(axis=1))


def shuffle(runs: Sequence[Node], count: int, ties: Ties, total: int | None = None) -> list[Node]:
    """``count`` tables with rising ranges of ``KEY``, dealt out over the workers. Each is left unsorted.

    The runs need be sorted only if ``count`` exceeds 1. ``total`` bounds their rows, if better than their
    specs do. It is lazy unless ``ties`` is ``"together"``, for which only the runs themselves can bound an
    output. Each worker cuts its own runs, so only the slices cross the network.
    """
    total = sum(run.spec.rows.hi for run in runs) if total is None else total
    gathered, sizes = [list(runs)], [total]
    if count > 1:
        stride = max(1, total // min(count * len(runs) * SAMPLES_PER_SLICE, tile_rows(SAMPLE_BYTES)))
        samples = [sample_keys(run, number=i, stride=stride) for i, run in enumerate(runs)]
        splitters = choose_splitters(*samples, count=count)
        by_home: dict[str | None, dict[int, Node]] = defaultdict(dict)
        for i, run in enumerate(runs):
            by_home[run.home][i] = run
        held = {}
        for home, group in by_home.items():
            marks = mark_slices(splitters, *group.values(), count=count, numbers=[*group] if ties == "split" else None)
            marks.home, held[marks] = home, group.values()
        share = min(total // count + 2 * stride * len(runs), int(MOST_OVER_SHARE * total / count))
        sizes = [share + len(runs) + 1] * count
        if ties == "together":
            start([*runs, *held], "sorting")
            sizes = np.sum(fetch([*held], functools.partial(_output_sizes, count), "sorting"), axis=0).tolist()
        gathered = [
            [cut_slices(m, *group, part=i, most=most) for m, group in held.items()] for i, most in enumerate(sizes)
        ]
    homes, outputs = settings().workers, []
    for part, (tables, most) in enumerate(zip(gathered, sizes, strict=True)):
        home = homes[part % len(homes)] if homes else None
        outputs.append(tables[0] if len(tables) == 1 and tables[0].home == home else stack_tables(*tables, most=most))
        outputs[-1].home = home
    return outputs
