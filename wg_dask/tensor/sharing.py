"""Rows that the other workers on a host can reach directly: CUDA IPC on the device, and else an open file.

A file is named through ``/proc``, so it needs no folder in common, and goes when its last user does.
"""

import ctypes
import mmap
import os
import socket
import uuid
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wg_dask.runtime.store import DEVICE, DISK, HOST, LIBC, store
from wg_dask.tensor.backing import Backing, Memory
from wg_dask.tensor.disk import Disk, Segment
from wg_kernels.targets import Target

CLOSE_ON_EXEC = 1


def can_share() -> bool:
    return hasattr(LIBC, "memfd_create") and Path("/proc/self/fd").is_dir()


def _file_in_memory() -> int:
    """Through the C library, since conda's builds of Python have no ``os.memfd_create``."""
    assert LIBC
    if (descriptor := LIBC.memfd_create(f"wg-dask-{uuid.uuid4().hex}".encode(), CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@dataclass(frozen=True)
class Export:
    """So many rows, from a byte offset on, of what an IPC handle or a path names."""

    location: str
    handle: Any
    proof: str
    """The host of the handle, or what the path must lead to."""
    count: int
    row_bytes: int
    offset: int = 0

    def between(self, start: int, stop: int) -> "Export":
        return replace(self, count=stop - start, offset=self.offset + start * self.row_bytes)


def share(target: Target, location: str, count: int, row_bytes: int) -> tuple[Any, Export]:
    """Room for zeroed rows, which lasts as long as the first result does, and how to reach it."""
    nbytes = max(count * row_bytes, 1)
    if location == DEVICE:
        from wg_kernels.targets import ipc

        store.make_room(DEVICE, nbytes)
        data, handle = ipc.allocate(nbytes)
        store.count(DEVICE, nbytes)
        weakref.finalize(data, store.count, DEVICE, -nbytes).atexit = False
        return data, Export(location, handle, socket.gethostname(), count, row_bytes)
    if location == DISK:
        owner: Any = Disk(count, row_bytes)
        descriptor = owner.descriptor
    else:
        descriptor = _file_in_memory()
        owner = _Closing(descriptor)
        os.ftruncate(descriptor, nbytes)
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    return owner, Export(location, path, str(Path(path).readlink()), count, row_bytes)


class _Closing:
    def __init__(self, descriptor: int) -> None:
        weakref.finalize(self, os.close, descriptor)


def attach(target: Target, export: Export, own: Any = None, may_map: bool = True) -> Backing | None:
    """The rows, unless this process cannot reach them. ``own`` is what `share` gave, if this process called it.

    Mapped pages count as this worker's memory too, so unless it ``may_map`` them, host rows are read as a file's.
    """
    count, row_bytes, nbytes = export.count, export.row_bytes, export.count * export.row_bytes
    if export.location == DEVICE:
        from wg_kernels.targets import ipc

        data = ipc.attach(export.handle, nbytes) if own is None and export.proof == socket.gethostname() else own
        return None if data is None else Memory(data[:nbytes].reshape(count, row_bytes), keep=data)
    try:
        with Path(export.handle).open("r+b", buffering=0) as file:
            path = f"/proc/self/fd/{file.fileno()}"
            if str(Path(path).readlink()) != export.proof:
                return None
            if export.location == DISK or not (may_map and nbytes):
                return Disk(count, row_bytes, [Segment(path, export.offset, count)], shared=(own,))
            skipped = export.offset % mmap.ALLOCATIONGRANULARITY
            pages = mmap.mmap(file.fileno(), skipped + nbytes, offset=export.offset - skipped)
    except OSError:
        return None
    data, mapped = np.frombuffer(pages, np.uint8), None
    if target.name == "gpu":
        from wg_kernels.targets import pinned

        data = pinned.pin(pages)
        mapped = pinned.on_device(data)[skipped:] if pinned.is_pinned(data[:]) else None
    return Memory(data[skipped:].reshape(count, row_bytes), mapped, keep=own)


def counted(backing: Backing | None) -> Backing | None:
    """Have rows in memory count against their tier's budget."""
    if isinstance(backing, Memory):
        store.make_room(HOST, backing.count * backing.row_bytes * (backing.location == HOST))
        store.fix(backing, backing.location, backing.count * backing.row_bytes)
    return backing
