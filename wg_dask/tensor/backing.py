"""Where one shard's bytes lie. A backing deals in whole stored rows, and trusts its ids: each is a row, or -1."""

import abc
import contextlib
import functools
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from wg_dask.runtime import machine
from wg_dask.runtime.store import DEVICE, HOST, store
from wg_kernels.compiler.recording import size_class
from wg_kernels.language import Array
from wg_kernels.rows.codecs import BYTES
from wg_kernels.rows.groups import Groups
from wg_kernels.rows.move import Rows, move, unused
from wg_kernels.rows.order import in_order
from wg_kernels.targets import Target, target_of
from wg_kernels.targets.base import to_numpy

ORDERED_FROM = 1 << 11
"""Fewer rows than this cross the link sooner than they could be put in order."""


def blank(target: Target, count: int, row_bytes: int) -> Rows:
    return Rows(target.xp.empty(count * row_bytes, np.uint8), count, row_bytes, BYTES, row_bytes)


def _in_order(target: Target, count: int, ids: Array, partners: Array) -> tuple[Array, Array]:
    return (ids, partners) if len(ids) <= ORDERED_FROM else in_order(target, ids, count, partners)


def read_across(
    target: Target, count: int, ids: Array, out: Rows, writes: Array, fault: Array, fetch: Callable[..., None]
) -> None:
    """Fill ``out`` from ``count`` rows beyond the link, which ``fetch(reads, writes)`` brings over."""
    if writes is not None or len(ids) <= ORDERED_FROM:
        return fetch(*_in_order(target, count, ids, writes))
    # A GPU caches nothing that crosses the link, so a row that repeats is fetched once and then copied.
    groups = Groups(target, size_class(len(ids)))
    own, copied = groups.repeats(ids, count, unused(target, np.int32) if fault is None else fault)
    fetch(*_in_order(target, count, ids, own))
    move(target, out._replace(count=groups.capacity), out, groups.leaders, copied)


class Backing(abc.ABC):
    location: str
    count: int
    row_bytes: int
    read_only = False

    def near(self, target: Target) -> Rows | None:
        """The rows, if the target's kernels reach them at full speed."""
        return None

    def reachable(self, target: Target) -> Rows | None:
        """The rows, if the target's kernels reach them at all."""
        return None

    def suits(self, target: Target) -> bool:
        """Whether work on the target needs no help from another."""
        return target.name == "cpu"

    def reads_by_kernels(self, target: Target) -> bool:
        """Whether a read is nothing but kernels, which can be recorded, and sets a ``fault`` for a bad id."""
        return False

    @abc.abstractmethod
    def read(self, target: Target, ids: Array, out: Rows, writes: Array = None, fault: Array = None) -> None:
        """``out[writes] = self[ids]``, with all three on the target."""

    def read_past(self, target: Target, ids: Array, out: Rows, cache: Rows, lines: Array, fault: Array) -> None:
        """Read, but take each row that has a line from the cache."""
        move(target, cache, out, lines)
        if len(missed := target.xp.flatnonzero((lines < 0) & (ids >= 0))):
            self.read(target, ids[missed], out, missed)

    @abc.abstractmethod
    def write(self, target: Target, ids: Array, source: Rows, reads: Array = None) -> None:
        """``self[ids] = source[reads]``, for ids that do not repeat."""

    def forget(self, ids: Array) -> None:  # noqa: B027
        """Drop any copies of these rows, since another process has changed them."""

    @abc.abstractmethod
    def span(self, start: int, stop: int) -> Rows:
        """A run of rows, on the device if they live there and else on the host. They may be the rows themselves."""

    @contextlib.contextmanager
    def editing(self, start: int, stop: int, keep: bool) -> Iterator[Rows]:
        """A run of rows to change. Unless ``keep`` is set, the caller overwrites every byte."""
        yield self.span(start, stop)

    @abc.abstractmethod
    def expose(self) -> Array:
        """The bytes themselves, as a 2-D array for the caller to keep."""

    @abc.abstractmethod
    def overlaps(self, array: Array) -> bool:
        """Whether a caller's array may share memory with the rows."""


