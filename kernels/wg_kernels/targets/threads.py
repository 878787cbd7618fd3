"""One pool of threads for host work that releases the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

SPANS_PER_THREAD = 4

_pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="wg-kernel")


def share_out(count: int, threads: int, run: Callable[[int, int, int], None]) -> None:
    """Call ``run(first, last, thread)`` over ``range(count)``; free threads take the next span."""
    size = -(-count // (threads * SPANS_PER_THREAD))
    starts = iter(range(0, count, size))

    def drain(thread: int) -> None:
        for first in starts:
            run(first, min(first + size, count), thread)

    helpers = [_pool.submit(drain, thread) for thread in range(1, threads)]
    drain(0)
    for future in helpers:
        # One that has not started (the pool is busy, or was lost in a fork) has nothing left to do.
        if not future.cancel():
            future.result()
