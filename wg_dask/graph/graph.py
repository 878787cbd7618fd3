"""The ``Graph`` class: the public face of the modules beside it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np

from wg_dask.graph import derive, exchange, storage
from wg_dask.graph.adjacency import tiles
from wg_dask.graph.build import Recipe, build, load_vertices
from wg_dask.graph.card import graph_card
from wg_dask.graph.collection import GraphCollection
from wg_dask.graph.edge_frame import edge_frame
from wg_dask.graph.expressions import ID, Expr, count, position, where
from wg_dask.graph.from_csr import load_csr
from wg_dask.graph.groupby import GroupBy
from wg_dask.graph.ids import bring, ids_at
from wg_dask.graph.join import join_frame
from wg_dask.graph.keys import check_keys
from wg_dask.graph.partition import DST, SRC
from wg_dask.graph.per_vertex import reduce_graph, reduce_per_vertex
from wg_dask.graph.sources import load_frame
from wg_dask.graph.state import WEIGHT, GraphState
from wg_dask.graph.vertex_maps import vertex_frame
from wg_dask.ops.convert import is_device_array
from wg_dask.ops.cudf_boundary import is_cudf
from wg_dask.ops.operator import persist, spread
from wg_dask.runtime.config import current_client, settings
from wg_dask.runtime.errors import DTypeError, PositionError
from wg_dask.runtime.files import Location
from wg_dask.runtime.progress import progress
from wg_dask.runtime.ranks import Lent
from wg_dask.runtime.schedule import on_cluster, send_home
from wg_kernels.targets import get_target


class Graph(GraphCollection):
    """An immutable graph, held in partitions on the CPU, a GPU or the workers of a Dask cluster.

    Make one with `from_edges`, `from_csr` or `wg_dask.read_edges`, which build it when called.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.Graph.from_edges({"src": ["a", "a", "b"], "dst": ["b", "c", "c"]})
    <Graph: directed, 3 vertices, 3 arcs, 1 partition>
    """

    __networkx_backend__ = "wg_dask"
    _edges: tuple[Any, Any] = (None, None)

    @classmethod
    @progress("build")
    def from_edges(
        cls,
        frame: Any,
        source: Any = "src",
        target: Any = "dst",
        weight: Any = None,
        attrs: Sequence[Any] = (),
        directed: bool = True,
        vertices: Any = None,
        duplicates: str | None = None,
        npartitions: int | None = None,
    ) -> "Graph":
        """Build a graph from a table of edges.

        Parameters
        ----------
        frame
            A pandas, cuDF or Dask frame, an Arrow table, or a dict of lists or of NumPy or CuPy arrays.
        source, target
            The columns of ids: any integers, or strings.
        weight
            The column that becomes the edge attribute ``"weight"``.
        attrs
            Further columns to keep as edge attributes.
        directed
            If false, each row is an edge in both directions.
        vertices
            Every vertex, so that isolated ones exist: ids, or a frame with a column ``vertex`` whose other
            columns become properties.
        duplicates
            What becomes of rows that name one pair. ``"keep"`` (the default if directed) keeps them all.
            ``"merge"`` (the default if not) makes them one edge, and raises if their attributes differ.
            ``"sum"``, ``"min"`` and ``"max"`` combine their weights.
        npartitions
            By default one for each worker. More are made if the memory budget needs them.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": [0, 1, 1], "dst": [1, 0, 2]}, directed=False).num_edges
        2
        """
        recipe = Recipe.check(source, target, weight, attrs, directed, duplicates, npartitions)
        listed = None if vertices is None else load_vertices(vertices)
        return cls(build(load_frame(frame, recipe.names), listed, recipe, is_cudf(frame)))

    @classmethod
    @progress("build")
    def from_csr(cls, indptr: Any, indices: Any, weights: Any = None, npartitions: int | None = None) -> "Graph":
        """Build a directed graph on the ids ``0 .. len(indptr) - 2`` from NumPy, CuPy or Dask arrays, or tensors.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_csr([0, 2, 2, 2], [2, 1]).edges.compute()
           src  dst
        0    0    1
        1    0    2
        """
        recipe = Recipe.check("indptr", "indices", None if weights is None else "weights", (), True, None, npartitions)
        chunks, rows = load_csr(indptr, indices, weights)
        return cls(build(chunks, load_vertices(range(rows)), recipe))

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        weight: Any = WEIGHT,
        attrs: Sequence[Any] = (),
        properties: Sequence[Any] = (),
        npartitions: int | None = None,
    ) -> "Graph":
        """Build a graph from one of NetworkX's, whose nodes must be all integers or all strings.

        Parameters
        ----------
        graph
            Of any of the four classes. Parallel edges are kept.
        weight
            The edge attribute that holds weights, if any edge has it. The others then weigh 1.
        attrs, properties
            Further attributes to keep, of the edges and of the nodes. They are null where they are missing.
        npartitions
            As in `from_edges`.

        Examples
        --------
        >>> import networkx as nx, wg_dask as wg
        >>> wg.Graph.from_networkx(nx.karate_club_graph(), properties=["club"])
        <Graph: undirected, 34 vertices, 156 arcs, 1 partition; vertex properties club; edge attributes weight>
        """
        return cls.from_edges(**exchange.networkx_arguments(graph, weight, attrs, properties), npartitions=npartitions)

    @classmethod
    def from_scipy(cls, matrix: Any, directed: bool = True, npartitions: int | None = None) -> "Graph":
        """Build a graph on the ids ``0 .. n - 1`` from a square sparse matrix, whose entries become the weights.

        Unless ``directed``, the matrix must be symmetric, or have only one entry for each pair.

        Examples
        --------
        >>> import scipy.sparse, wg_dask as wg
        >>> wg.Graph.from_scipy(scipy.sparse.csr_array([[0, 7], [0, 0]])).edges.compute()
           src  dst  weight
        0    0    1       7
        """
        return cls.from_edges(**exchange.scipy_arguments(matrix), directed=directed, npartitions=npartitions)

    def to_networkx(self) -> Any:
        """A NetworkX graph with every attribute and property that is not null; a multigraph only if it must be.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": ["a"], "dst": ["b"], "w": [2]}, weight="w").to_networkx().adj["a"]
        AtlasView({'b': {'weight': 2}})
        """
        return exchange.to_networkx(self.vertices.compute(), self.edges.compute(), self.directed)

    def to_scipy(self, weight: str | None = WEIGHT) -> Any:
        """The adjacency matrix by `positions`, as a ``csr_array``. Parallel edges add up, and with no weight count.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": [10, 10], "dst": [20, 20]}).to_scipy().toarray()
        array([[0, 2],
               [0, 0]])
        """
        return exchange.to_scipy(self._state, weight)

    def is_directed(self) -> bool:
        """`directed`, as NetworkX asks for it."""
        return self.directed

    def is_multigraph(self) -> bool:
        """For NetworkX, which then lets every function run: each says what it makes of parallel edges."""
        return False

    @classmethod
    def open(cls, path: Any, storage_options: Mapping[str, Any] | None = None) -> "Graph":
        """Open a graph that `save` wrote. Only its manifest is read until the graph is used.

        Examples
        --------
        >>> import tempfile, wg_dask as wg
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     wg.Graph.from_edges({"src": [1, 2], "dst": [2, 3]}).save(folder)
        ...     wg.Graph.open(folder).num_edges
        2
        """
        state, num_edges = storage.open_graph(Location.of(path, storage_options))
        g = cls(state)
        g.num_edges = num_edges
        return g

    @progress("save")
    def save(self, path: Any, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write the graph, with its properties and without filtered edges, to a folder or an fsspec URL.

        The save is atomic, also over an earlier one. A folder that holds anything else is never replaced.
        """
        storage.save(self._state, Location.of(path, storage_options), self.num_edges)

    def __repr__(self) -> str:
        g = self._state
        counts = {"vertex": g.num_vertices, "arc": g.num_arcs, "partition": len(g.parts)}
        sizes = [f"{n:,} {word if n == 1 else word.replace('ex', 'ice') + 's'}" for word, n in counts.items()]
        lists = {"vertex properties": list(g.properties)[1:], "edge attributes": list(g.edge_fields)}
        notes = [f"{what} {', '.join(names)}" for what, names in lists.items() if names]
        kind = ("directed" if g.directed else "undirected") + ("" if g.mask is None else ", filtered")
        return f"<Graph: {'; '.join([', '.join([kind, *sizes]), *notes])}>"

    def _repr_html_(self) -> str:
        return graph_card(self._state, vars(self).get("num_edges"))

    @property
    def directed(self) -> bool:
        """Whether an edge runs one way only."""
        return self._state.directed

    @property
    def num_vertices(self) -> int:
        """The number of vertices."""
        return self._state.num_vertices

    @functools.cached_property
    def num_edges(self) -> int:
        """The number of edges that pass the filters. An undirected edge counts once."""
        g = self._state
        return g.num_arcs if g.directed and g.mask is None else reduce_graph(g, count(), g.listed_once)

    @property
    def npartitions(self) -> int:
        """The number of partitions that hold the edges."""
        return len(self._state.parts)

    @property
    def vertices(self) -> Any:
        """A Dask frame of ``vertex`` and the vertex properties, in the order of the ids."""
        return vertex_frame(self._state, "vertices", list(self._state.properties))

    @property
    def edges(self) -> Any:
        """A Dask frame of ``src``, ``dst`` and the attributes, ordered by all of those in turn.

        An undirected edge is listed once, from its smaller id. The index is the edge's id, which `filter` keeps.
        """
        # One frame for as long as the settings hold, so that Dask sees `g.edges[g.edges.weight > 1]` as one.
        made_for = settings(), getattr(current_client(), "id", None), dask.config.get("dataframe.backend", None)
        if self._edges[0] != made_for:
            self._edges = made_for, edge_frame(self._state)
        return type(self._edges[1])(self._edges[1].expr)

    def degrees(self) -> Any:
        """A Dask frame of ``vertex``, and ``in_degree`` and ``out_degree`` or, if undirected, ``degree``.

        Examples
        --------
        A loop adds 2 to an undirected degree.

        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": [0, 0], "dst": [0, 1]}, directed=False).degrees().compute()
           vertex  degree
        0       0       3
        1       1       1
        """
        g = self._state
        if not g.directed:
            ends = where(position(SRC) == position(DST), 2, 1)
            return vertex_frame(reduce_per_vertex(g, SRC, degree=ends.sum()), "degrees", [ID, "degree"])
        g = reduce_per_vertex(reduce_per_vertex(g, DST, in_degree=count()), SRC, out_degree=count())
        return vertex_frame(g, "degrees", [ID, "in_degree", "out_degree"])

    def positions(self, ids: Any) -> Any:
        """Each id's rank in sorted order, which is its row in a feature table, as an int64 array.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": [30, -5], "dst": [7, 7]}).positions([30, -5])
        array([2, 0])
        """
        return _like(ids, bring(derive.locate(self._state, ids)).astype(np.int64))

    def ids(self, positions: Any) -> Any:
        """The id at each position, as an array.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": [30, -5], "dst": [7, 7]}).ids([2, 0])
        array([30, -5])
        """
        rows = positions.get() if is_device_array(positions) else np.asarray(positions)
        if rows.size and rows.dtype.kind not in "iu":
            raise DTypeError(f"positions must be integers, not {rows.dtype}")
        outside = rows[(rows < 0) | (rows >= self.num_vertices)]
        if outside.size:
            raise PositionError(f"positions has {outside[0]}, but the graph has {self.num_vertices} vertices")
        return _like(positions, ids_at(self._state.ids, rows.ravel()).reshape(rows.shape))

    @progress("join")
    def join(self, frame: Any, on: Any = ID, fill_value: Any = None) -> "Graph":
        """The graph with a frame's other columns as vertex properties, replacing any of the same names.

        Rows for unknown vertices are ignored. A vertex with several rows is an error.

        Parameters
        ----------
        frame
            Anything that `from_edges` takes, such as an algorithm's result.
        on
            The column of ids.
        fill_value
            For vertices with no row, which are otherwise an error: one value, or a dict of one for each
            column. ``float("nan")`` leaves them null.

        Examples
        --------
        >>> import wg_dask as wg
        >>> g = wg.Graph.from_edges({"src": [1], "dst": [2]})
        >>> g.join({"vertex": [2, 9], "age": [40, 50]}, fill_value=0).vertices.compute()
           vertex  age
        0       1    0
        1       2   40
        """
        return Graph(join_frame(self._state, frame, on, fill_value))

    def filter(self, condition: Expr) -> "Graph":
        """The graph with every vertex, and the edges on which the condition holds. Nothing is copied.

        In an undirected graph ``wg.src`` is the end with the smaller id, as in `edges`.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": [1, 2], "dst": [2, 2]}).filter(wg.src() != wg.dst()).num_edges
        1
        """
        return Graph(derive.filtered(self._state, condition))

    @progress("subgraph")
    def subgraph(self, ids: Any) -> "Graph":
        """A new graph of these vertices and the edges among them, with their properties and attributes.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Graph.from_edges({"src": [1, 2], "dst": [2, 3]}).subgraph([2, 3]).edges.compute()
           src  dst
        0    2    3
        """
        return Graph(derive.induced(self._state, ids))

    @progress("build")
    def to_undirected(self, duplicates: str | None = None) -> "Graph":
        """A new graph in which each edge runs both ways. ``duplicates`` is as in `from_edges`.

        Examples
        --------
        >>> import wg_dask as wg
        >>> g = wg.Graph.from_edges({"src": [1, 2], "dst": [2, 1], "w": [1.0, 2.0]}, weight="w")
        >>> g.to_undirected("sum").edges.compute()
           src  dst  weight
        0    1    2     3.0
        """
        return Graph(derive.undirected(self._state, duplicates))

    def groupby(self, *keys: Expr) -> GroupBy:
        """Group the edges by one key or two, each a ``wg.src``, ``wg.dst`` or ``wg.edge`` property.

        A null key is a group of its own. An undirected edge counts once in each direction.

        Examples
        --------
        >>> import wg_dask as wg
        >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3]})
        >>> g.groupby(wg.dst()).agg(first=wg.src().min()).compute()
           vertex  first
        0       2      1
        1       3      1
        """
        listed = keys[0] if len(keys) == 1 and isinstance(keys[0], list | tuple) else keys
        return GroupBy(self._state, check_keys(self._state, listed))

    def persist(self, **options: Any) -> "Graph":
        """The graph with all its data computed and held: by the workers, if there is a cluster."""
        if options:
            return super().persist(**options)
        g = self._state
        parts, tables = tuple(map(on_cluster, g.parts)), {key: on_cluster(node) for key, node in g.tables.items()}
        if parts != g.parts:
            spread(parts)[0].notes = g.parts[0].notes
        held = Graph(replace(g, parts=parts, tables=tables))
        persist([*held._nodes, *tiles(held._state)], "loading")
        send_home(parts)
        return held


def _like(given: Any, result: Any) -> Any:
    return get_target("gpu").asarray(result) if is_device_array(given) and result.dtype != object else result


def state_of(g: Any) -> GraphState:
    """What the primitives work on."""
    if isinstance(g, Lent):
        raise DTypeError("a rank can only sample a graph and look up its ids: run this on the client")
    if not isinstance(g, Graph):
        raise DTypeError(f"g must be a wg_dask.Graph, not {type(g).__name__}: see Graph.from_edges")
    return g._state
