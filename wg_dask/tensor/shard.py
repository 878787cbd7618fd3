"""A run of a tensor's rows in the process that owns them: every read and write of them ends here."""

import contextlib
import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from wg_dask.ops.counts import ranges
from wg_dask.ops.interchange import as_bytes
from wg_dask.runtime import machine
from wg_dask.runtime.config import Settings
from wg_dask.runtime.errors import ArgumentError, ClosedError, DataError, StaleError
from wg_dask.runtime.store import DEVICE, DISK, HOST
from wg_dask.tensor.backing import Backing, Memory, blank
from wg_dask.tensor.description import Description, Window, codec_of
from wg_dask.tensor.disk import Disk
from wg_dask.tensor.scaled import Scaled, has_room_for_scales
from wg_dask.tensor.shortcuts import Attempt, leaving
from wg_dask.tensor.values import check_ids, converted, moved, rows_of
from wg_dask.tensor.workspace import allocating, workspace_of
from wg_kernels.compiler.recording import size_class
from wg_kernels.language import Array
from wg_kernels.rows.codecs import BYTES, quantise
from wg_kernels.rows.groups import BYTES_PER_ID, Groups
from wg_kernels.rows.move import PADDING, Rows, check, move
from wg_kernels.targets import Target, get_target, target_of

DISK_WORKSPACE = 1 << 28
TILE_COPIES = 5
INDEX_BYTES = 160
"""A tile's scratch for each row: so many copies of it, and so many bytes of indices."""
MOST_TILE_ROWS = 1 << 24
KEPT_IDS = 1 << 22
"""Scratch for batches up to this size is kept, since allocating it would take as long as using it."""
CLOSED = "the tensor is closed"
STALE = "the tensor has been written to since this read of it was made: make the read again"


