"""The scratch memory of calls that run at once, outside Dask's tasks."""

import contextlib
from collections.abc import Iterator

from wg_dask.ops.operator import adopt
from wg_dask.runtime.config import Settings
from wg_dask.runtime.store import store
from wg_kernels.targets import Target

WORKSPACE_SHARE = 8
FIXED_SHARE = 0.75
"""Tensors and caches may take this much of a budget. The rest is left for working."""


def workspace_of(where: Settings) -> int:
    """The bytes to which one call cuts its tiles."""
    return min(where.host_memory, where.device_memory or where.host_memory) // WORKSPACE_SHARE


@contextlib.contextmanager
def allocating(where: Settings, target: Target, host_bytes: int = 0) -> Iterator[None]:
    """A context in which the target's allocations, and so many bytes on the host, count against the budgets."""
    # A task that reads a tensor keeps its own budgets, not those that the tensor was made under.
    if not store.is_in_task():
        adopt(where)
    with store.scratch(host_bytes):
        if target.name == "cpu":
            yield
        else:
            from wg_dask.runtime.allocator import counted

            with counted():
                yield
