"""Results on the terminal, and ids and labels that come from the command line."""

from collections.abc import Callable, Sequence
from typing import Any

import click

import wg_dask as wg
from wg_dask.runtime.errors import ArgumentError, FileFormatError, MissingFileError, NotFoundError

Summary = Callable[[Any, int], Any]
"""Given a result and a count: a Dask frame of up to that many rows to print."""


def highest(result: Any, count: int) -> Any:
    return result.nlargest(count, result.columns[-1])


def nearest(result: Any, count: int) -> Any:
    return result.dropna(subset=["distance"]).nsmallest(count, "distance")


def largest_groups(result: Any, count: int) -> Any:
    return result.groupby(result.columns[-1]).size().nlargest(count).to_frame("vertices").reset_index()


def show(rows: Any) -> None:
    rows = rows.compute()
    click.echo(rows.to_string(index=False, float_format="{:.6g}".format) if len(rows) else " ".join(rows.columns))


def _has_text_ids(g: "wg.Graph") -> bool:
    return g.vertices.dtypes["vertex"].kind not in "iu"


def typed_ids(g: "wg.Graph", words: Sequence[str]) -> list[Any]:
    """The words as ids of the graph's kind."""
    try:
        return list(words) if _has_text_ids(g) else [*map(int, words)]
    except ValueError:
        raise NotFoundError(f"the graph's ids are integers, so --start cannot be {', '.join(words)}") from None


def read_labels(g: "wg.Graph", file: Any) -> Any:
    """A table with the column ``vertex``. In text, ``007`` and ``7`` are different labels."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    if not file.path.lower().endswith((".parquet", ".csv")):
        raise ArgumentError(f"the communities must be a .parquet or .csv file, not {file}")
    if not file.exists():
        raise MissingFileError(f"{file}: no such file")
    try:
        with file.fs.open(file.path, "rb") as stream:
            if file.path.lower().endswith(".parquet"):
                return pyarrow.parquet.read_table(stream)
            names = pyarrow.csv.read_csv(pa.BufferReader(stream.readline())).column_names
            stream.seek(0)
            as_text = {name: pa.string() for name in names if name != "vertex" or _has_text_ids(g)}
            return pyarrow.csv.read_csv(stream, convert_options=pyarrow.csv.ConvertOptions(column_types=as_text))
    except pa.ArrowException as error:
        raise FileFormatError(f"{file}: {error}") from None
