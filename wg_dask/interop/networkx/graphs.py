"""NetworkX's graphs as ours, and our columns as NetworkX's dicts and sets."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import networkx as nx
import numpy as np

from wg_dask.graph.expressions import ID
from wg_dask.graph.graph import Graph, state_of
from wg_dask.runtime.errors import ConvergenceError, DataError


class Converted(Graph):
    """Its ids number the nodes in NetworkX's order, since a node can be any object."""

    nodes: list[Any]
    columns: dict[Any, str]
    """The name under which each edge attribute is held."""
    multigraph: bool

    def is_multigraph(self) -> bool:
        return self.multigraph

    def __reduce__(self) -> tuple[Any, ...]:
        # NetworkX caches this on its graph, so it is copied and pickled along with that.
        return *super().__reduce__(), {"nodes": self.nodes, "columns": self.columns, "multigraph": self.multigraph}


def convert_from_nx(
    G: Any, edge_attrs: Mapping[Any, Any] | None = None, preserve_edge_attrs: bool = False, **unused: Any
) -> Converted:
    """``edge_attrs`` has the attributes to keep, and the value of each where an edge lacks it."""
    if preserve_edge_attrs:
        raise NotImplementedError("wg_dask keeps only the edge attributes that are named")
    nodes = list(G)
    number = {node: i for i, node in enumerate(nodes)}
    edges = list(G.edges(data=True))
    frame = {end: np.array([number[edge[i]] for edge in edges], np.int32) for i, end in enumerate(("src", "dst"))}
    columns = {name: f"attribute {i}" for i, name in enumerate(edge_attrs or ())}
    for name, default in (edge_attrs or {}).items():
        frame[columns[name]] = values = np.array([data.get(name, default) for _, _, data in edges])
        if values.ndim != 1 or values.dtype.kind not in "biuf" or np.isnan(values).any():
            raise NotImplementedError(f"wg_dask needs the attribute {name!r} to be a number on every edge")
    options: dict[str, Any] = {"directed": G.is_directed(), "duplicates": "keep" if G.is_multigraph() else None}
    g = Converted.from_edges(frame, attrs=list(columns.values()), vertices=range(len(nodes)), **options)
    assert isinstance(g, Converted)
    g.nodes, g.columns, g.multigraph = nodes, columns, G.is_multigraph()
    return g


def convert_to_nx(value: Any, name: str | None = None) -> Any:
    if not isinstance(value, Graph):
        return value
    graph = value.to_networkx()
    if isinstance(value, Converted):
        for *_, data in graph.edges(data=True):
            data.update({name: data.pop(column) for name, column in value.columns.items()})
        graph = nx.relabel_nodes(graph, dict(enumerate(value.nodes)))
    return graph


class View:
    """A graph of ours, converted or not, by its nodes."""

    def __init__(self, g: Graph) -> None:
        self.g, self.state = g, state_of(g).keeping([])
        self.ids = g.ids(np.arange(g.num_vertices))
        self.nodes: list[Any] = g.nodes if isinstance(g, Converted) else self.ids.tolist()

    @functools.cached_property
    def places(self) -> dict[Any, int]:
        return {node: i for i, node in enumerate(self.nodes)}

    def __len__(self) -> int:
        return len(self.nodes)

    def __contains__(self, node: Any) -> bool:
        with contextlib.suppress(TypeError):
            return node in self.places
        return False

    def ids_of(self, nodes: Iterable[Any]) -> Any:
        return self.ids[[self.places[node] for node in nodes]]

    def weight(self, name: Any) -> str | None:
        """Our name for an edge attribute. To NetworkX, one that is missing weighs 1."""
        if isinstance(self.g, Converted):
            return self.g.columns.get(name)
        return name if name in self.state.edge_fields else None

    def frame(self, name: str, values: Mapping[Any, Any]) -> dict[str, Any]:
        """A column of floats for `join`, with 0 for each node that is left out."""
        return {ID: self.ids, name: np.array([values.get(node, 0) for node in self.nodes], np.float64)}

    def column(self, frame: Any, name: str) -> Any:
        series = frame[name].compute() if frame.npartitions > 1 else frame.compute()[name]
        return series.to_pandas() if hasattr(series, "to_pandas") else series

    def by_node(self, frame: Any, name: str) -> dict[Any, Any]:
        return dict(zip(self.nodes, self.column(frame, name).tolist(), strict=True))

    def groups(self, frame: Any, name: str) -> list[set[Any]]:
        """The nodes that share each label, in the order of their first."""
        found: dict[Any, set[Any]] = {}
        for node, label in self.by_node(frame, name).items():
            found.setdefault(label, set()).add(node)
        return list(found.values())


@contextlib.contextmanager
def networkx_errors(max_iter: int = 0) -> Iterator[None]:
    try:
        yield
    except ConvergenceError:
        raise nx.PowerIterationFailedConvergence(max_iter) from None
    except DataError as error:
        # NetworkX accepts weights that we do not, and takes this as a sign to try another backend.
        raise NotImplementedError(str(error)) from None
