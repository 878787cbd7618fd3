"""Read a tensor's rows from raw, .npy and Parquet files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from wg_dask.ops.counts import ranges
from wg_dask.ops.input_files import PARQUET_SUFFIXES, File
from wg_dask.ops.interchange import as_bytes, as_dtype
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError, NotFoundError
from wg_dask.tensor.creation import Source
from wg_dask.tensor.disk import Segment
from wg_kernels.language import Array
from wg_kernels.targets import Target

PARQUET_BUFFER_BYTES = 1 << 16
LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
MAGIC = {b"\x93NUMPY": ".npy", b"PAR1\x15": ".parquet"}
FOREIGN_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".npz",
    ".pt",
    ".pth",
    ".pkl",
    ".h5",
    ".hdf5",
    ".safetensors",
    ".json",
    ".arrow",
    ".feather",
    ".orc",
    ".mat",
    ".gguf",
)
"""Read as raw values, these would give nonsense and no error."""


class Raw(NamedTuple):
    """Values end to end from ``offset`` on: row after row, or column after column."""

    file: File
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    by_column: bool = False

    @classmethod
    def of(cls, file: File, dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> "Raw":
        row_bytes = math.prod(row_shape) * dtype.itemsize
        if file.compression or file.size is None:
            raise file.error("the rows in a raw file are counted by its size, so it cannot be compressed or a stream")
        with file.open() as stream:
            start = stream.read(6)
        for magic, ending in MAGIC.items():
            if start.startswith(magic):
                raise file.error(f"starts as a {ending} file does: give it that ending")
        if file.size % row_bytes:
            raise file.error(f"its {file.size:,} bytes are no whole number of rows of {row_bytes:,} bytes")
        return cls(file, (file.size // row_bytes, *row_shape), dtype)

    @classmethod
    def of_npy(cls, file: File) -> "Raw":
        with file.open() as stream:
            version = np.lib.format.read_magic(stream)
            header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            (shape, by_column, dtype), offset = header(stream), stream.tell()
        if dtype.kind not in "biuf" or len(shape) not in (1, 2):
            raise file.error(f"holds {dtype} of shape {shape}, not numbers in one dimension or two", kind=DTypeError)
        nbytes = offset + math.prod(shape) * dtype.itemsize
        if not file.compression and file.size not in (None, nbytes):
            raise file.error(f"has {file.size:,} bytes, but its header calls for {nbytes:,}")
        return cls(file, shape, dtype, offset, by_column and len(shape) == 2)

    def pieces(self, start: int, stop: int, step: int) -> Iterator[Array]:
        with self.file.open() as stream:

            def read(first: int, count: int) -> Array:
                values = np.empty(count, self.dtype)
                stream.seek(self.offset + first * self.dtype.itemsize)
                if stream.readinto(memoryview(as_bytes(values))) != values.nbytes:
                    raise EOFError("it ends before its last row")
                return values.astype(as_dtype(self.dtype), copy=False)

            width = math.prod(self.shape[1:])
            for a, b in ranges(stop - start, step):
                if self.by_column:
                    yield np.stack([read(j * self.shape[0] + start + a, b - a) for j in range(width)], axis=1)
                else:
                    yield read((start + a) * width, (b - a) * width).reshape(b - a, width)

    def segment(self, start: int, stop: int) -> Segment | None:
        plain = self.dtype.isnative and not (self.by_column or self.file.compression)
        if not plain or not isinstance(self.file.fs, LocalFileSystem):
            return None
        return Segment(
            self.file.path, self.offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize, stop - start
        )


class Parquet(NamedTuple):
    """One column of lists, or any number of columns of numbers."""

    file: File
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    columns: tuple[str, ...]

    @classmethod
    def of(cls, file: File, columns: Any, converts: bool) -> "Parquet":
        with file.open() as stream:
            reader = pq.ParquetFile(stream)
            kinds, rows = _chosen(file, reader.schema_arrow, columns), reader.metadata.num_rows
            (name, kind), *others = kinds.items()
            row_shape: tuple[int, ...] = () if isinstance(columns, str) else (len(kinds),)
            if isinstance(kind, LISTS) and not others:
                first = next(reader.iter_batches(1, columns=[name]), None)
                size = _stored(first[0]).value_lengths()[0].as_py() if first else getattr(kind, "list_size", 0)
                if not size:
                    raise file.error(
                        f"the first row of {name!r} is missing or empty, so it gives no width", kind=DataError
                    )
                row_shape, kinds = (size,), {name: kind.value_type}
        is_numbers = all(
            pa.types.is_integer(k) or pa.types.is_floating(k) or pa.types.is_boolean(k) for k in kinds.values()
        )
        if not is_numbers or (len(set(kinds.values())) > 1 and not converts):
            listed = ", ".join(f"{name} ({kind})" for name, kind in list(kinds.items())[:8])
            problem = "a tensor takes one column of lists, or numbers of one type unless dtype= converts them"
            raise file.error(f"{problem}: choose with columns= among {listed}", kind=DTypeError)
        dtype = np.result_type(*(kind.to_pandas_dtype() for kind in kinds.values()))
        return cls(file, (rows, *row_shape), dtype, tuple(kinds))

    def pieces(self, start: int, stop: int, step: int) -> Iterator[Array]:
        with self.file.open() as stream:
            reader = pq.ParquetFile(stream, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False)
            bounds = np.cumsum([0, *(reader.metadata.row_group(i).num_rows for i in range(reader.num_row_groups))])
            for group in np.flatnonzero((bounds[1:] > start) & (bounds[:-1] < stop)).tolist():
                at = int(bounds[group])
                for batch in reader.iter_batches(step, [group], list(self.columns)):
                    if at + len(batch) > start:
                        yield self._values(batch.slice(max(start - at, 0), stop - max(start, at)), max(start, at))
                    if (at := at + len(batch)) >= stop:
                        break

    def _values(self, batch: pa.RecordBatch, first_row: int) -> Array:
        arrays = []
        for name in self.columns:
            column = values = _stored(batch[name])
            if isinstance(column.type, LISTS):
                sizes = column.value_lengths().fill_null(-1).to_numpy()
                if len(odd := np.flatnonzero(sizes != self.shape[1])):
                    problem = (
                        f"row {first_row + odd[0]} of {name!r} is not a list of {self.shape[1]} values, as the first is"
                    )
                    raise self.file.error(problem, kind=DataError)
                values = column.flatten()
            if values.null_count:
                raise self.file.error(f"column {name!r} has a null", kind=DataError)
            arrays.append(values.to_numpy(zero_copy_only=False).reshape(len(batch), -1))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)

    def segment(self, start: int, stop: int) -> None:
        return None


def _chosen(file: File, schema: pa.Schema, columns: Any) -> dict[str, pa.DataType]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [n for n in schema.names if n not in index] if columns is None else np.atleast_1d(columns).tolist()
    if missing := [name for name in names if name not in schema.names]:
        raise file.error(f"has no column {missing[0]!r}; there are {schema.names}", kind=NotFoundError)
    if not names:
        raise file.error("there is no column to read", kind=NotFoundError)
    return {name: getattr(schema.field(name).type, "storage_type", schema.field(name).type) for name in names}


def _stored(column: pa.Array) -> pa.Array:
    """An extension's plain values: Arrow's own tensors are lists."""
    return getattr(column, "storage", column)


@dataclass
class Files(Source):
    """The rows of some files, one after another."""

    parts: Sequence[Raw | Parquet]
    stored: bool = False

    def __post_init__(self) -> None:
        self.parts = [part for part in self.parts if part.shape[0]] or self.parts[:1]
        first, self.dtype = self.parts[0], as_dtype(self.parts[0].dtype)
        for part in self.parts:
            if (part.shape[1:], as_dtype(part.dtype)) != (first.shape[1:], self.dtype):
                raise part.file.error(
                    f"holds {part.dtype} of shape {part.shape}, but {first.file} holds {first.dtype} of {first.shape}"
                )
            if getattr(part, "columns", None) != getattr(first, "columns", None):
                raise part.file.error(f"its columns differ from those of {first.file}: name them with columns=")
        self.shape = (sum(part.shape[0] for part in self.parts), *first.shape[1:])

    @classmethod
    def of(cls, files: Sequence[File], dim: int | None, dtype: Any, columns: Any) -> "Files":
        def read(file: File) -> Raw | Parquet:
            if file.suffix in PARQUET_SUFFIXES:
                return Parquet.of(file, columns, dtype is not None)
            if columns is not None:
                raise ArgumentError(f"columns= is for Parquet files, and {file} is not one")
            if file.suffix == ".npy":
                return Raw.of_npy(file)
            if file.suffix in FOREIGN_SUFFIXES:
                raise file.error("tensors are read from raw, .npy and Parquet files: load this one, and use from_array")
            if dtype is None:
                raise ArgumentError(f"{file} is taken for raw values, so dtype= and, for rows, dim= must describe them")
            return Raw.of(file, as_dtype(dtype), () if dim is None else (dim,))

        found = cls([read(file) for file in files])
        if dim is not None and found.shape[1:] != (dim,):
            raise files[0].error(f"dim is {dim}, but its rows have the shape {found.shape[1:]}")
        return found

    def cut(self, rows: int | None) -> "Files":
        """Keep only the first rows."""
        if rows is not None and rows > self.shape[0]:
            raise self.parts[-1].file.error(f"the files end here, after {self.shape[0]:,} of {rows:,} rows")
        self.shape = (self.shape[0] if rows is None else rows, *self.shape[1:])
        return self

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Raw | Parquet, int, int]]:
        for part in self.parts:
            if max(start, 0) < min(stop, part.shape[0]):
                yield part, max(start, 0), min(stop, part.shape[0])
            start, stop = start - part.shape[0], stop - part.shape[0]

    def pieces(self, target: Target, start: int, stop: int, step: int) -> Iterator[Array]:
        for part, first, last in self._overlaps(start, stop):
            yield from part.pieces(first, last, step)

    def segments(self, start: int, stop: int) -> Sequence[Segment]:
        found = [part.segment(first, last) for part, first, last in self._overlaps(start, stop)]
        return [segment for segment in found if segment] if all(found) else ()
