"""Count every device allocation against the budget, whichever allocator CuPy has been given."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import cupy

from wg_dask.runtime.store import DEVICE, HOST, store
from wg_kernels.targets.base import STAGING_BYTES

GRAIN = 512
"""Pools round sizes up to this."""


class _Lease:
    """Owns one allocation, and takes it off the count when the last array lets go."""

    __slots__ = ("nbytes", "pointer")

    def __init__(self, pointer: Any, nbytes: int) -> None:
        self.pointer, self.nbytes = pointer, nbytes
        store.count(DEVICE, nbytes)

    def __del__(self, count: Callable[[str, int], None] = store.count, device: str = DEVICE) -> None:
        # The defaults outlive the module's globals at exit.
        self.pointer = None
        count(device, -self.nbytes)


def _allocate(inner: Any, size: int) -> Any:
    nbytes, tier = -(-size // GRAIN) * GRAIN, store.tiers[DEVICE]
    with store.lock:
        if not store.make_room(DEVICE, nbytes):
            raise cupy.cuda.memory.OutOfMemoryError(nbytes, tier.held, tier.budget)
        try:
            pointer = inner(size)
        except MemoryError:
            # Someone else is using the GPU too.
            store.make_room(DEVICE, 2 * nbytes, budget=tier.held * 3 // 4)
            pointer = inner(size)
        lease = _Lease(pointer, nbytes)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(pointer.ptr, size, lease, pointer.device_id), 0)


@contextlib.contextmanager
def counted() -> Iterator[None]:
    """Send this thread's CuPy allocations through the budget."""
    store.tiers[HOST].buffers = STAGING_BYTES
    with cupy.cuda.using_allocator(functools.partial(_allocate, cupy.cuda.get_allocator())):
        yield
    pool = cupy.get_default_memory_pool()
    # The pool keeps freed memory for reuse, which other users of the GPU would see as ours.
    if pool.free_bytes() > store.tiers[DEVICE].budget // 2 and pool.total_bytes() > store.tiers[DEVICE].budget:
        pool.free_all_blocks()
