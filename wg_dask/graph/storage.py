"""Save a graph to a folder, and open it again. docs/saved-graphs.md describes the format."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from dask.utils import format_bytes

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.arcs import ENDS, arc_tables
from wg_dask.graph.arrange import MERGED, compress_arcs, pack_arcs
from wg_dask.graph.expressions import ID
from wg_dask.graph.partition import DST, OFFSETS, ROWS, attributes
from wg_dask.graph.state import GraphState
from wg_dask.ops import types
from wg_dask.ops.counts import whole_number
from wg_dask.ops.dictionary import MOST_VALUES, index_values
from wg_dask.ops.operator import kept, spread
from wg_dask.ops.saved_folder import read_manifest, saving, understanding
from wg_dask.ops.spec import Field
from wg_dask.ops.table_files import StoredTable, read_table, write_table
from wg_dask.runtime.files import Location
from wg_dask.runtime.node import Node, same
from wg_dask.runtime.schedule import fetch

KIND, VERSION = "graph", 1


def save(g: GraphState, folder: Location, num_edges: int) -> None:
    with saving(folder, KIND, VERSION) as (manifest, data):
        columns = {name: name for name in (DST, *g.edge_fields)}
        parts = [
            write_table(part, file=data / f"part-{i:05}.bin", names=columns, extras=[ROWS, OFFSETS])
            for i, part in enumerate(_without_mask(g))
        ]
        properties = [
            write_table(g.tables[p.table], file=data / f"vertex-{i:03}.bin", names={name: p.column}, extras=[])
            for i, (name, p) in enumerate(g.properties.items())
        ]
        entries = fetch([*properties, *parts], same, "writing")
        manifest |= {"directed": g.directed, "num_vertices": g.num_vertices, "num_edges": num_edges}
        manifest[MERGED] = g.parts[0].notes.get(MERGED, False)
        manifest |= {"vertices": entries[: len(properties)], "partitions": entries[len(properties) :]}


def _without_mask(g: GraphState) -> Sequence[Node]:
    """Partitions of just the arcs that pass the mask."""
    if g.mask is None:
        return g.parts
    live = arc_tables(g, tiles(g), ENDS, list(g.edge_fields), g.guards)
    packed = [pack_arcs(arcs, vertices=g.num_vertices, mirror=False, sort=False) for arcs in live]
    options: dict[str, Any] = {"duplicates": "keep", "ordered": True, "tuned_for": "cpu"}
    return [compress_arcs(arcs, vertices=g.num_vertices, **options) for arcs in packed]


def describe(folder: Location) -> tuple[dict[str, Any], list[StoredTable], list[StoredTable]]:
    """The manifest, the vertex tables and the partitions, once every file is seen to have its size."""
    manifest, data = read_manifest(folder, KIND, VERSION)
    with understanding(folder):
        vertices, parts = ([StoredTable.parse(e, data) for e in manifest[name]] for name in ("vertices", "partitions"))
        _check_shape(manifest, vertices, parts)
    sizes = data.sizes()
    for table in (*vertices, *parts):
        table.check_size(sizes.get(table.file.path.rpartition("/")[2]))
    return manifest, vertices, parts


def _check_shape(manifest: dict[str, Any], vertices: Sequence[StoredTable], parts: Sequence[StoredTable]) -> None:
    count, kinds = manifest["num_vertices"], [{n: f.type for n, f in attributes(p.spec).items()} for p in parts]
    edges = whole_number(manifest["num_edges"], "num_edges")
    if not isinstance(manifest["directed"], bool) or edges > sum(part.rows for part in parts):
        raise ValueError("directed or num_edges is wrong")
    if count > MOST_VALUES or list(vertices[0].columns) != [ID] or any(table.rows != count for table in vertices):
        raise ValueError(f"the vertex files do not describe {count} vertices")
    for part, attrs in zip(parts, kinds, strict=True):
        rows, offsets = part.index[ROWS], part.index[OFFSETS]
        indexed = (rows.dtype.name, offsets.dtype.name, offsets.count) == ("int32", "int64", rows.count + 1)
        if not indexed or part.columns[DST].type != pa.int32() or attrs != kinds[0]:
            raise ValueError(f"{part.file} is not described as a partition of this graph")
    if not parts:
        raise ValueError("it lists no partition")


def open_graph(folder: Location) -> tuple[GraphState, int]:
    """The saved graph, of which nothing but the manifest has been read, and its number of edges."""
    manifest, vertices, stored = describe(folder)
    ids = kept(index_values(read_table(stored=vertices[0])))
    g = GraphState.of(ids, spread([kept(read_table(stored=part)) for part in stored]), manifest["directed"])
    g.parts[0].notes[MERGED] = manifest.get(MERGED) is True
    for table in vertices[1:]:
        g = g.with_table(kept(read_table(stored=table)))
    return g, manifest["num_edges"]


def summary(folder: Location) -> dict[str, str]:
    """What the manifest says, for people."""
    manifest, vertices, parts = describe(folder)

    def listed(fields: Mapping[str, Field]) -> str:
        return ", ".join(f"{name} ({types.describe(field.type)})" for name, field in fields.items()) or "none"

    return {
        "kind": "directed" if manifest["directed"] else "undirected",
        "vertices": f"{manifest['num_vertices']:,}",
        "edges": f"{manifest['num_edges']:,}",
        "vertex properties": listed({name: f for table in vertices for name, f in table.spec.fields.items()}),
        "edge attributes": listed(attributes(parts[0].spec)),
        "partitions": str(len(parts)),
        "size": format_bytes(sum(table.nbytes for table in (*vertices, *parts))),
        "format version": str(manifest["version"]),
    }
