"""Count every device allocation against the budget, whichever pool it comes from."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import cupy

from wg_dask.runtime.pools import POOLS
from wg_dask.runtime.store import DEVICE, HOST, Lease, store
from wg_kernels.targets.base import STAGING_BYTES

GRAIN = 512
"""Pools round sizes up to this."""
PAGE = 2 << 20
IDLE_SHARE = 12
CLASS_BITS = 3
"""Each doubling of size has ``2**CLASS_BITS`` classes, or one if the sizes are trifling."""
_is_exact: ContextVar[bool] = ContextVar("is_exact", default=False)


class SizedPools:
    """A pool for each class of size. CuPy's one pool carves small, lasting arrays out of large free chunks,
    which it then cannot give back, and so comes to hold half as much again as it lends."""

    def __init__(self) -> None:
        self._pools: dict[int, Any] = defaultdict(cupy.cuda.MemoryPool)
        self._idle_first: dict[int, None] = {}
        self.reserved = self.peak = 0

    def allocate(self, nbytes: int) -> Any:
        pool = self._pools[nbytes]
        self._idle_first[nbytes] = self._idle_first.pop(nbytes, None)
        if not pool.n_free_blocks():
            self.shrink_to(store.tiers[DEVICE].budget - nbytes)
        held = pool.total_bytes()
        try:
            return pool.malloc(nbytes)
        finally:
            self.reserved += pool.total_bytes() - held
            self.peak = max(self.peak, self.reserved)

    def shrink_to(self, limit: int) -> None:
        for nbytes in self._idle_first:
            if self.reserved <= limit:
                break
            self.reserved -= self._pools[nbytes].free_bytes()
            self._pools[nbytes].free_all_blocks()


sized_pools = SizedPools()


def _size_class(size: int) -> int:
    bits = CLASS_BITS if size > store.tiers[DEVICE].budget >> 9 else 0
    # The driver gives a large allocation whole pages. Only a toy budget cannot afford to count them.
    least = PAGE if size > PAGE // 2 and store.tiers[DEVICE].budget > 128 * PAGE else GRAIN
    grain = max(least, 1 << max(size.bit_length() - 1 - bits, 0))
    return -(-size // grain) * grain


def _allocate(inner: Callable[[int], Any], by_class: bool, size: int) -> Any:
    tier = store.tiers[DEVICE]
    nbytes = _size_class(size) if by_class and not _is_exact.get() else -(-size // GRAIN) * GRAIN
    with store.lock:
        # Pools need some idle memory, or each change of size would stall the GPU to free and allocate.
        store.make_room(DEVICE, nbytes + tier.budget // IDLE_SHARE * by_class)
        if not store.has_room(DEVICE, nbytes):
            raise cupy.cuda.memory.OutOfMemoryError(nbytes, tier.held, tier.budget)
        try:
            pointer = inner(nbytes)
        except MemoryError:
            # Someone else is using the GPU too, so give up a quarter of what we hold.
            store.make_room(DEVICE, tier.budget - tier.held * 3 // 4 + 2 * nbytes)
            sized_pools.shrink_to(0)
            cupy.get_default_memory_pool().free_all_blocks()
            pointer = inner(nbytes)
        lease = Lease(DEVICE, nbytes, pointer)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(pointer.ptr, size, lease, pointer.device_id), 0)


@contextlib.contextmanager
def counted() -> Iterator[None]:
    """Send this thread's CuPy allocations through the budget.

    They come from the chosen library's pool. If that is CuPy's default one and the user set the budget, they come
    from pools whose idle memory counts too.
    """
    if getattr(cupy.cuda.get_allocator(), "func", None) is _allocate:
        yield
        return
    store.tiers[HOST].buffers, inner, strict = STAGING_BYTES, POOLS[store.allocator](), store.tiers[DEVICE].strict
    by_class = strict and inner == cupy.get_default_memory_pool().malloc
    if sized_pools.reserved > (limit := store.tiers[DEVICE].budget * by_class):
        with store.lock:
            sized_pools.shrink_to(limit)
    with cupy.cuda.using_allocator(functools.partial(_allocate, sized_pools.allocate if by_class else inner, by_class)):
        yield
    if cupy.get_default_memory_pool().total_bytes() > store.tiers[DEVICE].budget and not strict:
        cupy.get_default_memory_pool().free_all_blocks()


@contextlib.contextmanager
def exactly() -> Iterator[None]:
    """Count what is asked for, with no rounding to a class of size. For measuring: it defeats the pools."""
    token = _is_exact.set(True)
    try:
        yield
    finally:
        _is_exact.reset(token)


def outside_budget(arrays: list[Any]) -> list[Any]:
    """Within ``counted``: the arrays, in memory that a budget set by the user does not count."""
    if not store.tiers[DEVICE].strict:
        return arrays
    inner, by_class = cupy.cuda.get_allocator().args
    with cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc if by_class else inner):
        return [array.copy() for array in arrays]
