"""What a shard's owner does around a write that comes from the cluster."""

from collections.abc import Callable
from typing import Any

from wg_dask.runtime.remote import Request, ask_survivors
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
    listeners = shard.listeners
    told = ask_survivors([Request(_forget, (listener, changed)) for listener in listeners])
    if not all(told):
        shard.listeners = [listener for listener, is_there in zip(listeners, told, strict=True) if is_there]


def _forget(reader: Any, ids: Array) -> bool:
    if shard := reader.shard:
        with shard as backing:
            backing.forget(ids)
    return True
