"""Communities, as lists of sets."""

from collections.abc import Callable, Iterable
from typing import Any

import networkx as nx
from networkx.algorithms.community.quality import NotAPartition

from wg_dask.algorithms.label_propagation import stable_labels
from wg_dask.algorithms.leiden import leiden
from wg_dask.algorithms.louvain import louvain
from wg_dask.algorithms.modularity import quality
from wg_dask.algorithms.weights import joined
from wg_dask.graph.graph import Graph
from wg_dask.graph.vertex_maps import finished_frame
from wg_dask.interop.networkx.graphs import View, networkx_errors

Communities = list[set[Any]]


def _search(
    method: Callable[..., Any], G: Graph, weight: Any, seed: Any, max_level: Any, **options: Any
) -> Communities:
    if max_level is not None and max_level <= 0:
        raise ValueError("max_level argument must be a positive integer or None")
    view, seed = View(G), nx.utils.create_py_random_state(seed).randrange(2**31)
    with networkx_errors():
        return view.groups(method(G, seed, max_level=max_level, weight=view.weight(weight), **options), "community")


def louvain_communities(
    G: Graph,
    weight: Any = "weight",
    resolution: float = 1,
    threshold: float = 1e-07,
    max_level: int | None = None,
    seed: Any = None,
) -> Communities:
    return _search(louvain, G, weight, seed, max_level, resolution=resolution, tol=threshold)


def leiden_communities(
    G: Graph,
    *,
    weight: Any = "weight",
    resolution: float = 1.0,
    max_level: int | None = None,
    seed: Any = None,
    metric: str = "cpm",
    theta: float = 0.01,
) -> Communities:
    """``can_run`` has declined every other ``metric`` than modularity."""
    return _search(leiden, G, weight, seed, max_level, resolution=resolution)


def label_propagation_communities(G: Graph) -> Iterable[set[Any]]:
    view = View(G)
    frame = finished_frame(stable_labels(view.state), "label-propagation", ["community"])
    # NetworkX returns the values of a dict.
    return dict(enumerate(view.groups(frame, "community"))).values()


def modularity(G: Graph, communities: Iterable[Iterable[Any]], weight: Any = "weight", resolution: float = 1) -> float:
    view, communities = View(G), [set(community) for community in communities]
    members = [(node, label) for label, community in enumerate(communities) for node in community if node in view]
    if not len(dict(members)) == len(members) == len(view) == sum(map(len, communities)):
        raise NotAPartition(G, communities)
    if not G.num_edges:
        raise ZeroDivisionError("a graph with no edges has no modularity")
    with networkx_errors():
        state, label = joined(view.state, view.frame("label", dict(members)), "communities")
        return quality(state, label, resolution, view.weight(weight), directed=G.directed)
