"""Handles to immutable arrays that the store may keep on the device, the host or the disk."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from wg_dask.runtime.spill import Spilled
from wg_dask.runtime.store import DEVICE, DISK, HOST, Lease, store
from wg_kernels.arrays import arrays_in, map_arrays, map_together
from wg_kernels.language import Array
from wg_kernels.targets import Target
from wg_kernels.targets.base import to_numpy


class Block:
    """An array, or nested tuples of arrays. Dropping the handle frees them; pickling it sends them."""

    __slots__ = (
        "__weakref__",
        "_copies",
        "_fetching",
        "_file",
        "_lease",
        "_uploads",
        "dtype",
        "interval",
        "nbytes",
        "pins",
        "used_at",
    )

    def __init__(self, value: Any, file: Callable[[], Any] | None = None) -> None:
        """``file``, if given, maps the same arrays from a file; ``value`` is then only measured."""
        arrays = arrays_in(value)
        self.nbytes: int = sum(array.nbytes for array in arrays)
        self.dtype: np.dtype[Any] | None = getattr(value, "dtype", None)
        self.pins = self.used_at = self.interval = self._uploads = 0
        self._copies: dict[str, Any] = {}
        self._lease: Lease | None = None
        self._file, self._fetching = file, threading.Lock()
        store.touch(self)
        if file is None:
            self._add(HOST if all(isinstance(array, np.ndarray) for array in arrays) else DEVICE, value)

    def __len__(self) -> int:
        assert self.dtype is not None
        return self.nbytes // self.dtype.itemsize

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (map_arrays(to_numpy, self.peek(HOST)),)

    @property
    def tier(self) -> str:
        """The fastest tier that has a copy."""
        return next((tier for tier in (DEVICE, HOST) if tier in self._copies), DISK)

    def get(self, target: Target) -> Any:
        """The arrays on ``target``. Within a task they stay there until it ends."""
        if not store.is_holding():
            with store.holding():
                return self.get(target)
        tier = HOST if target.name == "cpu" else DEVICE
        store.pin(self)
        with self._fetching:
            if tier not in self._copies:
                # Making room and taking it are one step. On the device the allocator sees to that.
                with store.lock if tier == HOST else contextlib.nullcontext():
                    if tier == HOST:
                        store.make_room(HOST, self.nbytes)
                    self._add(tier, self._move(self.peek(HOST), target))
                self._uploads += tier == DEVICE
            return self._copies[tier]

    def move_to_device(self, gpu: Target) -> None:
        """Give up the host's copy for one on the device."""
        with store.holding():
            self.get(gpu)
            with store.lock:
                if HOST in self._copies:
                    self._drop(HOST)

    def part(self, target: Target, start: int, stop: int) -> Array:
        """A slice of the array on ``target``, without fetching the rest."""
        store.touch(self)
        mapped = target.name == "cpu" and self._file is not None
        part = self._move(self.peek(HOST if target.name == "cpu" else DEVICE)[start:stop], target)
        # A view would keep the pages around it resident, megabytes of them for each of many slices.
        return part.copy() if mapped else part

    def slice(self, target: Target, start: int, stop: int) -> "Block":
        """A block of part of the array: a window on the same file if it is a saved one, else a copy."""
        if (start, stop) == (0, len(self)):
            return self
        if self._file is None or isinstance(self._file, Spilled):
            return Block(self.part(target, start, stop).copy())
        file = self._file
        return Block(file()[start:stop], lambda: file()[start:stop])

    def peek(self, preferred: str = HOST) -> Any:
        """The arrays wherever they lie, moving nothing."""
        with store.lock:
            for tier in (preferred, HOST, DEVICE):
                if tier in self._copies:
                    return self._copies[tier]
        assert self._file is not None
        return self._file()

    def has_copy_below(self, tier: str) -> bool:
        return self._file is not None or (tier == DEVICE and HOST in self._copies)

    def evict(self, tier: str) -> None:
        """Give up the copy in ``tier``, writing it to the next one down unless a copy is there already."""
        if tier == DEVICE:
            self._leave_on_host()
        elif self._file is None:
            self._file = Spilled(self._copies[HOST])
            store.moved["host_to_disk"] += self.nbytes
        self._drop(tier)

    def _leave_on_host(self) -> None:
        """Pinned, if it must be copied anyway, or if it keeps coming back and the host has room."""
        from wg_kernels.targets.pinned import LEAST_BYTES, download, is_pinned

        if self.has_copy_below(DEVICE):
            held = self._copies.get(HOST)
            streams = self._uploads > 1 and self.nbytes >= LEAST_BYTES
            if not streams or (
                is_pinned(arrays_in(held)[0]) if held is not None else not store.has_room(HOST, self.nbytes)
            ):
                return
            self._uploads = 0
            if held is not None:
                self._drop(HOST)
        store.make_room(HOST, self.nbytes)
        self._add(HOST, map_together(download, self._copies[DEVICE]))
        store.moved["device_to_host"] += self.nbytes

    def _drop(self, tier: str) -> None:
        del self._copies[tier]
        store.tiers[tier].blocks.remove(self)
        if tier == HOST:
            self._lease = None

    def _add(self, tier: str, value: Any) -> None:
        with store.lock:
            self._copies[tier] = value
            store.tiers[tier].blocks.add(self)
            # The device's allocator does its own counting.
            if tier == HOST:
                self._lease = Lease(HOST, self.nbytes)

    def _move(self, value: Any, target: Target) -> Any:
        arrays = arrays_in(value)
        crossing = sum(array.nbytes for array in arrays if not isinstance(array, target.array_type))
        with store.lock:
            store.moved["disk_to_host"] += 0 if self._copies else sum(array.nbytes for array in arrays)
            store.moved["device_to_host" if target.name == "cpu" else "host_to_device"] += crossing
        return map_together(target.asarrays, value)


def _received(value: Any) -> Block:
    # A network buffer may put an array at any address, and kernels need them aligned.
    value = map_arrays(lambda array: array if array.flags.aligned else array.copy(), value)
    with store.lock:
        store.make_room(HOST, sum(array.nbytes for array in arrays_in(value)))
        return Block(value)
