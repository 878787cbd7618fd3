"""Plan the reading of edge files from their heads and metadata alone."""

from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa


class Piece(Protocol):
    """A small, picklable task that reads the same part of a file each time it is called."""

    def __call__(self, as_text: frozenset[str] = frozenset()) -> pa.Table: ...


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
