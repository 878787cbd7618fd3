"""Graphs to and from NetworkX and SciPy, which are imported only here and only when asked for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from wg_dask.graph.adjacency import tiles
from wg_dask.graph.arcs import ENDS, arc_tables
from wg_dask.graph.expressions import ID
from wg_dask.graph.partition import DST, SRC
from wg_dask.graph.state import WEIGHT, GraphState
from wg_dask.ops.convert import to_arrow
from wg_dask.ops.table import Table
from wg_dask.runtime import machine
from wg_dask.runtime.errors import ArgumentError, DTypeError, NotFoundError
from wg_dask.runtime.schedule import fetch
from wg_kernels.reducers import wide


def _columns(rows: Sequence[Mapping[Any, Any]], names: Any, owner: str) -> dict[Any, list[Any]]:
    names = [names] if isinstance(names, str) else list(names)
    if absent := [name for name in names if rows and not any(name in row for row in rows)]:
        raise NotFoundError(f"no {owner} of the graph has the attribute {absent[0]!r}")
    return {name: [row.get(name) for row in rows] for name in names}


def networkx_arguments(graph: Any, weight: Any, attrs: Any, properties: Any) -> dict[str, Any]:
    """The arguments of ``Graph.from_edges`` for a NetworkX graph."""
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise DTypeError(f"graph must be a NetworkX graph, not {type(graph).__name__}")
    nodes = list(graph)
    if not any(all(isinstance(node, kind) for node in nodes) for kind in (int | np.integer, str)):
        raise DTypeError("the nodes must be all integers or all strings: see networkx.convert_node_labels_to_integers")
    sources, targets, data = zip(*graph.edges(data=True), strict=True) if graph.number_of_edges() else ((), (), ())
    kept = _columns(data, attrs, "edge")
    # The columns that are ours have names that no attribute can clash with.
    frame = {(SRC,): list(sources), (DST,): list(targets), **kept}
    if weight not in (None, WEIGHT):
        _columns(data, [weight], "edge")
    if weighted := weight is not None and any(weight in row for row in data):
        frame[WEIGHT,] = [row.get(weight, 1) for row in data]
    return {
        "frame": frame,
        "source": (SRC,),
        "target": (DST,),
        "weight": (WEIGHT,) if weighted else None,
        "attrs": list(kept),
        "directed": graph.is_directed(),
        "vertices": {**_columns([graph.nodes[node] for node in nodes], properties, "node"), ID: nodes},
        "duplicates": "keep" if graph.is_multigraph() else None,
    }


def _attributes(frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    rows = frame.to_dict("records") if len(frame.columns) else [{}] * len(frame)
    return ({name: value for name, value in row.items() if not pd.isna(value)} for row in rows)


def to_networkx(vertices: Any, edges: Any, directed: bool) -> Any:
    import networkx as nx

    vertices, edges = (frame if isinstance(frame, pd.DataFrame) else frame.to_pandas() for frame in (vertices, edges))
    kinds = (nx.MultiGraph, nx.MultiDiGraph) if edges.duplicated([SRC, DST]).any() else (nx.Graph, nx.DiGraph)
    graph = kinds[directed]()
    graph.add_nodes_from(zip(vertices[ID].tolist(), _attributes(vertices.drop(columns=ID)), strict=True))
    ends = edges[SRC].tolist(), edges[DST].tolist()
    graph.add_edges_from(zip(*ends, _attributes(edges.drop(columns=[SRC, DST])), strict=True))
    return graph


def scipy_arguments(matrix: Any) -> dict[str, Any]:
    """The arguments of ``Graph.from_edges`` for a sparse matrix."""
    import scipy.sparse

    if not scipy.sparse.issparse(matrix):
        raise DTypeError(f"matrix must be a SciPy sparse array or matrix, not {type(matrix).__name__}")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ArgumentError(f"matrix must be square, not of shape {matrix.shape}")
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        # To SciPy, repeated entries are one that holds their sum.
        rows = rows.copy()
        rows.sum_duplicates()
    entries = rows.tocoo(copy=False)
    frame = {SRC: entries.row, DST: entries.col, WEIGHT: entries.data}
    return {"frame": frame, "weight": WEIGHT, "vertices": range(matrix.shape[0])}


def _as_arrow(table: Table) -> pa.Table:
    return pa.table({name: to_arrow(machine.cpu(), column) for name, column in table.columns.items()})


def to_scipy(g: GraphState, weight: str | None) -> Any:
    import scipy.sparse

    w = g.weight(weight) + 0
    dtype = g.types().term(w).dtype
    # Parallel edges add up, which a narrow integer might not hold.
    columns = {**ENDS, WEIGHT: w.astype(dtype if dtype.kind == "f" else wide(dtype))}
    arcs = pa.concat_tables(fetch(arc_tables(g, tiles(g), columns, (), g.guards), _as_arrow, "listing edges"))
    rows, far, values = (column.to_numpy() for column in arcs.columns)
    return scipy.sparse.csr_array((values, (rows, far)), shape=(g.num_vertices,) * 2)
