"""What NetworkX shows of the backend. Every ``import networkx`` loads this, so it imports nothing heavy."""

from typing import Any

_UNDIRECTED = "Directed graphs are not supported."
_FIXED_WEIGHTS = "``weight`` must name an edge attribute."
NOTES = {
    "ancestors": None,
    "average_clustering": "Directed graphs and ``weight`` are not supported.",
    "bfs_layers": "Each layer is in the order of the graph's nodes.",
    "clustering": "Directed graphs and ``weight`` are not supported.",
    "connected_components": None,
    "core_number": None,
    "descendants": None,
    "hits": 'Always a power iteration; with ``method="svd"``, of 20 sweeps for each of ``max_iter``.',
    "is_connected": None,
    "is_weakly_connected": None,
    "katz_centrality": None,
    "label_propagation_communities": "Nodes take turns at random, not by colour, and loops do not vote.",
    "leiden_communities": f'Only ``metric="modularity"`` is supported, and ``theta`` is ignored. {_UNDIRECTED}',
    "louvain_communities": f"{_UNDIRECTED} A seed gives other communities than NetworkX's.",
    "modularity": None,
    "multi_source_dijkstra_path_length": _FIXED_WEIGHTS,
    "node_connected_component": None,
    "number_connected_components": None,
    "number_weakly_connected_components": None,
    "pagerank": None,
    "single_source_dijkstra_path_length": _FIXED_WEIGHTS,
    "single_source_shortest_path_length": None,
    "single_target_shortest_path_length": None,
    "triangles": None,
    "weakly_connected_components": None,
}
"""Each function that the backend has, and how it differs from NetworkX's."""


def get_info() -> dict[str, Any]:
    """The value of the ``networkx.backend_info`` entry point."""
    return {
        "backend_name": "wg_dask",
        "project": "wg-dask",
        "package": "wg_dask",
        "short_summary": "Runs on a GPU, on all cores, or on a Dask cluster.",
        "functions": {name: {"additional_docs": note} for name, note in NOTES.items()},
    }
