"""Plan the reading of edge files from their heads and metadata alone."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa
from dask.system import CPU_COUNT

from wg_dask.io.columns import Column, EdgeRequest, Key, Request, VertexRequest
from wg_dask.io.formats import Format
from wg_dask.io.parquet import is_parquet, scan_parquet
from wg_dask.io.text import scan_text
from wg_dask.ops.input_files import PARQUET_SUFFIXES, File, Paths, find_files
from wg_dask.runtime.errors import ArgumentError

PIECE_ROWS = 1 << 23
FILE_BYTES_PER_ROW = 8


class Piece(Protocol):
    """A small, picklable task that reads the same part of a file each time it is called.

    It yields one table, or several if the file could not be cut small enough beforehand. A table of text
    types each column on its own. A column named in ``as_text`` comes back as the strings in the file.
    An attribute with no value in the table has Arrow's null type.
    """

    def __call__(self, as_text: frozenset[str] = frozenset()) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class EdgeFiles:
    """The pieces of an edge list, and what their columns mean."""

    pieces: tuple[Piece, ...]
    source: str
    target: str
    weight: str | None
    attrs: tuple[str, ...]
    directed: bool
    duplicates: str | None = None
    vertices: range | tuple[Piece, ...] | None = None
    declared_rows: tuple[File, int] | None = None

    def check_rows(self, total: int) -> None:
        """Raise unless the pieces' total is what the file declares. No piece among several can know."""
        if self.declared_rows and self.declared_rows[1] != total:
            file, declared = self.declared_rows
            raise file.error(f"the size line declares {declared:,} entries, but the file holds {total:,}")


@dataclass(frozen=True)
class _Scan:
    file: File
    columns: tuple[Column, ...]
    pieces: tuple[Piece, ...]
    format: Format

    def names(self, role: str) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.role == role)


def scan_edges(
    path: Paths,
    source: Key | None = None,
    target: Key | None = None,
    weight: Key | None = None,
    attrs: Key | Iterable[Key] = (),
    directed: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    piece_rows: int = PIECE_ROWS,
) -> EdgeFiles:
    """Find the edge files at ``path`` and cut them into pieces of about ``piece_rows`` rows."""
    keys = tuple(attrs) if isinstance(attrs, Iterable) and not isinstance(attrs, str) else (attrs,)
    scans = _scan_all(find_files(path, storage_options), EdgeRequest(source, target, weight, keys), piece_rows)
    first, format = scans[0], scans[0].format
    for scan in scans:
        if len(scans) > 1 and (scan.format.vertices is not None or scan.format.bipartite):
            raise scan.file.error("this file numbers its own vertices, so read it alone", kind=ArgumentError)
    source_name, target_name = first.names("id")
    return EdgeFiles(
        pieces=_pieces(scans),
        source=source_name,
        target=target_name,
        weight=next(iter(first.names("weight")), None),
        attrs=first.names("attr"),
        directed=_declared_direction(scans) if directed is None else directed,
        duplicates=format.duplicates,
        vertices=(
            _scan(format.vertices, VertexRequest(), piece_rows).pieces
            if isinstance(format.vertices, File)
            else format.vertices
        ),
        declared_rows=None if format.entries is None else (first.file, format.entries),
    )


def scan_vertices(
    path: Paths, storage_options: Mapping[str, Any] | None = None, *, piece_rows: int = PIECE_ROWS
) -> tuple[Piece, ...]:
    """Pieces whose tables hold a column ``vertex``, then the files' other named columns."""
    return _pieces(_scan_all(find_files(path, storage_options), VertexRequest(), piece_rows))


def _scan_all(files: list[File], request: Request, piece_rows: int) -> list[_Scan]:
    if piece_rows < 1:
        raise ArgumentError(f"piece_rows must be at least 1, not {piece_rows!r}")
    # Spark writes an empty partition of text as an empty file. An empty Parquet file is a failed write.
    files = [file for file in files if file.size != 0 or file.suffix in PARQUET_SUFFIXES] or files
    # Each piece holds up the other threads for a few milliseconds, so they shrink only to keep every core busy.
    if sum(file.size or 0 for file in files) < PIECE_ROWS * FILE_BYTES_PER_ROW * CPU_COUNT:
        piece_rows = min(piece_rows, PIECE_ROWS // 2)
    with ThreadPoolExecutor() as pool:  # hides the latency of remote stores
        scans = list(pool.map(lambda file: _scan(file, request, piece_rows), files))
    names = [", ".join(column.name for column in scan.columns) for scan in scans]
    for scan, listed in zip(scans, names, strict=True):
        if listed != names[0]:
            raise scan.file.error(f"its columns ({listed}) are not those of {files[0]} ({names[0]})")
    return scans


def _scan(file: File, request: Request, piece_rows: int) -> _Scan:
    if is_parquet(file):
        return _Scan(file, *scan_parquet(file, request, piece_rows), Format())
    return _Scan(file, *scan_text(file, request, piece_rows))


def _pieces(scans: list[_Scan]) -> tuple[Piece, ...]:
    return tuple(piece for scan in scans for piece in scan.pieces)


def _declared_direction(scans: list[_Scan]) -> bool:
    said = {scan.format.directed: scan.file for scan in scans}
    if True in said and False in said:
        raise said[False].error(f"it is undirected but {said[True]} is directed, so pass directed=")
    return False not in said
