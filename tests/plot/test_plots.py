import io

import dask
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from matplotlib import pyplot
from matplotlib.figure import Figure

import wg_dask as wg
from tests.support import run_python, skewed_edges

EDGES = skewed_edges(400, 6000)
LABELS = pd.Series(np.arange(400) ** 2 % 23)
MATH = r"$\notacommand{$"


@pytest.fixture
def ax():
    """Drawn afterwards, as text that Matplotlib cannot parse raises only then."""
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), dpi=20)


def graph(**options):
    return wg.Graph.from_edges(EDGES, weight="weight", vertices=range(400), **options)


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def matrix(ax):
    return ax.images[0].get_array().filled(0)


def expected_flows(top):
    largest = LABELS.value_counts().sort_index().sort_values(ascending=False, kind="stable").index[:top]
    rows = LABELS.map({label: i for i, label in enumerate(largest)}).fillna(top).to_numpy(int)
    flows = np.zeros((top + 1, top + 1))
    np.add.at(flows, (rows[EDGES["src"]], rows[EDGES["dst"]]), EDGES["weight"])
    return [*map(str, largest), "(the rest)"], flows


def check_cumulative(ax):
    for line, end in zip(ax.lines, ("dst", "src"), strict=True):
        degrees = np.bincount(EDGES[end], minlength=400)
        assert line.get_ydata().tolist() == [(degrees >= x).sum() for x in line.get_xdata()]
        assert len(line.get_xdata()) > 16
        assert (f"({(degrees == 0).sum()} at zero)" in line.get_label()) == (degrees == 0).any()


def test_cumulative_degrees_are_exact(device, ax):
    assert wg.plot.degree_distribution(graph(npartitions=3), cumulative=True, ax=ax) is ax
    check_cumulative(ax)


def test_small_degrees_are_counted_and_a_hub_is_spread_over_its_bin(ax):
    g = wg.Graph.from_edges({"src": [0] * 1000, "dst": range(1, 1001)}, directed=False, vertices=range(1004))
    (line,) = wg.plot.degree_distribution(g, ax=ax).lines
    assert line.get_xydata().tolist() == [[1, 1000], [1000, 1 / (1024 - 861)]]
    assert line.get_label() == "degree (3 at zero)"


def test_flows_match_numpy_with_the_small_communities_pooled(device, ax):
    assert wg.plot.community_flows(graph(npartitions=3), LABELS, top=5, ax=ax) is ax
    assert names(ax) == expected_flows(5)[0]
    np.testing.assert_allclose(matrix(ax), expected_flows(5)[1])


def test_an_undirected_edge_counts_once(ax):
    club = nx.karate_club_graph()
    club.add_edge(0, 0)
    sides = [[v for v in club if club.nodes[v]["club"] == name] for name in ("Mr. Hi", "Officer")]
    wg.plot.community_flows(wg.Graph.from_networkx(club, properties=["club"]), "club", weight=None, ax=ax)
    within, cut = [club.subgraph(side).number_of_edges() for side in sides], nx.cut_size(club, *sides)
    assert matrix(ax).tolist() == [[within[0], cut], [cut, within[1]]]


@pytest.mark.parametrize("labels", [["a", None, None], pd.array([7, None, None]), [0.5, np.nan, np.nan]], ids=str)
def test_null_labels_negative_weights_and_filters(labels, ax):
    g = wg.Graph.from_edges({"src": [0, 1, 2], "dst": [1, 2, 0], "w": [-2.0, 3.0, 9.0]}, weight="w")
    g = g.join(pd.DataFrame({"vertex": [0, 1, 2], "row": labels})).filter(wg.edge("weight") < 5)
    wg.plot.community_flows(g, "row", ax=ax)
    assert names(ax) == ["(null)", str(labels[0])]
    assert matrix(ax).tolist() == [[3, 0], [-2, 0]]


def test_on_a_cluster_only_what_is_drawn_comes_to_the_client(two_workers, ax, monkeypatch):
    with Client(two_workers) as client, dask.config.set({"wg-dask.device": "cpu"}):
        g, lengths, gather = graph().join({"vertex": LABELS.index, "team": LABELS}), [], client.gather

        def counting(*arguments, **options):
            values = gather(*arguments, **options)
            lengths.extend(len(v) for v in dask.core.flatten([values]) if isinstance(v, pd.DataFrame | pd.Series))
            return values

        monkeypatch.setattr(client, "gather", counting)
        check_cumulative(wg.plot.degree_distribution(g, True, Figure().subplots()))
        np.testing.assert_allclose(matrix(wg.plot.community_flows(g, "team", top=5, ax=ax)), expected_flows(5)[1])
    assert 0 < max(lengths) < 100


