import re
from xml.etree import ElementTree

import dask
import numpy as np
import pytest
from dask.utils import format_bytes
from distributed import Client

import wg_dask as wg
from tests.support import skewed_edges
from wg_dask.runtime import remote

MARKUP = '<img src="x" onerror=alert(1)>&amp;$a$'
TAGS = {"div", "span", "b", "table", "tr", "td", "th", "details", "summary"}


@pytest.fixture
def shown(nothing_runs):
    """An object's view as plain text, once it is seen to be well formed and to have run nothing."""

    def show(thing):
        with nothing_runs():
            root = ElementTree.fromstring(thing._repr_html_())
        assert {element.tag for element in root.iter()} <= TAGS
        return re.sub(r"\s+", " ", " ".join(root.itertext()))

    return show


def test_a_graph_shows_its_size_columns_and_partitions(device, shown):
    g = wg.Graph.from_edges(skewed_edges(50, 1200), weight="weight", vertices=range(50), npartitions=3)
    text = shown(g.join({"vertex": [0], "team": ["a"]}, fill_value=float("nan")))
    for part in ("vertices 50", "edges 1,200", "team strings, with nulls", "weight float32", "Partitions (3)"):
        assert part in text
    assert ("■ device" if device == "gpu" else "■ host") in text


def test_edges_that_would_have_to_be_counted_are_not(shown):
    g = wg.Graph.from_edges({"src": [1, 2, 3], "dst": [2, 3, 3]}).filter(wg.src() != wg.dst())
    assert "stored arcs 3" in shown(g) and "filter" in shown(g) and "edges" not in shown(g)
    assert g.num_edges == 2
    assert "edges 2" in shown(g)


def test_an_opened_graph_and_lazy_properties_stay_unloaded(shown, tmp_path):
    g = wg.Graph.from_edges(skewed_edges(50, 1200))
    g.save(tmp_path)
    opened = wg.Graph.open(tmp_path)
    assert re.findall(r"■ (\D+) ", shown(opened)) == ["not loaded"]
    assert "not loaded" not in shown(opened.persist())
    assert "not loaded" in shown(wg.primitives.assign(g, x=1.0))


def test_a_spilled_graph_shows_the_disk_and_stays_there(shown):
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": "2MB"}):
        g = wg.Graph.from_edges(skewed_edges(500, 300_000), weight="weight")
        moved = wg.memory_stats()["moved"]
        assert "■ disk" in shown(g) and f"and {g.npartitions - 16} more" in shown(g)
        assert wg.memory_stats()["moved"] == moved


def test_tensors_views_and_closed_ones(shown):
    t = wg.Tensor.zeros((1000, 8), location="disk", npartitions=3)
    assert f"■ disk {format_bytes(32_000)}" in shown(t) and "2 332 " in shown(t)
    assert f"■ disk {format_bytes(80)}" in shown(t[10:20, 2:4]) and "(1000, 8) at (10, 2)" in shown(t[10:20, 2:4])
    quantised = wg.Tensor.from_array(np.ones((100, 64), "float32"), quantize="int4")
    assert "stored as int4" in shown(quantised) and format_bytes(quantised.nbytes) in shown(quantised)
    assert "■" not in shown(wg.Tensor.zeros(0))
    t.close()
    assert "closed" in shown(t[:5]) and "■" not in shown(t)


def test_the_view_of_many_shards_is_short():
    assert len(wg.Tensor.zeros(1 << 16, npartitions=1 << 16)._repr_html_()) < 15_000


def test_an_embedding_counts_its_states(shown):
    e = wg.Embedding((1000, 8), wg.AdaGrad(lr=0.5), wg.Cache(0.25), "disk")
    assert all(part in shown(e) for part in (f"■ disk {format_bytes(64_000)}", "AdaGrad(lr=0.5", "ratio=0.25"))
    shared = wg.Embedding(e.table)
    shared.close()
    assert "closed" in shown(shared) and "closed" not in shown(e)


def test_users_text_stays_text(shown, tmp_path):
    g = wg.Graph.from_edges({"src": [1], "dst": [2], MARKUP: [MARKUP]}, attrs=[MARKUP])
    assert shown(g.join({"vertex": [1, 2], MARKUP: [0, 0]})).count(MARKUP) == 2
    assert MARKUP in shown(g.filter(wg.edge(MARKUP) == "a")).partition("■")[0]
    t = wg.Tensor.zeros(3)
    t.save(tmp_path / "<b>&")
    assert "<b>&" in shown(t)


def test_on_a_cluster_no_worker_is_asked(two_workers, shown, monkeypatch):
    with Client(two_workers) as client, dask.config.set({"wg-dask.device": "cpu"}):
        things = wg.Graph.from_edges(skewed_edges(50, 1200)), wg.Tensor.zeros(10), wg.Embedding((10, 2), wg.Adam(0.1))
        workers = list(client.nthreads())
        with monkeypatch.context() as patch:
            for owner, name in ((client, "_send_to_scheduler"), (client, "sync"), (remote, "_replies")):
                patch.setattr(owner, name, lambda *arguments, **options: pytest.fail("the cluster was asked"))
            assert all(worker in shown(thing) for thing in things for worker in workers)
    assert all("cluster closed" in shown(thing) for thing in things)
