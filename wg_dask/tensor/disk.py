"""Rows in files: someone else's, read where they lie, until the first write copies them to the disk tier."""

import contextlib
import errno
import os
import shutil
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from wg_dask.ops.counts import ranges
from wg_dask.runtime import machine
from wg_dask.runtime.errors import DiskError, FileFormatError
from wg_dask.runtime.spill import CHUNK_BYTES, TemporaryFile
from wg_dask.runtime.store import DISK, store
from wg_dask.tensor.backing import HostBacking, blank
from wg_kernels.language import Array
from wg_kernels.rows.files import transfer_extents
from wg_kernels.rows.move import PADDING, Rows, move

MOST_FILES = 64
"""Rows in more files than this are copied, since each file would hold a descriptor."""
GAP_BYTES = 1 << 11
"""Reading through a gap this small costs less than another call."""
SPARE_BYTES = 1 << 21
"""The most that one read takes in for its gaps."""


class Segment(NamedTuple):
    """So many rows, from a byte offset on, of a local file."""

    path: str
    offset: int
    rows: int


class _OpenFile:
    def __init__(self, path: str | Path, flags: int) -> None:
        self.path, self.descriptor = path, os.open(path, flags)
        weakref.finalize(self, os.close, self.descriptor)
        self.version = self.current_version()

    def current_version(self) -> tuple[int, int]:
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_mtime_ns


class Disk(HostBacking):
    location = DISK

    def __init__(
        self, count: int, row_bytes: int, segments: Sequence[Segment] = (), shared: tuple[Any] | None = None
    ) -> None:
        """Zeros, or the rows of these segments. One that is ``shared``, with what keeps it, is written in place."""
        self.count, self.row_bytes = count, row_bytes
        self._own: Any = shared
        self._mapping: weakref.ref[Any] | None = None
        if segments:
            self._use(segments, os.O_RDWR if shared else os.O_RDONLY)
        else:
            self._own_file(copy=False)

    def _use(self, segments: Sequence[Segment], flags: int) -> None:
        self._files = [_OpenFile(segment.path, flags) for segment in segments]
        self._descriptors = np.array([file.descriptor for file in self._files], np.int32)
        self._starts = np.cumsum([0, *(segment.rows for segment in segments)])
        self._offsets = np.array([segment.offset for segment in segments]) - self._starts[:-1] * self.row_bytes

    def _own_file(self, copy: bool) -> None:
        nbytes = self.count * self.row_bytes

        def fill(file: BinaryIO) -> None:
            if nbytes > shutil.disk_usage(file.name).free:
                raise OSError(errno.ENOSPC, f"it has no room for {nbytes:,} bytes")
            # Taking the space now means that no later write can fail for lack of it.
            if nbytes and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, nbytes)
            for start, stop in ranges(self.count, CHUNK_BYTES // self.row_bytes + 1) if copy else ():
                file.write(self.span(start, stop).data)
            file.truncate(nbytes)
            file.seek(nbytes)

        own = TemporaryFile(fill)
        self._use([Segment(str(own.path), 0, self.count)], os.O_RDWR)
        self._own = own

    @property
    def descriptor(self) -> int:
        return self._files[0].descriptor

    def own(self) -> None:
        """Make the rows writable."""
        if self._own is None:
            self._own_file(copy=True)

    def _transfer(self, firsts: Array, bounds: Array, rows: Rows, writing: bool) -> None:
        """Move each run ``rows[bounds[i]:bounds[i + 1]]`` from or to the stored rows that start at ``firsts[i]``."""
        if writing:
            self.own()
        files = self._starts.searchsorted(firsts, side="right") - 1
        offsets = self._offsets[files] + firsts * self.row_bytes
        cpu = machine.cpu()
        whole = transfer_extents(cpu, self._descriptors[files], offsets, bounds * self.row_bytes, rows.data, writing)
        for file in () if self._own else self._files:
            if file.current_version() != file.version:
                raise FileFormatError(f"{file.path}: the file changed while it was in use; open it again")
        if not whole:
            raise DiskError(f"cannot {'write' if writing else 'read'} {self._files[0].path}")
        with store.lock:
            store.moved["host_to_disk" if writing else "disk_to_host"] += len(rows.data)

    def _runs(self, rising: Array, gap: int) -> tuple[Array, Array, Array]:
        """Runs that cover these rows with gaps of up to ``gap``: their firsts, their bounds, and each row's place."""
        steps = np.diff(rising, prepend=-gap - 2)
        begins = steps > gap + 1
        if len(self._files) > 1:
            begins |= np.diff(self._starts.searchsorted(rising, side="right"), prepend=0) > 0
        places = np.where(begins, 1, steps).cumsum() - 1
        return rising[begins], np.append(places[begins], places[-1] + 1), places

    def read_here(self, ids: Array, out: Rows, writes: Array = None) -> None:
        cpu, places, order = machine.cpu(), np.full(len(ids), PADDING), _rising(ids)
        staged = blank(cpu, 0, self.row_bytes)
        if len(order):
            gap = min(GAP_BYTES, SPARE_BYTES // len(order) + self.row_bytes) // self.row_bytes
            firsts, bounds, places[order] = self._runs(ids[order], gap)
            staged = blank(cpu, int(bounds[-1]), self.row_bytes)
            self._transfer(firsts, bounds, staged, writing=False)
        move(cpu, staged, out, places, writes)

    def write_here(self, ids: Array, source: Rows, reads: Array = None) -> None:
        if len(order := _rising(ids)):
            self.own()
            staged = blank(machine.cpu(), len(order), self.row_bytes)
            move(machine.cpu(), source, staged, order if reads is None else reads[order])
            self._transfer(*self._runs(ids[order], 0)[:2], staged, writing=True)

    def _transfer_span(self, start: int, rows: Rows, writing: bool) -> None:
        stop = start + rows.count
        inside = self._starts[(self._starts > start) & (self._starts < stop)]
        firsts = np.union1d(np.arange(start, stop, CHUNK_BYTES // self.row_bytes + 1), inside)
        self._transfer(firsts, np.append(firsts, stop) - start, rows, writing)

    def span(self, start: int, stop: int) -> Rows:
        rows = blank(machine.cpu(), stop - start, self.row_bytes)
        self._transfer_span(start, rows, writing=False)
        return rows

    @contextlib.contextmanager
    def editing(self, start: int, stop: int, keep: bool) -> Iterator[Rows]:
        rows = self.span(start, stop) if keep else blank(machine.cpu(), stop - start, self.row_bytes)
        yield rows
        self._transfer_span(start, rows, writing=True)

    def expose(self) -> Array:
        if not self.count:
            return np.zeros((0, self.row_bytes), np.uint8)
        mapping: Any = self._mapping and self._mapping()
        if mapping is None:
            self.own()
            with open(self.descriptor, "r+b", closefd=False) as file:
                mapping = np.memmap(file, np.uint8, "r+", int(self._offsets[0]), (self.count, self.row_bytes))
            self._mapping = weakref.ref(mapping)
        return mapping

    def overlaps(self, array: Array) -> bool:
        mapping = self._mapping and self._mapping()
        return mapping is not None and isinstance(array, np.ndarray) and np.may_share_memory(array, mapping)


def _rising(ids: Array) -> Array:
    """The indices of the ids that are not padding, in the order of the ids."""
    return np.argsort(ids)[np.count_nonzero(ids < 0) :]
