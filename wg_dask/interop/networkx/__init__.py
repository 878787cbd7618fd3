"""The NetworkX backend, ``wg_dask``: our algorithms under NetworkX's signatures and conventions."""

import inspect
from types import SimpleNamespace
from typing import Any

from wg_dask.interop.networkx import centrality, communities, components, paths, structure
from wg_dask.interop.networkx.graphs import convert_from_nx, convert_to_nx
from wg_dask.interop.networkx_info import NOTES

_DEFINED = {**vars(centrality), **vars(communities), **vars(components), **vars(paths), **vars(structure)}
_ONLY_UNDIRECTED = "clustering", "average_clustering", "louvain_communities", "leiden_communities"


def can_run(name: str, args: Any, kwargs: Any) -> bool | str:
    """True, or why not. NetworkX asks before it converts the graph."""
    given = inspect.signature(_DEFINED[name]).bind(*args, **kwargs).arguments
    if callable(given.get("weight")):
        return "a weight must be an edge attribute, not a function"
    if name == "leiden_communities" and given.get("metric") != "modularity":
        return 'only metric="modularity" is supported'
    if name in _ONLY_UNDIRECTED and given["G"].is_directed():
        return "NetworkX defines this differently on a directed graph"
    if name in ("clustering", "average_clustering") and given.get("weight") is not None:
        return "clustering ignores weights"
    return True


_ONE_OPTIMUM = "it expects the local optimum that NetworkX's own order of moves reaches; ours has a higher modularity"
_OWN_LEVELS = "it expects the very levels that NetworkX's own search passes through"
EXPECTED_FAILURES = {
    ("test_louvain.py", "test_karate_club_partition"): _ONE_OPTIMUM,
    ("test_louvain.py", "test_undirected_selfloops"): _ONE_OPTIMUM,
    ("test_louvain.py", "test_none_weight_param"): _ONE_OPTIMUM,
    ("test_louvain.py", "test_max_level"): _OWN_LEVELS,
    ("test_leiden.py", "test_max_level_kwarg[Graph-modularity]"): _OWN_LEVELS,
    ("test_leiden.py", "test_max_level_kwarg[MultiGraph-modularity]"): _OWN_LEVELS,
    ("test_louvain.py", "test_petersen"): "it expects one split into two 5-cycles, and we find another",
    ("test_louvain.py", "test_multigraph"): "it expects one partition of two graphs whose weights differ",
}


def on_start_tests(items: Any) -> None:
    """NetworkX's test suite calls this with its tests, for us to mark those that cannot pass."""
    import pytest

    for item in items:
        if reason := EXPECTED_FAILURES.get((item.path.name, item.name)):
            item.add_marker(pytest.mark.xfail(reason=reason))


backend = SimpleNamespace(
    on_start_tests=on_start_tests,
    can_run=can_run,
    convert_from_nx=convert_from_nx,
    convert_to_nx=convert_to_nx,
    **{name: _DEFINED[name] for name in NOTES},
)
