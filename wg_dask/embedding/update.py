"""Apply a batch of gradients to one shard of a table, and to the shard of states beside it."""

import numpy as np

from wg_dask.runtime.errors import LimitError
from wg_dask.tensor.backing import Backing, blank
from wg_dask.tensor.description import Window
from wg_dask.tensor.shard import Shard
from wg_dask.tensor.shortcuts import Attempt, leaving
from wg_dask.tensor.values import converted, moved
from wg_kernels.language import Array
from wg_kernels.rows.groups import BYTES_PER_ID
from wg_kernels.rows.step import Batch, Step, Weights, step_in_place, step_staged, sums_size
from wg_kernels.targets import Target
from wg_kernels.targets.base import NO_CONTEXT

MOST_IDS = 1 << 28
FLOAT32 = np.dtype(np.float32)


def count_steps(table: Shard, more: int) -> int:
    """Every shard counts every step, which seeds the rounding of half floats."""
    with table:
        table.steps += more
        return table.steps


def apply(
    table: Shard,
    state: Shard | None,
    ids: Array,
    gradients: Array,
    step: Step,
    origin: int,
    attempt: Attempt | None = None,
) -> None:
    """``origin`` is the number of the shard's first row. A bad id changes nothing."""
    if len(ids) > MOST_IDS:
        raise LimitError(f"a step has {len(ids):,} ids, and the limit is {MOST_IDS:,}")
    with table as rows, state or NO_CONTEXT as states:
        table.begin_write(rows)
        key = np.uint64(table.steps)
        target = table.target_for(rows, gradients)
        if states and not states.suits(target) and target is table.cpu:
            target = table.target
        # Gradients too large to move whole are summed where they are.
        summer = table.cpu if isinstance(gradients, np.ndarray) and 2 * gradients.nbytes > table.workspace else target
        batch = _batch(table, summer, ids, gradients, copy=rows.overlaps(gradients))
        near, near_states = rows.near(target), states.near(target) if states else None
        if summer is target and near and (near_states or not states):
            weights = Weights.of(target, near.columns(table.codec, table.width), near_states, step)
            attempt = attempt if batch.groups is table.kept.get(target) else None
            recording = leaving(attempt, table, target, near, batch[:2], state, (key, *step[1:]))
            with table.writing(target, ids, rows.count, state), recording:
                batch.prepare(rows.count, table.fault(target))
                step_in_place(batch, weights, step, key, origin)
        else:
            batch.prepare(rows.count, table.fault(summer))
            table.raise_on_fault(summer, ids, rows.count)
            with table.writing(target, ids, rows.count, state):
                _step_in_tiles(table, target, [rows, *filter(None, [states])], batch, step, key, origin)
        table.steps += 1


def _batch(table: Shard, target: Target, ids: Array, gradients: Array, copy: bool) -> Batch:
    is_ready = gradients.dtype == FLOAT32 and isinstance(gradients, target.array_type) and gradients.flags.c_contiguous
    if copy or not (is_ready and isinstance(ids, target.array_type)):
        with table.allocating(target):
            values = moved(target, gradients).reshape(-1, table.width)
            ids, gradients = target.asarray(ids), converted(values.copy() if copy else values, FLOAT32)
    groups = table.groups(target, len(ids))
    if groups.sums is None:
        size = sums_size(groups.capacity, table.width, table.workspace)
        with table.allocating(target, (groups.capacity * BYTES_PER_ID + 8 * size) * (target is table.cpu)):
            groups.sums = target.xp.empty(size, np.float64)
    return Batch.of(ids, gradients.ravel(), table.width, groups)


def _step_in_tiles(
    table: Shard, target: Target, backings: list[Backing], batch: Batch, step: Step, key: np.uint64, origin: int
) -> None:
    """Fetch the rows and their states, step the copies, and put them back."""
    with table.allocating(target):
        leaders = batch.leaders()
    every_column = Window(0, 0, 0, table.width)
    for start, stop in table.tiles(target, len(leaders), sum(b.row_bytes for b in backings) + 2 * table.width):
        ids = target.asarray(batch.ids[leaders[start:stop]].astype(np.int64))
        gradients = target.asarray(batch.summed(leaders[start:stop]))
        copies = [blank(target, len(ids), backing.row_bytes) for backing in backings]
        for backing, rows in zip(backings, copies, strict=True):
            backing.read(target, ids, rows)
        weights = Weights.of(target, table.view(copies[0], every_column), copies[1] if copies[1:] else None, step)
        step_staged(target, ids, gradients, table.width, weights, step, key, origin)
        for backing, rows in zip(backings, copies, strict=True):
            backing.write(target, ids, rows)
