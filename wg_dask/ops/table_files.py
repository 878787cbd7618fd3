"""Tables as mappable files: raw arrays end to end, described by an entry in a JSON manifest."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wg_dask.ops.counts import whole_number
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Labels, Table
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.ops.types import accepted, is_text, storage_dtype
from wg_dask.runtime.block import Block
from wg_dask.runtime.errors import FileFormatError, MissingFileError
from wg_dask.runtime.files import Location
from wg_dask.runtime.spill import ALIGNMENT, CHUNK_BYTES, Extent, TemporaryFile, map_file, write_array
from wg_kernels.language import Array
from wg_kernels.lookup import Strings
from wg_kernels.targets import Target

Entry = dict[str, Any]


class _Checksum:
    """The sum of a stream's little-endian 64-bit words, which is as fast as reading it."""

    def __init__(self, file: Any = None) -> None:
        self.file, self.total, self._rest, self._written = file, 0, b"", 0

    def write(self, data: Any) -> None:
        if self.file:
            self.file.write(data)
        self._written += len(data)
        data = self._rest + bytes(data) if self._rest else data
        words = np.frombuffer(data, "<u8", len(data) // 8)
        self.total, self._rest = (self.total + int(words.sum())) % 2**64, bytes(data[words.nbytes :])

    def tell(self) -> int:
        return self._written


def _streaming(call: Call) -> Tiling:
    return Tiling(0, min(2 * CHUNK_BYTES, call.budget), host_only=True)


@operator(lambda table, **attrs: None, _streaming)
def write_table(target: Target, table: Table, file: Location, names: Mapping[str, str], extras: Sequence[str]) -> Entry:
    """Write some columns, under new ``names``, and some extras. Returns the table's manifest entry."""
    with file.writing() as stream:
        out = _Checksum(stream)

        def write(array: Array) -> Entry:
            extent = write_array(out, array)
            return {"dtype": extent.dtype.name, "start": extent.start, "count": extent.count}

        columns = [_write_column(name, table[source], write) for name, source in names.items()]
        index = {name: write(table.extras[name].peek()) for name in extras}
    described = {"bytes": out.tell(), "checksum": f"{out.total:016x}", "rows": len(table)}
    return {"file": file.path.rpartition("/")[2], **described, "columns": columns, "index": index}


def _write_column(name: str, column: Column, write: Callable[[Array], Entry]) -> Entry:
    zone = getattr(column.type, "tz", None)
    kind = pa.timestamp(column.type.unit) if zone else column.type
    entry = {"name": name, "type": str(kind), "values": write(column.values.peek())}
    if zone:
        entry["zone"] = zone
    if column.valid:
        entry["valid"] = write(column.valid.peek())
    if column.labels:
        entry["label_offsets"], entry["label_bytes"] = map(write, column.labels.block.peek())
    return entry


@dataclass(frozen=True)
class _StoredColumn:
    type: pa.DataType
    values: Extent
    valid: Extent | None
    labels: Strings | None

    @property
    def field(self) -> Field:
        sizes = (self.labels.offsets.count - 1, sum(e.nbytes for e in self.labels)) if self.labels else (0, 0)
        return Field(self.type, self.valid is not None, *sizes)


@dataclass(frozen=True)
class StoredTable:
    file: Location
    nbytes: int
    checksum: int
    rows: int
    columns: Mapping[str, _StoredColumn]
    index: Mapping[str, Extent]

    @classmethod
    def parse(cls, entry: Entry, folder: Location) -> "StoredTable":
        """Raises ``KeyError``, ``TypeError`` or ``ValueError`` if the entry does not hold together."""
        nbytes, rows = entry["bytes"], entry["rows"]
        if not re.fullmatch(r"[\w-]+\.bin", entry["file"]):
            raise ValueError(f"{entry['file']!r} is not the name of a data file")

        def extent(place: Entry, dtype: Any = None, count: int | None = None) -> Extent:
            start, length = (whole_number(place[key], key) for key in ("start", "count"))
            found = Extent(start, length, np.dtype(place["dtype"]))
            inside = found.start in range(0, nbytes + 1, ALIGNMENT) and found.count in range(nbytes + 1)
            expected = found.dtype == (dtype or found.dtype) and count in (None, found.count)
            if not (inside and expected and found.dtype.kind in "biuf" and found.start + found.nbytes <= nbytes):
                raise ValueError(f"the array {place} does not fit {entry['file']}")
            return found

        def column(stored: Entry) -> _StoredColumn:
            kind = accepted(pa.type_for_alias(stored["type"]), stored["name"])
            kind = pa.timestamp(kind.unit, stored["zone"]) if "zone" in stored else kind
            valid = extent(stored["valid"], np.bool_, rows) if "valid" in stored else None
            labels = None
            if is_text(kind):
                labels = Strings(extent(stored["label_offsets"], np.int64), extent(stored["label_bytes"], np.uint8))
            return _StoredColumn(kind, extent(stored["values"], storage_dtype(kind).type, rows), valid, labels)

        columns = {stored["name"]: column(stored) for stored in entry["columns"]}
        index = {name: extent(place) for name, place in entry["index"].items()}
        return cls(folder / entry["file"], nbytes, int(entry["checksum"], 16), rows, columns, index)

    @property
    def spec(self) -> TableSpec:
        extras = {name: TensorSpec((extent.count,), extent.dtype) for name, extent in self.index.items()}
        return TableSpec(Range.of(self.rows), {name: c.field for name, c in self.columns.items()}, extras)

    def check_size(self, found: int | None) -> None:
        if found is None:
            raise MissingFileError(f"{self.file} is missing; if this was saved over since it was opened, open it again")
        if found != self.nbytes:
            raise FileFormatError(f"{self.file} is cut short or damaged: it has {found} bytes, not {self.nbytes}")

    def verify(self, copy: Any = None) -> None:
        """Read the whole file, writing it to ``copy`` if there is one."""
        seen = _Checksum(copy)
        try:
            with self.file.fs.open(self.file.path, "rb") as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    seen.write(chunk)
        except FileNotFoundError:
            self.check_size(None)
        self.check_size(seen.tell())
        if seen.total != self.checksum:
            raise FileFormatError(f"{self.file} is damaged: its checksum does not match the manifest")

    def mapped(self, copy: TemporaryFile | None) -> NDArray[np.uint8]:
        try:
            data = map_file(copy.path if copy else Path(self.file.path))
        except FileNotFoundError:
            self.check_size(None)
        self.check_size(len(data))
        return data


@operator(lambda stored: stored.spec, _streaming)
def read_table(target: Target, stored: StoredTable) -> Table:
    """A table whose blocks have the file as their disk tier. A remote file is first copied to local disk."""
    copy = None if stored.file.is_local else TemporaryFile(stored.verify)
    if copy is None:
        stored.verify()

    def view(layout: Extent | Strings) -> Any:
        data = stored.mapped(copy)
        return layout.view(data) if isinstance(layout, Extent) else Strings(*(e.view(data) for e in layout))

    def block(layout: Extent | Strings) -> Block:
        return Block(view(layout), functools.partial(view, layout))

    columns = {
        name: Column(
            c.type,
            block(c.values),
            block(c.valid) if c.valid else None,
            c.labels and Labels(block(c.labels), c.field.labels),
        )
        for name, c in stored.columns.items()
    }
    return Table(columns, {name: block(extent) for name, extent in stored.index.items()})
