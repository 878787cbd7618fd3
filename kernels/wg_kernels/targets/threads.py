"""One pool of threads for host work that releases the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

_pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="wg-kernel")


def share_out(count: int, threads: int, run: Callable[[int, int], None]) -> None:
    """Call ``run(i, thread)`` for each ``i`` below ``count``. A thread that is free takes the next."""
    remaining = iter(range(count))

    def drain(thread: int) -> None:
        for i in remaining:
            run(i, thread)

    helpers = [_pool.submit(drain, thread) for thread in range(1, min(threads, count))]
    try:
        drain(0)
    finally:
        # One that has not started (the pool is busy, or was lost in a fork) has nothing left to do.
        started = [future for future in helpers if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
