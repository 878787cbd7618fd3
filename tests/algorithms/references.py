"""Each algorithm's answer by another road: NetworkX where it has the same definition, else plain Python."""

from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd

import wg_dask as wg
from tests.support import computed, skewed_edges


def multigraph(edges, directed, vertices=()):
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(vertices)
    weights = edges["weight"] if "weight" in edges else np.ones(len(edges))
    graph.add_weighted_edges_from(zip(edges["src"].tolist(), edges["dst"].tolist(), map(float, weights), strict=True))
    return graph


def awkward_pair(directed, npartitions, edges=1500):
    """Our graph and NetworkX's, with hubs, loops, parallel edges, isolated vertices, tied paths and a mask."""
    rows = skewed_edges(300, edges, skew=3).assign(weight=lambda rows: np.floor(rows["weight"] * 5).astype(float))
    rows = rows.assign(src=7 * rows["src"] - 50, dst=7 * rows["dst"] - 50, live=np.arange(edges) % 3 > 0)
    ids = list(range(-50, 2100, 7))
    options = {"directed": directed, "vertices": ids, "duplicates": "keep", "npartitions": npartitions}
    g = wg.Graph.from_edges(rows, weight="weight", attrs=["live"], **options)
    return g.filter(wg.edge("live")), multigraph(rows[rows["live"]], directed, ids)


def column(frame, name=None):
    """A result's values by id, but for the nulls."""
    rows = computed(frame).set_index("vertex")
    return rows[name or rows.columns[0]].dropna().to_dict()


def groups(frame):
    rows = computed(frame)
    return [set(members) for _, members in rows.groupby(rows.columns[1])["vertex"]]


def undirected(graph):
    both = nx.MultiGraph()
    both.add_nodes_from(graph)
    both.add_edges_from(graph.edges(data=True))
    return both


def summed(graph):
    plain = nx.DiGraph() if graph.is_directed() else nx.Graph()
    plain.add_nodes_from(graph)
    for u, v, weight in graph.edges(data="weight"):
        plain.add_edge(u, v, weight=weight + plain.get_edge_data(u, v, {"weight": 0})["weight"])
    return plain


def simple(graph):
    plain = nx.DiGraph() if graph.is_directed() else nx.Graph()
    plain.add_nodes_from(graph)
    plain.add_edges_from((u, v) for u, v in graph.edges() if u != v)
    return plain


def components(graph):
    return {v: least for part in nx.connected_components(undirected(graph)) for least in [min(part)] for v in part}


def nearer_neighbors(graph, distances, weight):
    """For each vertex, the least neighbour that is nearer and on a shortest path to it."""
    found = {}
    for u, v, length in (graph if graph.is_directed() else graph.to_directed(as_view=True)).edges(data="weight"):
        if u in distances and distances[u] < distances[u] + (length if weight else 1) == distances[v]:
            found[v] = min(u, found.get(v, u))
    return found


def clustering(graph):
    plain = simple(graph).to_directed()
    around = {v: set(nx.all_neighbors(plain, v)) for v in plain}
    after = {v: set(plain[v]) for v in plain}
    return {
        v: sum(len(after[u] & near) for u in near) / max(len(near) * (len(near) - 1), 1) for v, near in around.items()
    }


def propagated_labels(graph, rounds):
    voters, labels = {v: [] for v in graph}, {v: v for v in graph}
    for u, v in graph.edges():
        if u != v:
            voters[u].append(v)
            voters[v].append(u)
    for _ in range(rounds):
        votes = {v: Counter(labels[u] for u in near) for v, near in voters.items() if near}
        labels |= {v: min(counts, key=lambda label: (-counts[label], label)) for v, counts in votes.items()}
    return labels


def assert_close(found, expected, **tolerance):
    pd.testing.assert_series_equal(
        pd.Series(found).sort_index(), pd.Series(expected).sort_index(), check_dtype=False, **tolerance
    )


# Each of these checks one algorithm on our graph against the same graph in NetworkX.


def check_connected_components(g, graph):
    assert column(wg.connected_components(g)) == components(graph)


def busiest(graph):
    return max(graph, key=lambda v: len(graph[v]))


def check_bfs(g, graph):
    source = busiest(graph)
    for direction, walked in (("out", graph), ("in", graph.reverse(copy=False) if g.directed else graph)) * 2:
        found, depths = wg.bfs(g, source, direction), nx.single_source_shortest_path_length(walked, source)
        assert column(found, "distance") == depths
        assert column(found, "predecessor") == nearer_neighbors(walked, depths, weight=False)


def check_sssp(g, graph):
    source = busiest(graph)
    found, lengths = wg.sssp(g, source), nx.single_source_dijkstra_path_length(graph, source)
    assert column(found, "distance") == lengths
    before = column(found, "predecessor")
    assert before.items() >= nearer_neighbors(graph, lengths, weight=True).items()
    assert all(lengths[u] + min(e["weight"] for e in graph[u][v].values()) == lengths[v] for v, u in before.items())
    tree = nx.DiGraph((u, v) for v, u in before.items())
    tree.add_node(source)
    assert nx.descendants(tree, source) | {source} == lengths.keys()


def check_triangles(g, graph):
    assert column(wg.triangles(g)) == nx.triangles(nx.Graph(simple(graph)))


def check_clustering(g, graph):
    assert_close(
        column(wg.clustering(g)), clustering(graph) if g.directed else nx.clustering(simple(graph)), rtol=1e-12
    )


def check_core_number(g, graph):
    assert column(wg.core_number(g)) == nx.core_number(simple(graph))


def check_katz(g, graph):
    plain = summed(graph)
    alpha = min(0.1, 0.85 / nx.to_scipy_sparse_array(plain).sum(axis=0).max())
    assert_close(column(wg.katz(g)), nx.katz_centrality(plain, alpha, tol=1e-10, weight="weight"), rtol=1e-4)


def check_hits(g, graph):
    found = wg.hits(g, tol=1e-11)
    # On a bipartite graph the top singular vector is not unique, so both start from the same one.
    for name, expected in zip(("hub", "authority"), nx.hits(graph, nstart=dict.fromkeys(graph, 1.0)), strict=True):
        assert_close(column(found, name), expected, rtol=1e-5, atol=1e-8)


def check_label_propagation(g, graph):
    assert column(wg.label_propagation(g, max_iter=3)) == propagated_labels(graph, 3)


def check_communities(g, graph):
    """Louvain, Leiden and modularity."""
    plain = summed(undirected(graph))
    theirs = nx.community.modularity(plain, nx.community.louvain_communities(plain, seed=0))
    for method in (wg.louvain, wg.leiden):
        found = method(g)
        parts = groups(found)
        score = nx.community.modularity(plain, parts)
        assert score >= 0.99 * theirs
        assert abs(wg.modularity(g, found) - score) < 1e-9
        assert column(found) == {v: least for part in parts for least in [min(part)] for v in part}
    assert all(nx.is_connected(plain.subgraph(part)) for part in parts)


CHECKS = {name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")}
