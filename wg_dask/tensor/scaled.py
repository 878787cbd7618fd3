"""Quantised rows on the host, laid out for a GPU to read.

The link serves one aligned line of 128 bytes a request, and a row of 128 int8 would take a second for its scale.
So the integers lie by themselves, and the device has a copy of the scales.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NoReturn

from wg_dask.runtime import machine
from wg_dask.runtime.config import Settings
from wg_dask.runtime.store import DEVICE, HOST, store
from wg_dask.tensor.backing import Backing, Memory, blank, read_across
from wg_dask.tensor.workspace import FIXED_SHARE
from wg_kernels.language import Array
from wg_kernels.rows.codecs import BYTES, SCALE_BYTES, Codec
from wg_kernels.rows.expand import expand
from wg_kernels.rows.move import Rows, move
from wg_kernels.targets import Target

SCALES_SHARE = 32
"""The scales may take this part of the device's budget."""


def has_room_for_scales(where: Settings, count: int) -> bool:
    left = FIXED_SHARE * where.device_memory - store.tiers[DEVICE].fixed
    return 0 < count * SCALE_BYTES <= min(where.device_memory // SCALES_SHARE, left)


class Scaled(Backing):
    location = HOST

    def __init__(self, target: Target, count: int, row_bytes: int, codec: Codec) -> None:
        self.count, self.row_bytes, self._bits, self._cpu = count, row_bytes, codec.bits, machine.cpu()
        self._integers = Memory.zeros(target, HOST, count, row_bytes - SCALE_BYTES)
        self._scales = {"cpu": Memory.zeros(self._cpu, HOST, count, SCALE_BYTES)}
        if target.name != "cpu":
            self._scales[target.name] = Memory.zeros(target, DEVICE, count, SCALE_BYTES)

    def _parts(self, target: Target, rows: Rows) -> Iterator[tuple[Memory, Rows]]:
        """Where each part of some stored rows is kept for the target, and its columns of them."""
        yield self._scales[target.name], rows.columns(BYTES, SCALE_BYTES)
        yield self._integers, rows.columns(BYTES, self._integers.row_bytes, SCALE_BYTES)

    def expands(self, target: Target) -> bool:
        """Whether `read_expanded` can serve the target. It is nothing but kernels."""
        return self._integers.reads_by_kernels(target)

    def read(self, target: Target, ids: Array, out: Rows, writes: Array = None, fault: Array = None) -> None:
        for part, columns in self._parts(target, out):
            part.read(target, ids, columns, writes, fault)

    def read_expanded(self, target: Target, ids: Array, out: Rows, fault: Array) -> None:
        """Fill whole rows of floats."""
        integers, scales = self._integers.reachable(target), self._scales[target.name].near(target)
        assert integers and scales
        fetch = functools.partial(expand, target, integers, self._bits, scales, out, fault=fault)
        if target.name == "cpu":
            return fetch(ids, None)
        read_across(target, self.count, ids, out, None, fault, fetch)

    def span(self, start: int, stop: int) -> Rows:
        rows = blank(self._cpu, stop - start, self.row_bytes)
        for part, columns in self._parts(self._cpu, rows):
            move(self._cpu, part.span(start, stop), columns)
        return rows

    @contextlib.contextmanager
    def editing(self, start: int, stop: int, keep: bool) -> Iterator[Rows]:
        yield (rows := self.span(start, stop) if keep else blank(self._cpu, stop - start, self.row_bytes))
        for part, columns in self._parts(self._cpu, rows):
            move(self._cpu, columns, part.span(start, stop))
        if on_device := self._scales.get("gpu"):
            on_device.span(start, stop).data.set(self._scales["cpu"].span(start, stop).data)

    def _only_read(self, *arguments: Any, **options: Any) -> NoReturn:
        raise AssertionError("quantised rows are only loaded and read")

    write = expose = overlaps = _only_read
