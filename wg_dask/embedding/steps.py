"""Take a batch of gradients to the shards that own its rows, alone or together with other ranks' batches."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from wg_dask.embedding.update import FLOAT32, apply
from wg_dask.ops.interchange import as_integers, take
from wg_dask.runtime.errors import ArgumentError, WgError
from wg_dask.runtime.remote import Request, write_id
from wg_dask.tensor import shortcuts
from wg_dask.tensor.access import View
from wg_dask.tensor.shard import Shard
from wg_dask.tensor.values import converted, rows_for
from wg_dask.tensor.writes import write_once
from wg_kernels.language import Array
from wg_kernels.rows.step import Step
from wg_kernels.targets.base import to_numpy


def step_rows(table: View, states: View | None, ids: Any, gradients: Any, step: Step, comm: Any) -> None:
    whole = table.whole
    if comm is not None and comm.rank is None:
        raise ArgumentError("comm must be a rank's own, which its function is given by Communicator.run")
    if comm is not None and comm.size > 1:
        return _step_together(table, states, ids, gradients, step, comm)
    if not whole.is_local:
        this_write = write_id()
        batches = _by_home(table, *_checked(table, ids, gradients))
        whole.ask([Request(_step, (*_shards(table, states, i), this_write, *batch, step)) for i, batch in batches])
        return
    shard, state = _shards(table, states, 0)
    attempt = shortcuts.attempt_to_write(step.rule, ids, gradients, table.row_shape)
    with shard.lock, (state or shard).lock:
        if attempt and shortcuts.take(attempt, shard, state, (np.uint64(shard.steps), *step[1:])):
            shard.steps += 1
            return
    apply(shard, state, *_checked(table, ids, gradients), step, 0, attempt)


def _checked(table: View, ids: Any, gradients: Any) -> tuple[Array, Array]:
    given = take(ids)
    return as_integers(given, "ids"), rows_for(gradients, given.shape + table.row_shape, FLOAT32, "gradients")


def _shards(table: View, states: View | None, home: int) -> tuple[Any, Any]:
    return table.whole.shard(home), states.whole.shard(home) if states else None


def _by_home(table: View, ids: Array, gradients: Array) -> Iterator[tuple[int, tuple[int, Array, Array]]]:
    """For every home, even one with nothing to do: its first row, and its own rows with their gradients."""
    values = converted(to_numpy(gradients).reshape(len(ids), table.window.width), FLOAT32)
    routes = {share.home: (rows, values[picks]) for share, picks, rows in table.whole.route(table.window, ids)}
    for i, home in enumerate(table.whole.homes):
        rows, own = routes.get(i, (np.zeros(0, np.int64), values[:0]))
        yield i, (home.start, rows, own)


def _step(
    table: Shard, state: Shard | None, this_write: Any, origin: int, ids: Array, values: Array, step: Step
) -> None:
    write_once(table, this_write, ids + origin, apply, state, take(ids), take(values), step, origin)


def _step_together(table: View, states: View | None, ids: Any, gradients: Any, step: Step, comm: Any) -> None:
    """Each rank leaves its gradients with their owners. Only when all have does any owner step."""
    whole, parcel, problem = table.whole, uuid.uuid4().hex, None
    try:
        if whole.is_local:
            raise ArgumentError("the ranks do not share this embedding: make it on the client, and pass it to run")
        batches = list(_by_home(table, *_checked(table, ids, gradients)))
        whole.ask([Request(_leave, (whole.shard(i), parcel, batch[1:])) for i, batch in batches if len(batch[1])])
    except WgError as error:
        problem = error
    try:
        # All ranks get past this, or none does.
        parcels, problems, steps = zip(*comm._meet("a step", (parcel, problem, (whole.name, step[1:]))), strict=True)
        if failed := problem or next(filter(None, problems), None):
            raise failed
        if len(set(steps)) > 1:
            raise ArgumentError("the ranks are stepping different embeddings, or with different settings")
    except BaseException:
        with contextlib.suppress(WgError):
            whole.everywhere(_leave, parcel, None)
        raise
    own = batches[comm.rank :: comm.size]
    whole.ask([Request(_step_parcels, (*_shards(table, states, i), parcels, batch[0], step)) for i, batch in own])
    comm.barrier()


def _leave(table: Shard, parcel: str, batch: tuple[Array, Array] | None) -> None:
    with table:
        if batch:
            table.pending[parcel] = batch
        else:
            table.pending.pop(parcel, None)


def _step_parcels(table: Shard, state: Shard | None, parcels: tuple[str, ...], origin: int, step: Step) -> None:
    nothing = np.zeros(0, np.int64), np.zeros((0, table.width), FLOAT32)
    ids, values = map(np.concatenate, zip(*(table.pending.pop(parcel, nothing) for parcel in parcels), strict=True))
    _step(table, state, None, origin, ids, values, step)
