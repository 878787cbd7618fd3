"""The keys of a reduction, encoded as dense codes that are made once and kept with their column."""

from collections.abc import Sequence
from dataclasses import dataclass

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.expressions import Expr, Property
from wg_dask.graph.state import GraphState
from wg_dask.ops.dictionary import VALUE, dictionary, encode_keys
from wg_dask.ops.operator import kept
from wg_dask.ops.spec import Field
from wg_dask.runtime.errors import ArgumentError
from wg_dask.runtime.node import Node


@dataclass(frozen=True)
class Key:
    name: str
    side: str
    field: Field
    known: Node
    """The distinct values, rising."""
    codes: Sequence[Node]
    """Each row's rank among them: one table for a vertex property, one per partition for an attribute."""
    bound: int
    """The most codes there can be."""

    @property
    def code(self) -> Expr:
        return Expr(self.side, Property(self.codes[0].key, VALUE, self.name))


def check_keys(g: GraphState, keys: Sequence[object]) -> list[Expr]:
    if not 1 <= len(keys) <= 2:
        raise ArgumentError(f"groupby takes one key or two, not {len(keys)}")
    resolved = []
    for key in keys:
        if not isinstance(key, Expr) or key.op not in ("src", "dst", "edge"):
            raise ArgumentError(f"a key must be wg.src(name), wg.dst(name) or wg.edge(name), not {key!r}")
        resolved.append(g.resolve(key))
    return resolved


def encode(g: GraphState, key: Expr, name: str) -> Key:
    """The key that a resolved property is, under the name it has in the result."""
    prop: Property = key.args[0]
    tables = tiles(g) if key.op == "edge" else [g.tables[prop.table]]
    field, shared = g.field_of(prop), tables[0].derived
    if ("key", prop.column) not in shared:
        known = kept(dictionary(tables, [prop.column]))
        shared["key", prop.column] = known, [kept(encode_keys(table, known, name=prop.column)) for table in tables]
    known, codes = shared["key", prop.column]
    return Key(name, key.op, field, known, codes, field.distinct(g.specs[prop.table].rows.hi))
