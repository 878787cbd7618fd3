"""Decide which columns of a file to read, and in which role."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from typing import Literal

from wg_dask.ops.input_files import File
from wg_dask.runtime.errors import ArgumentError, NotFoundError, WgError

Key = str | int
Role = Literal["id", "weight", "attr"]

_PAIRS = (("source", "target"), ("src", "dst"), ("from", "to"), ("fromnodeid", "tonodeid"))
_SOURCES = tuple(source for source, _ in _PAIRS)
_TARGETS = (*(target for _, target in _PAIRS), "destination", "dest")
_VERTICES = ("vertex", "vertex_id", "id", "node", "node_id", "name")


@dataclass(frozen=True)
class Column:
    name: str
    position: int
    role: Role


@dataclass(frozen=True)
class Schema:
    """A file's column names. An empty name marks a column that the file left unnamed."""

    file: File
    names: tuple[str, ...]
    has_header: bool = True
    weight: int | None = None  # where the format declares the weights to be

    def name(self, position: int) -> str:
        return self.names[position] or f"column_{position}"

    def matching(self, *names: str) -> list[int]:
        return [position for position, name in enumerate(self.names) if name.strip().casefold() in names]

    def find(self, argument: str, key: Key) -> int:
        positions = range(len(self.names))
        if isinstance(key, str):
            found = [at for at in positions if self.name(at) == key] or self.matching(key.casefold())
        else:
            found = [at for at in positions if at == key]
        if not found:
            raise self.error(f"{argument}={key!r} is not a column", NotFoundError)
        if len(found) > 1:
            raise self.error(f"{argument}={key!r} names {len(found)} columns")
        return found[0]

    def error(self, problem: str, kind: type[WgError] = ArgumentError) -> WgError:
        listed = ", ".join(self.name(position) for position in range(len(self.names)))
        return self.file.error(f"{problem}; the columns are: {listed:.1000}", kind=kind)

    @property
    def named(self) -> list[int]:
        """Positions that have a name. A pandas index and a trailing separator have none."""
        return [at for at, name in enumerate(self.names) if name and not name.startswith("__index_level_")]


@dataclass(frozen=True)
class EdgeRequest:
    """The columns that a caller asked for, by name or by position."""

    source: Key | None
    target: Key | None
    weight: Key | None
    attrs: tuple[Key, ...]

    min_width = 2
    header_hint = "pass source= and target= as names if it is a header, or as 0 and 1 if it is an edge"

    def __post_init__(self) -> None:
        for argument, key in self._given:
            if isinstance(key, bool) or not isinstance(key, str | Integral):
                raise ArgumentError(f"{argument} takes a column's name or position, not {key!r}")

    @property
    def _given(self) -> list[tuple[str, Key]]:
        single = {"source": self.source, "target": self.target, "weight": self.weight}
        given = [(argument, key) for argument, key in single.items() if key is not None]
        return given + [("attrs", key) for key in self.attrs]

    def names_columns(self, row: Sequence[str]) -> bool:
        """Whether a row has the words that mark a header."""
        asked = [key.casefold() for _, key in self._given if isinstance(key, str)]
        return len(_as_names(row) & {*_SOURCES, *_TARGETS, "weight", *asked}) > 1

    @property
    def expects_header(self) -> bool | None:
        """What the arguments imply about a first row that could be either a header or an edge."""
        if any(isinstance(key, str) for _, key in self._given):
            return True
        return None if self.source is None and self.target is None else False

    def choose(self, schema: Schema) -> tuple[Column, ...]:
        """The source, the target, the weight if there is one, then the attributes."""
        ends = self._ends(schema)
        weights = self._weights(schema, ends)
        attrs = dict.fromkeys(schema.find("attrs", key) for key in self.attrs)
        roles: dict[Role, Sequence[int]] = {
            "id": ends,
            "weight": weights,
            "attr": [at for at in attrs if at not in weights],
        }
        return _distinct(schema, [Column(schema.name(at), at, role) for role in roles for at in roles[role]])

    def _ends(self, schema: Schema) -> tuple[int, int]:
        sources = None if self.source is None else [schema.find("source", self.source)]
        targets = None if self.target is None else [schema.find("target", self.target)]
        usual = [(_SOURCES, _TARGETS)]
        for names in ([((source,), (target,)) for source, target in _PAIRS], usual):
            pairs = {
                pair
                for source, target in names
                for pair in product(sources or schema.matching(*source), targets or schema.matching(*target))
                if pair[0] != pair[1] or (sources and targets)
            }
            if len(pairs) == 1:
                return pairs.pop()
        if not pairs and (pair := _first_two(schema, sources, targets)):
            return pair
        raise schema.error("cannot tell which columns hold the ends of an edge, so pass source= and target=")

    def _weights(self, schema: Schema, ends: tuple[int, int]) -> list[int]:
        if self.weight is not None:
            return [schema.find("weight", self.weight)]
        found = schema.matching("weight") if schema.weight is None else [schema.weight]
        if len(found) > 1:
            raise schema.error("several columns are named weight, so pass weight= as a position")
        return [at for at in found if at not in ends]


def _first_two(schema: Schema, sources: list[int] | None, targets: list[int] | None) -> tuple[int, int] | None:
    """The ends of a file with no header or only two columns, unless a name says otherwise."""
    two = schema.named if schema.has_header else list(range(len(schema.names)))[:2]
    if len(two) != 2 or not {*(sources or ()), *(targets or ())} <= set(two):
        return None
    first, second = two
    if sources or targets:
        return (second, first) if sources == [second] or targets == [first] else (first, second)
    misnamed = first in schema.matching("weight", *_TARGETS) or second in schema.matching("weight", *_SOURCES)
    return None if misnamed else (first, second)


@dataclass(frozen=True)
class VertexRequest:
    """A column of ids, and every other named column as a property."""

    min_width = 1
    header_hint = "name the column of ids 'vertex' in a header"
    expects_header = None

    def names_columns(self, row: Sequence[str]) -> bool:
        return not _as_names(row).isdisjoint(_VERTICES)

    def choose(self, schema: Schema) -> tuple[Column, ...]:
        found = [at for name in _VERTICES for at in schema.matching(name)]
        if not found and len(schema.named) > 1:
            raise schema.error("cannot tell which column holds the ids, so name it 'vertex'")
        ids = (found or schema.named or [0])[0]
        properties = [Column(schema.name(at), at, "attr") for at in schema.named if at != ids]
        return _distinct(schema, [Column("vertex", ids, "id"), *properties])


Request = EdgeRequest | VertexRequest


def _as_names(row: Sequence[str]) -> set[str]:
    return {cell.removeprefix("#").strip().casefold() for cell in row}


def _distinct(schema: Schema, columns: list[Column]) -> tuple[Column, ...]:
    names = [column.name for column in columns]
    for name in names:
        if names.count(name) > 1:
            raise schema.error(f"the name {name!r} stands for two of the columns to read")
    return tuple(columns)
