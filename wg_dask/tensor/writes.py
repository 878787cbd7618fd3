"""What a shard's owner does around a write that comes from the cluster."""

import contextlib
from collections.abc import Callable
from typing import Any

from wg_dask.runtime.errors import LostError
from wg_dask.runtime.remote import Request, ask
from wg_dask.tensor.shard import Shard
from wg_kernels.language import Array

MOST_WRITERS = 1 << 16


def write_once(
    shard: Shard, write_id: tuple[Any, int] | None, changed: Array, write: Callable[..., None], *arguments: Any
) -> None:
    """``write(shard, *arguments)``, unless a task is repeating it. ``changed`` counts from the tensor's first row."""
    with shard:
        if write_id is None or shard.writers.get(write_id[0], 0) < write_id[1]:
            write(shard, *arguments)
            if write_id:
                shard.writers[write_id[0]] = write_id[1]
                shard.writers.move_to_end(write_id[0])
            if len(shard.writers) > MOST_WRITERS:
                shard.writers.popitem(last=False)
    # Outside the lock, for which a reader may be waiting. One that has gone caches nothing.
    with contextlib.suppress(LostError):
        ask([Request(_forget, (listener, changed)) for listener in shard.listeners])


def _forget(reader: Any, ids: Array) -> None:
    if shard := reader.shard:
        with shard as backing:
            backing.forget(ids)
