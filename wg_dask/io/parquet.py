"""Read Parquet files in groups of row groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from wg_dask.io.columns import Column, Request, Schema
from wg_dask.ops.input_files import PARQUET_SUFFIXES, File

# The format's mark, then the first byte of a Thrift record: text can begin with "PAR1" too.
_MAGIC = b"PAR1\x15"


@dataclass(frozen=True)
class ParquetPiece:
    file: File
    row_groups: tuple[int, ...]
    columns: tuple[tuple[str, str], ...]  # the name in the file, and the name in the result
    most_rows: int

    def __call__(self, as_text: frozenset[str] = frozenset()) -> Iterator[pa.Table]:
        with self.file.open() as stream:
            names, file = [stored for stored, _ in self.columns], pq.ParquetFile(stream, buffer_size=1 << 20)
            empty = not any(file.metadata.row_group(group).num_rows for group in self.row_groups)
            batches = file.iter_batches(self.most_rows, self.row_groups, names)
            for batch in [file.schema_arrow.empty_table()] if empty else batches:
                yield pa.table({name: batch[stored] for stored, name in self.columns})


def is_parquet(file: File) -> bool:
    if file.suffix in PARQUET_SUFFIXES:
        return True
    if file.suffix or file.compression:
        return False
    with file.open() as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def scan_parquet(file: File, request: Request, piece_rows: int) -> tuple[tuple[Column, ...], tuple[ParquetPiece, ...]]:
    with file.open() as stream:
        footer = pq.ParquetFile(stream)
        names, metadata = footer.schema_arrow.names, footer.metadata
    schema = Schema(file, tuple(names))
    columns = request.choose(schema)
    renames = tuple((names[column.position], column.name) for column in columns)
    for stored, _ in renames:
        if names.count(stored) > 1:
            raise schema.error(f"several columns are named {stored!r}")
    sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    runs = _pack(sizes, piece_rows)
    return columns, tuple(ParquetPiece(file, tuple(groups), renames, piece_rows) for groups in runs)


def _pack(sizes: list[int], piece_rows: int) -> list[list[int]]:
    """Runs of row groups that stay within ``piece_rows`` where they can. There is always one run."""
    runs: list[list[int]] = [[]]
    rows = 0
    for index, size in enumerate(sizes):
        if rows and rows + size > piece_rows:
            runs.append([])
            rows = 0
        runs[-1].append(index)
        rows += size
    return runs
