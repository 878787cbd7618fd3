"""Copy host arrays to the GPU through a ring of pinned buffers.

The link takes pageable memory at a sixth of its speed, and one thread fills a buffer no faster, so
several fill buffers at once. The copies join the kernels' stream and nobody waits for them: the
host fills the next buffers while the GPU copies and computes.
"""

import functools
import os
import queue
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from wg_kernels.language import Array
from wg_kernels.targets.threads import share_out

BUFFER_BYTES = 4 << 20
BUFFERS = 16
STAGING_BYTES = BUFFER_BYTES * BUFFERS
THREADS = min(8, os.cpu_count() or 1)
LEAST_BYTES_PER_THREAD = 1 << 20


@functools.cache
def _ring() -> "queue.SimpleQueue[tuple[NDArray[np.uint8], Any]]":
    """Buffers, oldest first, each with an event that marks the end of its last copy."""
    ring: queue.SimpleQueue[tuple[NDArray[np.uint8], Any]] = queue.SimpleQueue()
    for buffer in cupyx.empty_pinned((BUFFERS, BUFFER_BYTES), np.uint8):
        ring.put((buffer, cupy.cuda.Event(disable_timing=True)))
    return ring


def upload(array: NDArray[Any]) -> Array:
    """A device copy of a contiguous array, which the caller may change as soon as this returns."""
    copy = cupy.empty(array.shape, array.dtype)
    source, ring = array.reshape(-1).view(np.uint8), _ring()
    address, device, stream = copy.data.ptr, copy.device.id, cupy.cuda.get_current_stream()
    size = min(BUFFER_BYTES, max(LEAST_BYTES_PER_THREAD, -(-len(source) // THREADS)))
    runtime = cupy.cuda.runtime

    def send(index: int, thread: int) -> None:
        runtime.setDevice(device)
        part = source[index * size : (index + 1) * size]
        buffer, sent = ring.get()
        try:
            sent.synchronize()
            buffer[: len(part)] = part
            start, host = address + index * size, buffer.ctypes.data
            runtime.memcpyAsync(start, host, len(part), runtime.memcpyHostToDevice, stream.ptr)
            sent.record(stream)
        finally:
            ring.put((buffer, sent))

    share_out(-(-len(source) // size), THREADS, send)
    return copy
