"""What a notebook shows of a graph. It reads only what this process knows already."""

from collections import Counter
from collections.abc import Mapping

from dask.task_spec import TaskRef
from dask.utils import format_bytes

from wg_dask.graph.expressions import ID
from wg_dask.graph.state import GraphState
from wg_dask.ops.spec import Field
from wg_dask.ops.types import describe
from wg_dask.runtime.html import GONE, NOT_LOADED, WORKERS, Listing, card
from wg_dask.runtime.node import Node


def graph_card(g: GraphState, num_edges: int | None) -> str:
    """``num_edges`` is None unless they have been counted."""
    if g.directed and g.mask is None:
        num_edges = g.num_arcs
    properties = {name: g.field_of(prop) for name, prop in g.properties.items()}
    facts = {
        "vertices": g.num_vertices,
        "edges": num_edges,
        "stored arcs": None if num_edges == g.num_arcs else g.num_arcs,
        "ids": describe(properties.pop(ID).type),
        "filter": None if g.mask is None else repr(g.mask),
    }
    tiers: Counter[str] = Counter()
    for node in (*g.parts, *g.tables.values()):
        tiers.update(_tiers(node))
    parts = ((i, part.spec.rows.hi, format_bytes(part.spec.max_nbytes), _place(part)) for i, part in enumerate(g.parts))
    listings = [
        _columns("Vertex properties", properties),
        _columns("Edge attributes", g.edge_fields),
        Listing("Partitions", len(g.parts), ["", "arcs", "size", "where"], parts),
    ]
    return card("Graph", "directed" if g.directed else "undirected", facts, tiers, listings)


def _columns(title: str, fields: Mapping[str, Field]) -> Listing:
    rows = ((name, describe(field.type) + ", with nulls" * field.nullable) for name, field in fields.items())
    return Listing(title, len(fields), ["name", "type"], rows)


def _tiers(node: Node) -> Mapping[str, int]:
    if node.pending:
        return {NOT_LOADED: node.spec.max_nbytes}
    if isinstance(node.value, TaskRef):
        is_held = node.value.client.status == "running"  # type: ignore[attr-defined]
        return {WORKERS if is_held else GONE: node.spec.max_nbytes}
    tiers: Counter[str] = Counter()
    for block in node.value.blocks():
        tiers[block.tier] += block.nbytes
    return tiers


def _place(part: Node) -> str:
    tiers = list(_tiers(part))
    return part.home if tiers == [WORKERS] and part.home else " and ".join(tiers)
