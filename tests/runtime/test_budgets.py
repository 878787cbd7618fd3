"""Any graph under any budget: the same answers, inside the budget."""

import errno
import gc
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import assert_frames_match, computed, skewed_edges
from wg_dask.runtime import machine, spill
from wg_dask.runtime.block import Block
from wg_dask.runtime.errors import BudgetError, DiskError
from wg_dask.runtime.store import Store, store
from wg_kernels.fold import one_segment

MB = 1 << 20


@pytest.fixture(autouse=True)
def nothing_left_over():
    one_segment.cache_clear()
    gc.collect()


@pytest.fixture
def tier(device):
    return "device" if device == "gpu" else "host"


def people(count):
    return pd.DataFrame({"vertex": np.arange(count), "team": np.arange(count) % 50, "x": np.arange(count) % 7 / 7})


def queries(g):
    value, live = wg.edge("weight") * wg.dst("x"), g.filter(wg.edge("weight") > 0.2)
    yield g.groupby(wg.src("team")).agg(total=value.sum(), n=wg.count())
    yield live.groupby(wg.dst("team")).agg(most=(value + wg.src("x")).max())
    yield live.groupby(wg.src("team"), wg.dst()).agg(total=value.sum())
    yield wg.transform_reduce_e_by_dst_key(
        g, "vertex", lambda s, d, a, b, w: (w, s), edge_value="weight", reduce_op=min
    )
    yield g.degrees()
    yield wg.pagerank(live, tol=0, max_iter=3, dtype="float64")


def answers(g):
    return [computed(query) for query in queries(g)]


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_frames_match(a, b)


def test_edges_eight_times_the_budget_give_the_same_answers(budget, tier):
    edges = skewed_edges(1000, 4 * MB, skew=2)

    def run():
        return answers(wg.Graph.from_edges(edges, weight="weight", vertices=people(1000)))

    expected = run()
    gc.collect()
    with budget(4 * MB):
        wg.memory_stats(reset=True)
        assert_same(run(), expected)
    stats = wg.memory_stats()
    assert stats["moved"]["host_to_device" if tier == "device" else "disk_to_host"] > 6 * 28 * MB
    # An earlier test on a GPU leaves its staging buffers on the host.
    assert stats[tier]["peak"] - store.tiers[tier].buffers <= 4 * MB


@pytest.mark.parametrize("directed", [True, False])
def test_strings_mirroring_and_duplicates_work_in_pieces(budget, directed):
    edges = skewed_edges(500, 150_000, skew=2).astype({"src": str, "dst": str}).assign(kind=["a", "b", None] * 50_000)

    def run():
        g = wg.Graph.from_edges(edges, weight="weight", directed=directed, duplicates="sum")
        kept = wg.Graph.from_edges(edges, attrs=["kind"], directed=directed, duplicates="keep")
        return g.npartitions, [computed(frame) for frame in (g.edges, kept.edges, kept.subgraph(["1", "2", "3"]).edges)]

    (few, expected) = run()
    with budget(MB):
        many, found = run()
    assert (few, many > 10) == (1, True)
    assert_same(found, expected)


def test_a_graph_is_cut_again_when_the_budget_shrinks(budget):
    g = wg.Graph.from_edges(skewed_edges(2000, 500_000), weight="weight", vertices=people(2000))
    expected = answers(g)
    with budget(2 * MB):
        assert max(step.bound for step in wg.explain(next(queries(g))).steps) <= 2 * MB
        assert_same(answers(g), expected)


def test_a_hub_and_its_one_key_may_exceed_the_budget(budget):
    count = 2 * MB
    with budget(2 * MB):
        g = wg.Graph.from_edges({"src": np.zeros(count, np.int32), "dst": np.arange(count, dtype=np.int32) % 100})
        assert computed(g.groupby(wg.src()).agg(total=wg.dst().sum())).to_numpy().tolist() == [
            [0, (np.arange(count) % 100).sum()]
        ]


