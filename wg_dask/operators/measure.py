"""Measure the memory that a piece of work allocates."""

import contextlib
import sys
import tracemalloc
from collections.abc import Callable

from wg_dask.runtime.store import DEVICE, store

PYTHON_BYTES = 100_000
"""Python's own objects are traced too."""
CLIENT_BYTES = 1_000_000
"""So are the buffers of a Dask client's threads."""
RERUNS = 3


def allowance() -> int:
    """The bytes by which a measurement may pass a true bound."""
    distributed = sys.modules.get("distributed")
    has_client = distributed and any(client.status == "running" for client in distributed.Client._instances)
    return PYTHON_BYTES + CLIENT_BYTES * bool(has_client)


def measured[T](tier: str, work: Callable[[], T], expected: int) -> tuple[T, int]:
    """The result, and the most bytes that were allocated at once: by NumPy and Python, or by CuPy.

    Work that takes more than expected is run again. An excess of its own comes back every time, but not that of
    compiling a kernel, or of the moment at which one of the interpreter's tables doubles.
    """
    result, peak = _once(tier, work)
    for _ in range(RERUNS):
        if peak > expected + allowance():
            peak = min(peak, _once(tier, work)[1])
    return result, peak


def _once[T](tier: str, work: Callable[[], T]) -> tuple[T, int]:
    if tier == DEVICE:
        from wg_dask.runtime.allocator import exactly

        device = store.tiers[DEVICE]
        held, earlier, device.peak = device.held, device.peak, device.held
        try:
            with exactly():
                return work(), device.peak - held
        finally:
            device.peak = max(device.peak, earlier)
    with contextlib.ExitStack() as stack:
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
        tracemalloc.reset_peak()
        held = tracemalloc.get_traced_memory()[0]
        return work(), tracemalloc.get_traced_memory()[1] - held
