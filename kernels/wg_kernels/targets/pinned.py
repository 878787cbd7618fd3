"""Pinned host memory, which the GPU reads and writes with no help from the CPU."""

import contextlib
import mmap
import weakref
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from wg_kernels.language import Array

ALIGNMENT = 256
LEAST_BYTES = 1 << 16
"""Pinning less takes longer than it can save."""
PORTABLE_AND_MAPPED = 3

_addresses: dict[int, int] = {}
"""The address of each pinned buffer, by its ``id``."""


def packed_starts(arrays: Sequence[Array]) -> list[int]:
    """Where each array starts when they share a buffer, and the buffer's size."""
    starts = [0]
    for array in arrays:
        starts.append(starts[-1] + array.nbytes + -array.nbytes % ALIGNMENT)
    return starts


def is_pinned(array: NDArray[Any]) -> bool:
    return id(array.base) in _addresses


def download(arrays: Sequence[Array]) -> list[NDArray[Any]]:
    """Host copies of 1-D device arrays, in one buffer that stays pinned until the last of them is dropped."""
    starts = packed_starts(arrays)
    if starts[-1] < LEAST_BYTES:
        return [array.get() for array in arrays]
    buffer = allocate(starts[-1])
    return [a.get(out=buffer[start : start + a.nbytes].view(a.dtype)) for a, start in zip(arrays, starts, strict=False)]


def on_device(array: NDArray[Any]) -> Array:
    """A contiguous pinned array as kernels on the GPU can address it."""
    address = cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).devicePointer
    memory = cupy.cuda.UnownedMemory(address, array.nbytes, array, cupy.cuda.runtime.getDevice())
    return cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0))


def allocate(nbytes: int) -> NDArray[np.uint8]:
    """Zeroed bytes, pinned until the last view of them is dropped."""
    # CuPy's pinned pool rounds up to a power of two, and gives nothing back to the system.
    pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pin(pages)


def pin(pages: mmap.mmap) -> NDArray[np.uint8]:
    buffer = np.frombuffer(pages, np.uint8)
    # Past the system's limit on pinning, the copies still work, through the staging buffers.
    with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.runtime.hostRegister(buffer.ctypes.data, len(buffer), PORTABLE_AND_MAPPED)
        _addresses[id(buffer)] = buffer.ctypes.data
        # The finaliser holds the pages: NumPy 2.5 lets go of them before it runs, and the driver must not
        # still know their address when another buffer gets it.
        weakref.finalize(buffer, _unpin, id(buffer), pages, cupy.cuda.Device().id).atexit = False
    return buffer


def _unpin(key: int, pages: mmap.mmap, device: int) -> None:
    with cupy.cuda.Device(device):
        # A copy from it may still be under way.
        cupy.cuda.Stream.null.synchronize()
        cupy.cuda.runtime.hostUnregister(_addresses.pop(key))
