"""``read_edges``: from edge files to a graph."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from dask.utils import format_bytes

from wg_dask.graph.build import Recipe, build, load_vertices
from wg_dask.graph.expressions import ID
from wg_dask.graph.graph import Graph
from wg_dask.graph.ids import bring, types_in
from wg_dask.graph.partition import DST, SRC
from wg_dask.graph.sources import chunk_rows, load_readers
from wg_dask.io.scan import PIECE_ROWS, Piece, scan_edges, scan_vertices
from wg_dask.io.spellings import misspelling
from wg_dask.io.text import TextPiece
from wg_dask.ops.input_files import Paths
from wg_dask.ops.types import common_type, is_text
from wg_dask.runtime.config import settings
from wg_dask.runtime.errors import BudgetError, DTypeError, FileFormatError
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch

USUAL_COLUMNS = 4
VERTEX_BYTES = 24
"""The least that a build needs at once for each vertex."""


def read_edges(
    path: Paths,
    source: str | int | None = None,
    target: str | int | None = None,
    weight: str | int | None = None,
    attrs: Iterable[str | int] = (),
    directed: bool | None = None,
    vertices: Any = None,
    duplicates: str | None = None,
    npartitions: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Graph:
    """Build a graph from Parquet, CSV, SNAP, KONECT, Matrix Market or Graphalytics files.

    Parameters
    ----------
    path
        A file, a folder, a glob or an fsspec URL, or a list of those. Text may be compressed.
    source, target, weight, attrs
        Columns, by name or by position from 0. By default those with the usual names.
    directed
        By default what the file's header says, else true.
    vertices
        As in `Graph.from_edges`, or the path of a file of ids and properties.
    duplicates, npartitions
        As in `Graph.from_edges`.
    storage_options
        Passed to fsspec.

    Examples
    --------
    >>> import pathlib, tempfile, wg_dask as wg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "edges.csv")
    ...     _ = path.write_text("from,to,weight\\nann,bob,0.5\\n")
    ...     wg.read_edges(path)
    <Graph: directed, 2 vertices, 1 arc, 1 partition; edge attributes weight>
    """
    rows = min(PIECE_ROWS, chunk_rows(USUAL_COLUMNS))
    files = scan_edges(path, source, target, weight, attrs, directed, storage_options, piece_rows=rows)
    columns = files.source, files.target, files.weight, files.attrs
    recipe = Recipe.check(*columns, files.directed, duplicates or files.duplicates, npartitions)
    if isinstance(vertices, str | os.PathLike):
        vertex_pieces, vertices = scan_vertices(vertices, storage_options, piece_rows=rows), None
    elif vertices is None and isinstance(files.vertices, tuple):
        vertex_pieces = files.vertices
    else:
        vertex_pieces, vertices = (), files.vertices if vertices is None else vertices

    if isinstance(vertices, range) and vertices is files.vertices:
        _check_room(path, len(vertices))
    listed = None if vertices is None else load_vertices(vertices)
    edges, in_file = _Loaded.read(files.pieces, recipe.names), _Loaded.read(vertex_pieces, None)
    id_types = [*edges.types(SRC), *edges.types(DST), *in_file.types(ID)]
    text_ids = any(map(is_text, id_types + (types_in(listed, ID) if listed else [])))
    chunks = edges.settle([SRC, DST] if text_ids else [])
    listed = listed or in_file.settle([ID] if text_ids else []) or None
    files.check_rows(sum(chunk.spec.rows.hi for chunk in chunks))
    g = build(chunks, listed, recipe)
    if text_ids and isinstance(files.pieces[0], TextPiece) and (problem := fetch([g.ids], misspelling)[0]):
        raise FileFormatError(f"{path}: {problem}")
    return Graph(g)


def _check_room(path: Paths, vertices: int) -> None:
    """A size line can claim more vertices than fit, and listing them all would take minutes."""
    where, need = settings(), vertices * VERTEX_BYTES
    if need > max(where.host_memory, where.device_memory):
        raise BudgetError(
            f"{path} declares {vertices:,} vertices, which need at least {format_bytes(need)}, but the host budget "
            f"is {format_bytes(where.host_memory)}: raise wg-dask.host-memory (--host-memory)"
        )


def read_ids(path: Paths, as_text: bool, storage_options: Mapping[str, Any] | None) -> Any:
    """The ids in a file that lists vertices, as a NumPy array."""
    chunks = _Loaded.read(scan_vertices(path, storage_options), {ID: ID}).settle([ID] if as_text else [])
    return bring(chunks) if chunks else []


@dataclass
class _Loaded:
    """Pieces of files and their chunks, each of which typed its columns by what it saw."""

    pieces: Sequence[Piece]
    names: Mapping[str, Any] | None
    chunks: list[list[Node]]

    @classmethod
    def read(cls, pieces: Sequence[Piece], names: Mapping[str, Any] | None) -> "_Loaded":
        return cls(pieces, names, load_readers(pieces, names) if pieces else [])

    def types(self, name: str) -> list[pa.DataType]:
        return types_in([chunk for group in self.chunks for chunk in group], name)

    def settle(self, text_ids: Sequence[str]) -> list[Node]:
        """Hand over the chunks, having read again, as written, columns that turned out to hold words."""
        columns = self.chunks[0][0].spec.fields if self.chunks else ()
        words = [*text_ids, *(name for name in columns if name not in (SRC, DST, ID) and self._is_mixed(name))]
        stale = [
            i
            for i, group in enumerate(self.chunks)
            if any(not is_text(chunk.spec.fields[name].type) for chunk in group for name in words)
        ]
        if stale:
            as_text = frozenset(self.names[name] if self.names else name for name in words)
            again = load_readers([functools.partial(self.pieces[i], as_text) for i in stale], self.names)
            for i, group in zip(stale, again, strict=True):
                self.chunks[i] = group
        chunks, self.chunks = [chunk for group in self.chunks for chunk in group], []
        return chunks

    def _is_mixed(self, name: str) -> bool:
        try:
            common_type(self.types(name), name)
        except DTypeError:
            return True
        return False
