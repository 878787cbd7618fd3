"""Copy host arrays to the GPU: straight if they are pinned, else through a ring of pinned buffers.

The link takes pageable memory at a sixth of its speed, and one thread fills a buffer no faster. Arrow's
threads fill it, since Python's would queue for the GIL. The copies join the kernels' stream and nobody
waits for them: the host fills the next buffer while the GPU copies and computes.
"""

import functools
import queue
from collections.abc import Sequence
from typing import Any

import cupy
import cupyx
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wg_kernels.language import Array
from wg_kernels.targets.base import STAGING_BYTES
from wg_kernels.targets.pinned import is_pinned, packed_starts

BUFFERS = 8
BUFFER_BYTES = STAGING_BYTES // BUFFERS
THREADS = 12
BYTES_PER_THREAD = 1 << 19


@functools.cache
def _ring() -> "queue.SimpleQueue[tuple[NDArray[np.uint8], Any]]":
    """Buffers, oldest first, each with an event that marks the end of its last copy."""
    ring: queue.SimpleQueue[tuple[NDArray[np.uint8], Any]] = queue.SimpleQueue()
    for buffer in cupyx.empty_pinned((BUFFERS, BUFFER_BYTES), np.uint8):
        ring.put((buffer, cupy.cuda.Event(disable_timing=True)))
    return ring


def upload(arrays: Sequence[NDArray[Any]]) -> list[Array]:
    """Device copies of contiguous 1-D arrays, in one allocation. Any that are not pinned may then be changed."""
    starts = packed_starts(arrays)
    memory, first = cupy.cuda.alloc(starts[-1]), arrays[0]
    # Several arrays from one pinned buffer are all that it holds, and lie there as they will here.
    if is_pinned(first) and (len(arrays) == 1 or first.base.nbytes == starts[-1]):  # type: ignore[union-attr]
        _send(memory.ptr, first, first.nbytes if len(arrays) == 1 else starts[-1])
    else:
        for start in range(0, starts[-1], BUFFER_BYTES):
            _stage(arrays, starts, memory.ptr, start, min(start + BUFFER_BYTES, starts[-1]))
    return [cupy.ndarray(a.shape, a.dtype, memory + start) for a, start in zip(arrays, starts, strict=False)]


def _send(address: int, source: NDArray[Any], nbytes: int) -> None:
    runtime, stream = cupy.cuda.runtime, cupy.cuda.get_current_stream()
    runtime.memcpyAsync(address, source.ctypes.data, nbytes, runtime.memcpyHostToDevice, stream.ptr)


def _stage(arrays: Sequence[NDArray[Any]], starts: Sequence[int], address: int, first: int, last: int) -> None:
    """Send the bytes from ``first`` up to ``last`` of the packed arrays."""
    ring = _ring()
    buffer, sent = ring.get()
    try:
        sent.synchronize()
        for array, start in zip(arrays, starts, strict=False):
            if start < last and start + array.nbytes > first:
                _copy(array.view(np.uint8)[max(first - start, 0) : last - start], buffer[max(start - first, 0) :])
        _send(address + first, buffer, last - first)
        sent.record()
    finally:
        ring.put((buffer, sent))


def _copy(source: NDArray[np.uint8], into: NDArray[np.uint8]) -> None:
    threads = min(THREADS, len(source) // BYTES_PER_THREAD)
    if threads < 2:
        into[: len(source)] = source
        return
    writer = pa.FixedSizeBufferWriter(pa.py_buffer(into))
    writer.set_memcopy_threads(threads)
    writer.set_memcopy_threshold(0)
    writer.write(source)
