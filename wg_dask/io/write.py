"""Write a Dask frame, or Arrow tables, to one Parquet or CSV file, whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from wg_dask.ops.input_files import find_files
from wg_dask.runtime.errors import ArgumentError, MissingFileError, WgError
from wg_dask.runtime.files import Location
from wg_dask.runtime.progress import progress

WRITERS = {"parquet": pyarrow.parquet.ParquetWriter, "csv": pyarrow.csv.CSVWriter}


def check_output(file: Location, inputs: Sequence[str | None], storage_options: Any) -> None:
    """Raise now for what would stop the write at the end of a long job."""
    if _ending(file) not in WRITERS:
        raise ArgumentError(f"the output must end in .parquet or .csv, not {file}")
    if file.is_local and file.fs.isdir(file.path):
        raise ArgumentError(f"the output {file} is a folder")
    if file.is_local and not file.fs.isdir(parent := file.path.rpartition("/")[0] or "/"):
        raise MissingFileError(f"the folder {parent} does not exist, so {file} cannot be written")
    if file.exists() and any(_is_among(file, pattern, storage_options) for pattern in filter(None, inputs)):
        raise ArgumentError(f"the output {file} is one of the input files")


def _is_among(file: Location, pattern: str, storage_options: Any) -> bool:
    try:
        found = find_files(pattern, storage_options if "://" in pattern else None)
    except WgError:
        return False
    return any(_identity(file.fs, file.path) == _identity(source.fs, source.path) for source in found)


def _identity(fs: Any, path: str) -> str:
    return os.path.realpath(path) if Location(fs, path).is_local else fs.unstrip_protocol(path)


def _ending(file: Location) -> str:
    return file.path.rpartition(".")[2].lower()


def write_frame(frame: Any, file: Location) -> None:
    """A partition at a time, so that the result need not fit in this process."""
    parts = (pa.Table.from_pandas(partition.compute(), preserve_index=False) for partition in frame.to_delayed())
    write_tables(parts, frame.npartitions, file)


def write_tables(tables: Iterable[pa.Table], count: int, file: Location) -> None:
    """There are ``count`` tables, at least one."""
    with progress("writing", count, "part") as step, contextlib.ExitStack() as stack:
        writer = None
        for table in tables:
            table = table.replace_schema_metadata()
            if writer is None:
                writer = stack.enter_context(WRITERS[_ending(file)](stack.enter_context(file.writing()), table.schema))
            writer.write_table(table)
            del table
            step()
