"""What a graph consists of, and how names in expressions find their columns."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wg_dask.graph.expressions import ID, READS, Expr, Property, conjuncts, edge, leaves, position, rewrite
from wg_dask.graph.partition import DST, SRC, attributes
from wg_dask.graph.scope import Scope
from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.runtime.errors import NotFoundError
from wg_dask.runtime.node import Node

ARCS = "arcs"
"""The table key of an edge attribute: whichever partition is at hand."""
WEIGHT = "weight"


@dataclass(frozen=True, eq=False)
class GraphState:
    """The nodes behind a `Graph`. The primitives take and return these."""

    parts: tuple[Node, ...]
    directed: bool
    properties: Mapping[str, Property]
    """The vertex properties, the ids first."""
    tables: Mapping[Any, Node]
    """The tables, of one row per vertex, that properties, totals and the mask refer to."""
    totals: Mapping[str, Property] = field(default_factory=dict)
    mask: Expr | None = None
    cudf: bool = False
    is_renumbered: bool = False
    """Whether the tables are in the transpose's order. Then only ``assign`` and scans by destination apply."""

    @classmethod
    def of(cls, ids: Node, parts: Iterable[Node], directed: bool, cudf: bool = False) -> "GraphState":
        return cls(tuple(parts), directed, {ID: Property(ids.key, VALUE, ID)}, {ids.key: ids}, cudf=cudf)

    @property
    def ids(self) -> Node:
        """The dictionary of ids: a vertex's position is its row there."""
        return self.tables[self.properties[ID].table]

    @property
    def num_vertices(self) -> int:
        return self.ids.spec.rows.hi

    @property
    def num_arcs(self) -> int:
        """The arcs that are stored, whatever the mask."""
        return sum(part.spec.rows.hi for part in self.parts)

    @property
    def edge_fields(self) -> Mapping[str, Field]:
        return self._arcs.fields

    @property
    def _arcs(self) -> TableSpec:
        shared = self.parts[0].notes
        if ARCS not in shared:
            arcs = TableSpec.stack(part.spec for part in self.parts)
            shared[ARCS] = TableSpec(arcs.rows, attributes(arcs))
        return shared[ARCS]

    @functools.cached_property
    def specs(self) -> Mapping[Any, TableSpec]:
        return {ARCS: self._arcs, **{key: node.spec for key, node in self.tables.items()}}

    @property
    def guards(self) -> tuple[Expr, ...]:
        """What an arc must pass to count."""
        return () if self.mask is None else (self.mask,)

    @property
    def listed_once(self) -> tuple[Expr, ...]:
        """The further guard that keeps one arc of each edge."""
        return () if self.directed else (position(SRC) <= position(DST),)

    def resolve(self, expr: Expr, done: dict[int, Expr] | None = None) -> Expr:
        """The expression with each name tied to the column that has it now."""
        return rewrite(expr, self._resolve_leaf, done)

    def _resolve_leaf(self, leaf: Expr) -> Expr:
        if leaf.op not in READS or isinstance(leaf.args[0], Property):
            return leaf
        prop = self._find(leaf.op, leaf.args[0])
        return Expr(leaf.op, prop._replace(present=True) if (leaf.op, *prop[:2]) in self._present else prop)

    @functools.cached_property
    def _present(self) -> set[tuple[Any, ...]]:
        """What the mask requires to be ``notna``."""
        tested = [c.args[0].args[0] for c in conjuncts(self.guards) if c.op == "invert" and c.args[0].op == "isna"]
        return {(leaf.op, *leaf.args[0][:2]) for leaf in tested if leaf.op in READS}

    def _find(self, side: str, name: str) -> Property:
        if side == "edge":
            if name not in self.edge_fields:
                hint = "the graph is unweighted" if name == WEIGHT else "name it in attrs= to keep it"
                raise NotFoundError(f"no edge attribute {name!r} ({hint}); there are {list(self.edge_fields)}")
            return Property(ARCS, name, name)
        known = self.totals if side == "total" else self.properties
        if name not in known:
            raise NotFoundError(f"no vertex property {name!r} (add it with join); there are {list(known)}")
        return known[name]

    def types(self) -> Scope:
        """A scope that gives resolved expressions their types, and raises if they have none."""
        return Scope(self.specs)

    def field_of(self, prop: Property) -> Field:
        return self.specs[prop.table].fields[prop.column]

    def with_table(self, node: Node) -> "GraphState":
        """The graph with the table's columns as vertex properties, and its one-value extras as totals."""
        properties = {**self.properties, **{n: Property(node.key, n, n) for n in node.spec.fields}}
        totals = {**self.totals, **{n: Property(node.key, n, n) for n in node.spec.extras}}
        return replace(self, properties=properties, totals=totals, tables={**self.tables, node.key: node})._pruned()

    def keeping(self, names: Iterable[str]) -> "GraphState":
        """The graph with only its ids and these vertex properties."""
        return replace(self, properties={name: self.properties[name] for name in (ID, *names)}, totals={})._pruned()

    def with_parts(self, parts: Iterable[Node], directed: bool) -> "GraphState":
        """The same vertices with other arcs."""
        return replace(self, parts=tuple(parts), directed=directed, mask=None)

    def with_property(self, name: str, source: "GraphState", known_as: str | None = None) -> "GraphState":
        """The graph with a property of another that has the same vertices."""
        prop = source.properties[known_as or name]._replace(name=name)
        tables = {**self.tables, prop.table: source.tables[prop.table]}
        return replace(self, properties={**self.properties, name: prop}, tables=tables)._pruned()

    def _pruned(self) -> "GraphState":
        masked = (leaf.args[0] for leaf in leaves(self.guards) if leaf.op in READS)
        used = {prop.table for prop in (*self.properties.values(), *self.totals.values(), *masked)}
        return replace(self, tables={key: node for key, node in self.tables.items() if key in used})

    def weight(self, name: str | None) -> Expr:
        """The edge attribute that an algorithm is asked to weigh by. An unweighted graph has weights of 1."""
        if name is None or (name == WEIGHT and WEIGHT not in self.edge_fields):
            return Expr("constant", np.True_)
        return self.resolve(edge(name))
