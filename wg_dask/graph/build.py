"""Build a graph from chunks of edges: check them, renumber their ids, and arrange them in partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from wg_dask.graph.arrange import DisagreementError, arrange, choose_duplicates, partition_count
from wg_dask.graph.expressions import ID
from wg_dask.graph.ids import check_ids, conformed, find_positions, ids_at, types_in
from wg_dask.graph.join import join_chunks
from wg_dask.graph.partition import DST, SRC
from wg_dask.graph.sources import coalesced, column_names, is_frame, load_frame, load_values
from wg_dask.graph.state import WEIGHT, GraphState
from wg_dask.ops.dictionary import MOST_VALUES, dictionary
from wg_dask.ops.operator import persist
from wg_dask.ops.row_index import INDEX, LIVE
from wg_dask.ops.shuffle import KEY
from wg_dask.ops.types import common_type, describe, is_number
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError, LimitError
from wg_dask.runtime.node import Node
from wg_dask.runtime.progress import progress
from wg_dask.runtime.schedule import send_home

MOST_PARTITIONS = 100_000


@dataclass(frozen=True)
class Recipe:
    """The checked arguments of a build."""

    names: Mapping[str, Any]
    """The user's name for ``SRC``, ``DST`` and each attribute."""
    directed: bool
    duplicates: str
    npartitions: int | None

    @classmethod
    def check(
        cls,
        source: Any,
        target: Any,
        weight: Any,
        attrs: Any,
        directed: bool,
        duplicates: str | None,
        npartitions: int | None,
    ) -> "Recipe":
        names = {SRC: source, DST: target} | ({} if weight is None else {WEIGHT: weight})
        for name in [attrs] if isinstance(attrs, str) else () if attrs is None else attrs:
            if str(name) in (SRC, DST, KEY, LIVE, INDEX) or names.get(str(name), name) != name:
                raise ArgumentError(f"attrs cannot include {name!r}, a name that the graph's edges use: rename it")
            names[str(name)] = name
        if directed not in (True, False):
            raise ArgumentError(f"directed must be True or False, not {directed!r}")
        if npartitions is not None and not (hasattr(npartitions, "__index__") and 1 <= npartitions <= MOST_PARTITIONS):
            raise ArgumentError(
                f"npartitions must be a whole number from 1 to {MOST_PARTITIONS:,}, not {npartitions!r}"
            )
        return cls(names, bool(directed), choose_duplicates(duplicates, directed, list(names)[2:]), npartitions)


def load_vertices(vertices: Any) -> list[Node]:
    """The chunks of a ``vertices=`` argument: ids, or a frame with a column ``vertex`` and properties."""
    if isinstance(vertices, range) and len(vertices) > MOST_VALUES:
        raise LimitError(f"vertices lists {len(vertices):,} ids; the limit is {MOST_VALUES:,}")
    if not is_frame(vertices):
        return load_values(vertices, ID)
    return load_frame(vertices, {ID: ID} | {str(name): name for name in column_names(vertices)})


@progress("build")
def build(chunks: list[Node], vertices: list[Node] | None, recipe: Recipe, cudf: bool = False) -> GraphState:
    """The graph of some chunks of edges. It empties the list, so that each chunk goes once it is used."""
    chunks[:], vertices = _in_one_type(chunks, vertices, recipe.names)
    chunks[:] = coalesced(chunks)
    ids = dictionary(vertices or chunks, [ID] if vertices else [SRC, DST], lambda level: persist(level, "finding ids"))
    persist([ids], "finding ids")
    unknown = "an edge names the vertex {}, which is not among vertices=" if vertices else None
    arcs = [find_positions(chunk, ids, names=[SRC, DST], unknown=unknown) for chunk in chunks]
    chunks.clear()
    g = GraphState.of(ids, partitions(arcs, ids, recipe), recipe.directed, cudf)
    has_properties = vertices and len(vertices[0].spec.fields) > 1 and g.num_vertices
    return join_chunks(g, vertices, ID, None) if vertices and has_properties else g


def partitions(arcs: list[Node], ids: Node, recipe: Recipe) -> list[Node]:
    """Finished partitions of tables that list each edge once, by positions. It empties the list."""
    mirror = not recipe.directed
    count = partition_count(arcs, mirror, recipe.npartitions)
    parts = arrange(arcs, ids.spec.rows.hi, count, mirror, recipe.duplicates)
    try:
        persist(parts, "sorting edges")
    except DisagreementError as error:
        a, b = ids_at(ids, sorted(error.args) if mirror else error.args).tolist()
        raise DataError(
            f"the rows for the edge ({a!r}, {b!r}) have different attributes, so they cannot be merged: "
            "pass duplicates='keep', 'sum', 'min' or 'max'"
        ) from None
    send_home(parts)
    return parts


def _in_one_type(
    chunks: Sequence[Node], vertices: Sequence[Node] | None, names: Mapping[str, Any]
) -> tuple[list[Node], list[Node] | None]:
    ends = [*check_ids(chunks, SRC, names[SRC]), *check_ids(chunks, DST, names[DST])]
    listed = check_ids(vertices, ID, ID) if vertices else []
    has_edges = any(chunk.spec.rows.hi for chunk in chunks)
    kinds = (ends if has_edges or not listed else []) + listed
    id_type = common_type(kinds or [pa.int64()], f"the ids in {names[SRC]!r} and {names[DST]!r}")
    types = {name: common_type(types_in(chunks, name), f"column {names[name]!r}") for name in list(names)[2:]}
    if WEIGHT in types:
        if any(chunk.spec.fields[WEIGHT].nullable for chunk in chunks):
            raise DataError(f"column {names[WEIGHT]!r} has a weight that is null or NaN")
        if not is_number(types[WEIGHT]):
            raise DTypeError(f"weights must be numbers, but column {names[WEIGHT]!r} holds {describe(types[WEIGHT])}")

    def as_type(kind: pa.DataType) -> tuple[list[Node], list[Node] | None]:
        edges = conformed(chunks, {SRC: kind, DST: kind, **types}, names)
        return edges, conformed(vertices, {ID: kind}, {}) if vertices else None

    try:
        return as_type(id_type)
    except DataError:
        # Unsigned ids beside signed ones, some of them negative.
        if id_type != pa.uint64():
            raise
        return as_type(pa.int64())