class HostBacking(Backing):
    """Rows that only the CPU can reach, so that it gathers them for a GPU."""

    @abc.abstractmethod
    def read_here(self, ids: Array, out: Rows, writes: Array = None) -> None: ...

    @abc.abstractmethod
    def write_here(self, ids: Array, source: Rows, reads: Array = None) -> None: ...

    def read(self, target: Target, ids: Array, out: Rows, writes: Array = None, fault: Array = None) -> None:
        if target.name == "cpu":
            return self.read_here(ids, out, writes)
        staged = blank(machine.cpu(), len(ids), self.row_bytes)
        self.read_here(to_numpy(ids), staged)
        move(target, staged._replace(data=target.asarray(staged.data)), out, None, writes)

    def write(self, target: Target, ids: Array, source: Rows, reads: Array = None) -> None:
        if target.name == "cpu":
            return self.write_here(ids, source, reads)
        live = target.xp.flatnonzero(ids >= 0)
        staged = blank(target, len(live), self.row_bytes)
        move(target, source, staged, live if reads is None else reads[live])
        self.write_here(to_numpy(ids[live]), staged._replace(data=to_numpy(staged.data)))


class Memory(HostBacking):
    """Rows on the device or the host. A GPU reads and writes pinned ones in place."""

    def __init__(self, block: Array, mapped: Array = None, keep: Any = None) -> None:
        """``block`` is 2-D uint8, with contiguous rows at any distance. ``mapped`` is the GPU's view of it."""
        self.block, self._home, self._keep = block, target_of(block), keep
        self.location = HOST if self._home.name == "cpu" else DEVICE
        self.count, self.row_bytes = block.shape
        self.read_only = self.location == HOST and not block.flags.writeable
        stride = block.strides[0] if self.count > 1 else self.row_bytes
        extent = self.count and (self.count - 1) * stride + self.row_bytes
        data = self._home.xp.lib.stride_tricks.as_strided(block, (extent,), (1,)) if extent else block.reshape(-1)
        self._rows = Rows(data, self.count, stride, BYTES, self.row_bytes)
        self._mapped = None if mapped is None else self._rows._replace(data=mapped)

    @classmethod
    def zeros(cls, target: Target, location: str, count: int, row_bytes: int) -> "Memory":
        nbytes, mapped = count * row_bytes, None
        if location == DEVICE:
            data = target.xp.zeros(nbytes, np.uint8)
        else:
            store.make_room(HOST, nbytes)
            data, mapped = _host_zeros(target, nbytes)
        memory = cls(data.reshape(count, row_bytes), mapped)
        store.fix(memory, location, nbytes)
        return memory

    def near(self, target: Target) -> Rows | None:
        return self._rows if target.name == self._home.name else None

    def reachable(self, target: Target) -> Rows | None:
        return self.near(target) or (self._mapped if target.name == "gpu" else None)

    def suits(self, target: Target) -> bool:
        return target.name == self._home.name

    def reads_by_kernels(self, target: Target) -> bool:
        return self.reachable(target) is not None

    def read(self, target: Target, ids: Array, out: Rows, writes: Array = None, fault: Array = None) -> None:
        if self.suits(target):
            move(target, self._rows, out, ids, writes, fault)
        elif self._mapped:
            fetch = functools.partial(move, target, self._mapped, out, fault=fault, far=True)
            read_across(target, self.count, ids, out, writes, fault, fetch)
        else:
            super().read(target, ids, out, writes)

    def read_past(self, target: Target, ids: Array, out: Rows, cache: Rows, lines: Array, fault: Array) -> None:
        if not self._mapped:
            return super().read_past(target, ids, out, cache, lines, fault)
        # In one kernel, so that the hits are copied while the misses cross the link.
        listed = in_order(target, ids, self.count, None, lines)
        move(target, self._mapped, out, *listed, fault, far=True, cached=cache.data)

    def write(self, target: Target, ids: Array, source: Rows, reads: Array = None) -> None:
        if self.suits(target):
            move(target, source, self._rows, reads, ids)
        elif self._mapped:
            ids, reads = _in_order(target, self.count, ids, reads)
            move(target, source, self._mapped, reads, ids, far=True)
        else:
            super().write(target, ids, source, reads)

    def read_here(self, ids: Array, out: Rows, writes: Array = None) -> None:
        self.read(machine.cpu(), ids, out, writes)

    def write_here(self, ids: Array, source: Rows, reads: Array = None) -> None:
        self.write(machine.cpu(), ids, source, reads)

    def span(self, start: int, stop: int) -> Rows:
        return self._rows.between(start, stop)

    def expose(self) -> Array:
        return self.block

    def overlaps(self, array: Array) -> bool:
        return isinstance(array, self._home.array_type) and self._home.xp.may_share_memory(array, self._rows.data)


def _host_zeros(target: Target, nbytes: int) -> tuple[Array, Any]:
    if not nbytes:
        return np.zeros(0, np.uint8), None
    if target.name == "gpu":
        from wg_kernels.targets import pinned

        data = pinned.allocate(nbytes)
        return data, pinned.on_device(data) if pinned.is_pinned(data[:]) else None
    pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError, AttributeError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8), None
