"""Device memory that other processes can address."""

import weakref

import cupy
import numpy as np
from cupy.cuda import runtime

from wg_kernels.language import Array


def allocate(nbytes: int) -> tuple[Array, bytes]:
    """Zeroed bytes, and their handle. A handle names a whole allocation, so they come from no pool."""
    try:
        memory = cupy.cuda.Memory(nbytes)
    except runtime.CUDARuntimeError:
        cupy.get_default_memory_pool().free_all_blocks()
        memory = cupy.cuda.Memory(nbytes)
    data = cupy.ndarray(nbytes, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
    data.fill(0)
    return data, runtime.ipcGetMemHandle(memory.ptr)


class _Opened:
    def __init__(self, handle: bytes) -> None:
        self.address = runtime.ipcOpenMemHandle(handle)
        weakref.finalize(self, runtime.ipcCloseMemHandle, self.address).atexit = False


def attach(handle: bytes, nbytes: int) -> Array:
    """Another process's bytes, or None if this one's GPU cannot reach them."""
    try:
        opened = _Opened(handle)
    except runtime.CUDARuntimeError:
        return None
    memory = cupy.cuda.UnownedMemory(opened.address, nbytes, opened, runtime.getDevice())
    return cupy.ndarray(nbytes, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