class Shard:
    """Used as a context, it is the caller's alone, and its kernels have ended when the caller leaves."""

    def __init__(self, description: Description, where: Settings, location: str, content: Any = ()) -> None:
        """``content`` is memory to use as it is, segments of files, nothing for zeros, or a backing's maker."""
        self.description, self.settings, self.location, self.version = description, where, location, 0
        self.codec, self.width, self.row_bytes = description.codec, description.width, description.row_bytes
        self.cpu = machine.cpu()
        self.target = get_target("gpu") if where.device_memory else self.cpu
        self.workspace = min(workspace_of(where), DISK_WORKSPACE) if location == DISK else workspace_of(where)
        self.kept: dict[Any, Any] = {}
        """Scratch and shortcuts, which last as long as the backing does."""
        self.lock = threading.RLock()
        self.is_borrowed = hasattr(content, "shape")
        self.steps = 0
        self.listeners: Sequence[Any] = ()
        """The workers' readers that cache these rows, and must hear of each write."""
        self.pending: dict[Any, Any] = {}
        """Gradients that wait for those of other ranks."""
        self.writers: OrderedDict[Any, int] = OrderedDict()
        """How many writes each recent Dask task has made."""
        self._exposed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._contexts: list[Any] = []
        self._backing: Backing | None = None
        self.backings = 0
        """How many have been replaced."""
        with self.target.selected(), self.allocating(self.target):
            flag, seen = self.target.flags(1)
            self._faults = {"cpu": seen, self.target.name: flag}
            self.faulted = seen.data
            self._backing = self._open(content)
            self.target.wait()

    def _open(self, content: Any) -> Backing:
        if callable(content):
            return content(self)
        if not isinstance(content, Sequence):
            return Memory(content)
        if self.location == DISK:
            return Disk(self.description.rows, self.row_bytes, content)
        if self.location == HOST and self.codec.header and has_room_for_scales(self.settings, self.description.rows):
            return Scaled(self.target, self.description.rows, self.row_bytes, self.codec)
        return Memory.zeros(self.target, self.location, self.description.rows, self.row_bytes)

    def __enter__(self) -> Backing:
        self.lock.acquire()
        if self._backing is None:
            self.lock.release()
            raise ClosedError(CLOSED)
        self._contexts.append(self.target.selected())
        self._contexts[-1].__enter__()
        return self._backing

    def __exit__(self, *error: Any) -> None:
        try:
            self.target.wait()
        finally:
            self._contexts.pop().__exit__(None, None, None)
            self.lock.release()

    def use(self, backing: Backing | None) -> None:
        """Put a backing in place, or none to close the shard, and forget the shortcuts."""
        with self.lock:
            self._backing, self.kept = backing, {}
            self.backings += 1

    def allocating(self, target: Target, host_bytes: int = 0) -> contextlib.AbstractContextManager[None]:
        return allocating(self.settings, target, host_bytes)

    def tiles(self, target: Target, count: int, row_bytes: int = 0) -> Iterator[tuple[int, int]]:
        """Ranges of ``count`` rows whose scratch fits. It is counted while the caller works on each."""
        cost = TILE_COPIES * max(row_bytes, self.row_bytes) + INDEX_BYTES
        for start, stop in ranges(count, min(max(1, self.workspace // cost), MOST_TILE_ROWS)):
            with self.allocating(target, (stop - start) * cost):
                yield start, stop

    def target_for(self, backing: Backing, array: Array) -> Target:
        """Arrays on the host stay there if the rows are within the CPU's reach too."""
        return self.cpu if isinstance(array, np.ndarray) and backing.suits(self.cpu) else self.target

    def fault(self, target: Target) -> Array:
        """The flag that kernels set on a bad id."""
        self.faulted[0] = 0
        return self._faults[target.name]

    def raise_on_fault(self, target: Target, ids: Array, rows: int) -> None:
        target.wait()
        if self.faulted[0]:
            check_ids(ids, rows)

    def check(self, ids: Array, rows: int) -> None:
        target = self.cpu if isinstance(ids, np.ndarray) else self.target
        check(target, target.asarray(ids), rows, self.fault(target))
        self.raise_on_fault(target, ids, rows)

    def _keeps_scratch(self, ids: int) -> bool:
        return ids <= KEPT_IDS and 8 * ids * BYTES_PER_ID <= self.workspace

    def groups(self, target: Target, count: int) -> Groups:
        groups = self.kept.get(target)
        if groups is None or groups.capacity < count:
            keeps = self._keeps_scratch(count)
            with self.allocating(target):
                groups = Groups(target, size_class(count) if keeps else count)
            if keeps:
                self.kept[target] = groups
        return groups

    def view(self, rows: Rows, window: Window) -> Rows:
        """The window's columns of whole stored rows."""
        return Rows(rows.data, rows.count, rows.stride, self.codec, window.width, window.column)

    def near(self, backing: Backing, target: Target, window: Window) -> Rows | None:
        rows = backing.near(target)
        if rows is None:
            return None
        return self.view(rows if window.rows == rows.count else rows.between(window.start, window.stop), window)

    def _check_version(self, version: int | None) -> None:
        if version is not None and version != self.version:
            raise StaleError(STALE)

    def begin_write(self, backing: Backing) -> None:
        if backing.read_only or self.codec.header:
            why = "its rows are quantised" if self.codec.header else "it wraps a read-only array"
            raise ArgumentError(f"the tensor cannot be written to, since {why}")

    def gather(
        self, window: Window, ids: Array, out: Rows, version: int | None = None, attempt: Attempt | None = None
    ) -> None:
        """Fill ``out``, which lies where the ids do."""
        with self as backing:
            self._check_version(version)
            target = self.target_for(backing, ids)
            near, in_place = self.near(backing, target, window), isinstance(ids, target.array_type)
            if near and in_place:
                with leaving(attempt, self, target, near, [ids, out.data]):
                    move(target, near, out, ids, None, self.fault(target))
                return self.raise_on_fault(target, ids, near.count)
            is_whole = in_place and (window.rows, window.width) == (backing.count, self.width)
            if is_whole and self._keeps_scratch(len(ids)) and (read := self._kernel_read(backing, target, ids, out)):
                with self.allocating(target), leaving(attempt, self, target, None, [ids, out.data]):
                    read(fault=self.fault(target))
                return self.raise_on_fault(target, ids, backing.count)
            self.check(ids, window.rows)
            for start, stop in self.tiles(target, len(ids), out.stride):
                with _filled_on(target, out.between(start, stop)) as rows:
                    self._read(backing, target, window, _absolute(target, ids[start:stop], window), rows)

    def _kernel_read(self, backing: Backing, target: Target, ids: Array, out: Rows) -> Callable[..., None] | None:
        """What fills whole rows by kernels alone, given a ``fault``, if anything does."""
        if out.codec is self.codec:
            stored = out.columns(BYTES, self.row_bytes)
            return functools.partial(backing.read, target, ids, stored) if backing.reads_by_kernels(target) else None
        if isinstance(backing, Scaled) and backing.expands(target):
            return functools.partial(backing.read_expanded, target, ids, out)
        return None

    def gather_stored(self, ids: Array, out: Rows) -> None:
        self.gather(Window(0, self.description.rows, 0, self.width), ids, out.columns(self.codec, self.width))

    def _read(self, backing: Backing, target: Target, window: Window, ids: Array, out: Rows) -> None:
        if near := backing.near(target):
            move(target, self.view(near, window), out, ids)
        elif out.codec is self.codec and window.width == self.width:
            backing.read(target, ids, out.columns(BYTES, self.row_bytes))
        else:
            staged = blank(target, len(ids), self.row_bytes)
            backing.read(target, ids, staged)
            move(target, self.view(staged, window), out)

    def scatter(self, window: Window, ids: Array, values: Array, attempt: Attempt | None = None) -> None:
        """``values`` has a row for each id."""
        with self as backing:
            self.begin_write(backing)
            target = self.target_for(backing, values)
            source = rows_of(values, window.width)
            if backing.overlaps(source.data):
                source, attempt = source._replace(data=source.data.copy()), None
            near = self.near(backing, target, window)
            fits = len(ids) <= min(MOST_TILE_ROWS, self.workspace // BYTES_PER_ID)
            if near and fits and isinstance(values, target.array_type):
                ids, groups = target.asarray(ids), self.groups(target, len(ids))
                attempt = attempt if groups is self.kept.get(target) else None
                with self.writing(target, ids, near.count), leaving(attempt, self, target, near, [ids, source.data]):
                    return move(target, source, near, None, groups.last_of_each(ids, near.count, self.fault(target)))
            self.check(ids, window.rows)
            self.version += 1
            for start, stop in self.tiles(target, len(ids), source.stride):
                part, rows = _absolute(target, ids[start:stop], window), source.between(start, stop)
                last = self.groups(target, len(part)).last_of_each(part, backing.count, self.fault(target))
                self._write(backing, target, window, last, rows._replace(data=target.asarray(rows.data)))

    @contextlib.contextmanager
    def writing(self, target: Target, ids: Array, rows: int, other: "Shard | None" = None) -> Iterator[None]:
        """Around kernels that write to this shard and any ``other``, unless one of the ids has been found bad."""
        try:
            yield
            self.raise_on_fault(target, ids, rows)
        finally:
            self.count_write(other)

    def count_write(self, other: "Shard | None") -> None:
        if not self.faulted[0]:
            self.version += 1
            if other:
                other.version += 1

    def _write(self, backing: Backing, target: Target, window: Window, ids: Array, source: Rows) -> None:
        if source.codec is not self.codec or window.width < self.width:
            staged = blank(target, len(ids), self.row_bytes)
            if window.width < self.width:
                backing.read(target, ids, staged)
            move(target, source, self.view(staged, window))
            source = staged
        backing.write(target, ids, source.columns(BYTES, self.row_bytes))

    def read(self, window: Window, version: int | None = None, stored: bool = False, to_host: bool = True) -> Array:
        """A copy of a window that fits in memory, in 2-D; if ``stored``, of its whole rows' bytes."""
        with self as backing:
            self._check_version(version)
            dtype, width = (np.dtype(np.uint8), self.row_bytes) if stored else (self.description.dtype, window.width)
            target = self.target if self.location == DEVICE else self.cpu
            result = (np if to_host else target.xp).empty((window.rows, width), dtype)
            out = Rows(
                as_bytes(result), window.rows, width * dtype.itemsize, BYTES if stored else codec_of(dtype), width
            )
            for start, stop in self.tiles(target, window.rows, out.stride):
                rows = backing.span(window.start + start, window.start + stop)
                with _filled_on(target, out.between(start, stop)) as into:
                    move(target, rows if stored else self.view(rows, window), into)
            return result

    def load(self, window: Window, values: Array, stored: bool = False) -> None:
        """Fill a window with values of any dtype; if ``stored``, with its whole rows' bytes."""
        with self as backing:
            self.version += 1
            target, values = self.target if self.location == DEVICE else self.cpu, values.reshape(window.rows, -1)
            for start, stop in self.tiles(target, window.rows, 8 * window.width):
                part = moved(target, values[start:stop])
                with backing.editing(window.start + start, window.start + stop, window.width < self.width) as rows:
                    if stored or self.codec.header:
                        move(target, Rows.of_bytes(part if stored else self._quantised(part)), rows)
                    else:
                        source = rows_of(converted(part, self.description.dtype), window.width)
                        move(target, source, self.view(rows, window))

    def _quantised(self, values: Array) -> Array:
        xp, values = target_of(values).xp, converted(values, np.dtype(np.float32))
        if not xp.isfinite(values).all():
            raise DataError("rows that hold NaN or an infinity cannot be quantised")
        return quantise(xp, values, self.codec.bits)

    def is_exposed(self) -> bool:
        """Whether a caller holds the rows' own memory on the host."""
        return bool(self._exposed)

    def expose(self, window: Window) -> Array:
        """The window's own memory, in 2-D."""
        with self as backing:
            if self.codec.header:
                raise ArgumentError("a quantised tensor has no plain memory to share: gather() expands its rows")
            if self.listeners:
                raise ArgumentError("the workers' own caches could not follow writes to this memory")
            block = backing.expose()
            if isinstance(block, np.ndarray) and block.size:
                # An array of its own, which every view that the caller makes keeps alive.
                block = np.asarray(block.data)
                self._exposed[id(block)] = block
            values = block.view(self.description.dtype)
            return values[window.start : window.stop, window.column : window.column + window.width]


def _absolute(target: Target, ids: Array, window: Window) -> Array:
    ids = target.asarray(ids).astype(np.int64, copy=False)
    return target.xp.where(ids < 0, PADDING, ids + window.start) if window.start else ids


@contextlib.contextmanager
def _filled_on(target: Target, rows: Rows) -> Iterator[Rows]:
    """The rows if the target can fill them, and else a stand-in that is then copied across."""
    if isinstance(rows.data, target.array_type):
        yield rows
        return
    staged = target.xp.empty(len(rows.data), np.uint8)
    yield rows._replace(data=staged)
    if target.name == "gpu":
        staged.get(out=rows.data)
    else:
        rows.data.set(staged)