def test_vertex_vectors_and_keys_may_exceed_the_device(device):
    if device == "cpu":
        pytest.skip("the host must hold a few vertex vectors")
    edges, frame = skewed_edges(400_000, 300_000), people(400_000).assign(team=lambda f: f["vertex"] // 2)
    expected = answers(wg.Graph.from_edges(edges, weight="weight", vertices=frame))
    gc.collect()
    with dask.config.set({"wg-dask.device-memory": MB}):
        g = wg.Graph.from_edges(edges, weight="weight", vertices=frame)
        wg.memory_stats(reset=True)
        assert_same(answers(g), expected)
    assert wg.memory_stats()["device"]["peak"] <= MB


def test_what_fits_stays_resident_and_idle_partitions_are_skipped(budget, tier):
    route = "host_to_device" if tier == "device" else "disk_to_host"
    rng = np.random.default_rng(0)
    edges = {name: rng.integers(1000, size=2 * MB) for name in ("src", "dst")}

    def passes(graph):
        result = graph.groupby(wg.src("team")).agg(total=wg.dst("x").sum())
        for _ in range(8):
            wg.memory_stats(reset=True)
            result.compute(scheduler="sync")
            yield wg.memory_stats()["moved"]

    with budget(5 * MB):
        g = wg.Graph.from_edges(edges, vertices=people(1000))
        moved = list(passes(g))
        assert 3 * MB < moved[-1][route] < 4.5 * MB
        # Only what the build left resident is ever written, and that once.
        assert sum(m["device_to_host"] + m["host_to_disk"] for m in moved) < 5 * MB
    with budget(MB):
        assert list(passes(g.filter((wg.src() < 100) & (wg.dst("x") > 0))))[-1][route] < 1.5 * MB


def test_explain_gives_the_plan_without_running_it(budget, nothing_runs, device):
    with budget(2 * MB):
        g = wg.Graph.from_edges(skewed_edges(1000, MB, skew=1), weight="weight", vertices=people(1000))
        with nothing_runs():
            plan = wg.explain(next(queries(g)).nlargest(3, "total"))
    scan = next(step for step in plan.steps if step.name == "sweep-keys")
    assert (scan.device, plan.budget) == (device, 2 * MB)
    assert scan.bound < MB
    assert MB / g.npartitions <= scan.tile_rows < 1.5 * MB / g.npartitions
    assert 0 < plan.resident < 2 * MB < 6 * MB < plan.streamed
    assert "sweep-keys" in repr(plan)
    with pytest.raises(TypeError, match="not DataFrame"):
        wg.explain(people(1))


def test_a_job_that_cannot_fit_is_refused_before_it_runs(nothing_runs):
    with dask.config.set({"wg-dask.device": "cpu"}):
        g = wg.Graph.from_edges({"src": [0], "dst": [1]}, vertices=range(MB))
        message = r"needs \d+\.\d+ MiB at once, but the host budget is 1.00 MiB: raise wg-dask.host-memory"
        with dask.config.set({"wg-dask.host-memory": "1MiB"}), nothing_runs():
            for call in (wg.pagerank, wg.Graph.degrees):
                with pytest.raises(BudgetError, match=message):
                    call(g)


def test_raising_the_budget_lets_a_refused_job_run():
    with dask.config.set({"wg-dask.device": "cpu"}):
        g = wg.Graph.from_edges({"src": [0], "dst": [1]}, vertices=range(MB))
        with dask.config.set({"wg-dask.host-memory": "22MiB"}), pytest.raises(BudgetError, match="order-by-degree"):
            g.degrees().compute()
        assert g.degrees().compute()["in_degree"].sum() == 1


def spilled(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file() and "lock" not in path.name]


def test_dropping_a_graph_removes_its_files(tmp_path):
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": MB, "temporary-directory": str(tmp_path)}):
        wg.pagerank(wg.Graph.from_edges({"src": [0], "dst": [1]}))  # compiles, which makes garbage
        gc.disable()
        try:
            g = wg.Graph.from_edges(skewed_edges(100, 400_000, skew=1))
            wg.pagerank(g).compute()
            g.groupby(wg.dst()).agg(n=wg.count()).compute()
            assert spilled(tmp_path)
            del g
            assert not spilled(tmp_path)
        finally:
            gc.enable()


def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path, monkeypatch):
    def full(file, array):
        file.write(b"part")
        raise OSError(errno.ENOSPC, "No space left on device")

    with dask.config.set({"wg-dask.device": "cpu", "temporary-directory": str(tmp_path)}, scheduler="sync"):
        g = wg.Graph.from_edges(skewed_edges(100, 400_000, skew=1))
        with dask.config.set({"wg-dask.host-memory": MB}), monkeypatch.context() as patch:
            patch.setattr(spill, "write_array", full)
            with pytest.raises(DiskError, match=r"No space left on device.*temporary-directory"):
                g.degrees().compute()
        assert not spilled(tmp_path)
        assert g.degrees().compute()["in_degree"].sum() == 400_000


def test_stale_blocks_make_way_for_a_new_cycle(monkeypatch):
    fresh = Store()
    for name, value in vars(fresh).items():
        monkeypatch.setattr(store, name, value)
    store.tiers["host"].budget = 4000
    old, new = ([Block(np.zeros(1000, np.uint8)) for _ in range(4)] for _ in range(2))
    for _ in range(3):
        for block in old:
            block.get(machine.cpu())
    for _ in range(3):
        store.make_room("host", 0)
        for block in new:
            block.get(machine.cpu())
    tiers = [block.tier for block in old + new]
    del old, new, block
    assert tiers == ["disk"] * 4 + ["host"] * 4


@pytest.mark.parametrize(
    ("name", "value"), [("device", "tpu"), ("host-memory", "lots"), ("host-memory", 100), ("host-memory", [1])]
)
def test_a_bad_setting_is_named(name, value):
    with dask.config.set({f"wg-dask.{name}": value}), pytest.raises(ValueError, match=f"wg-dask.{name} must be"):
        wg.Graph.from_edges({"src": [0], "dst": [1]})


@pytest.mark.parametrize("directed", [False, True])
def test_full_partitions_can_be_copied_with_more_columns_and_arcs(budget, directed):
    """An unweighted graph has the longest partitions, and these calls add a column to each arc and mirror it."""

    def answers():
        g = wg.Graph.from_edges(skewed_edges(5000, 203_000, skew=1), directed=directed)
        sample = wg.sample_neighbors(g, [0, 1], [5, 5], direction="in", seed=0)
        return sample.to_frame(), wg.clustering(g).compute(), wg.louvain(g, max_level=1, tol=1).compute()

    with budget(4 * MB):
        found = answers()
    assert_same(found, answers())
