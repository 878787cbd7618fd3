"""Write a Dask frame to one Parquet or CSV file, whole or not at all."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from wg_dask.runtime.errors import ArgumentError, MissingFileError
from wg_dask.runtime.files import Location
from wg_dask.runtime.progress import progress

WRITERS = {"parquet": pyarrow.parquet.ParquetWriter, "csv": pyarrow.csv.CSVWriter}


def check_output(file: Location) -> None:
    """Raise now for what would stop the write at the end of a long job."""
    if _ending(file) not in WRITERS:
        raise ArgumentError(f"the output must end in .parquet or .csv, not {file}")
    if file.is_local and file.fs.isdir(file.path):
        raise ArgumentError(f"the output {file} is a folder")
    if file.is_local and not file.fs.isdir(parent := file.path.rpartition("/")[0] or "/"):
        raise MissingFileError(f"the folder {parent} does not exist, so {file} cannot be written")


def _ending(file: Location) -> str:
    return file.path.rpartition(".")[2].lower()


def _tables(frame: Any) -> Iterator[pa.Table]:
    """A partition at a time, so that the result need not fit in this process."""
    with progress("writing", frame.npartitions, "partition") as step:
        for partition in frame.to_delayed():
            yield pa.Table.from_pandas(partition.compute(), preserve_index=False).replace_schema_metadata()
            step()


def write_frame(frame: Any, file: Location) -> None:
    tables = _tables(frame)
    first = next(tables)
    with file.writing() as stream, WRITERS[_ending(file)](stream, first.schema) as writer:
        writer.write_table(first)
        del first
        for table in tables:
            writer.write_table(table)