@pytest.mark.parametrize("direction", ["out", "in"])
def test_a_neighbourhood_draws_the_sample_with_a_ring_for_each_hop(direction, ax):
    g, seeds = graph(), EDGES["src"].unique()[:2]
    assert wg.plot.neighborhood(g, [*seeds, seeds[0]], [4, 3], direction=direction, seed=3, ax=ax) is ax
    sample = wg.sample_neighbors(g, seeds, [4, 3], direction=direction, expand="new", seed=3)
    places = {int(text.get_text()): np.array(text.xy) for text in ax.texts}
    assert list(places) == sample.nodes.tolist()
    assert len({tuple(place.round(6)) for place in places.values()}) == len(places)
    radii = np.round([np.hypot(*place) for place in places.values()], 6)
    assert np.unique(radii, return_counts=True)[1].cumsum().tolist() == list(sample.node_counts)

    def nearest(point):
        return min(places, key=lambda vertex: np.hypot(*(places[vertex] - point)))

    arrows = {tuple(map(nearest, arrow._posA_posB)) for arrow in ax.patches}
    assert arrows == {(a, b) for a, b in sample.to_frame()[["src", "dst"]].to_numpy().tolist() if a != b}


def test_a_hubs_neighbours_are_capped_and_go_unlabelled(ax):
    g = wg.Graph.from_edges({"src": [0] * 2000, "dst": range(1, 2001)})
    wg.plot.neighborhood(g, 0, [100], ax=ax)
    assert (len(ax.patches), len(ax.texts)) == (100, 1)
    for fanouts in ([-1], [40, 40]):
        with pytest.raises(ValueError, match="at most 1,000"):
            wg.plot.neighborhood(g, 0, fanouts)


def test_users_text_is_not_read_as_mathematics(ax):
    g = wg.Graph.from_edges({"src": [MATH], "dst": ["x" * 99 + "\nend"], MATH: [1.0]}, attrs=[MATH])
    g = g.join({"vertex": [MATH], MATH: [MATH]}, fill_value="other")
    assert MATH in names(wg.plot.community_flows(g, MATH, weight=MATH, ax=ax))
    other = wg.plot.neighborhood(g, MATH, ax=ax.figure.add_subplot())
    assert [text.get_text() for text in other.texts] == [MATH, "xxxxxxxxx…xxxxxx end"]


@pytest.mark.parametrize("vertices", [[], [1, 2]])
def test_a_graph_with_no_edges_says_so_in_a_figure_of_its_own(vertices):
    g = wg.Graph.from_edges(EDGES[:0], vertices=np.array(vertices, int))
    for ax in (wg.plot.degree_distribution(g), wg.plot.community_flows(g, "vertex")):
        assert [text.get_text() for text in ax.texts] == ["no edges"]
        pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: wg.plot.degree_distribution(EDGES), "must be a wg_dask.Graph"),
        (lambda g: wg.plot.degree_distribution(g, ax=Figure()), "one Matplotlib Axes"),
        (lambda g: wg.plot.community_flows(g, "team"), "no vertex property 'team'"),
        (lambda g: wg.plot.community_flows(g, LABELS, weight="km"), "no edge attribute 'km'"),
        (lambda g: wg.plot.community_flows(g, LABELS, top=51), "the limit is 50"),
        (lambda g: wg.plot.community_flows(g, LABELS, top=0), "at least 1"),
        (lambda g: wg.plot.neighborhood(g, 999), "999 is not a vertex"),
        (lambda g: wg.plot.neighborhood(g, None), "an id or a list"),
        (lambda g: wg.plot.neighborhood(g, range(51), [1]), "at most 50"),
        (lambda g: wg.plot.neighborhood(g, 0, direction="up"), "'out' or 'in'"),
    ],
)
def test_bad_arguments_raise_and_leave_no_figure(call, message):
    figures = pyplot.get_fignums()
    with pytest.raises(wg.WgError, match=message):
        call(graph())
    assert pyplot.get_fignums() == figures


def test_without_matplotlib_the_error_says_what_to_install():
    done = run_python("-c", "import sys, wg_dask as wg; sys.modules['matplotlib'] = None; wg.plot.neighborhood(0, 0)")
    assert "MissingPackageError: wg.plot needs Matplotlib: pip install" in done.stderr
