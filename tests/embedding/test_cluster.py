"""Shards on real workers."""

import gc
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, secede

import wg_dask as wg
from tests.embedding.model import Model
from tests.support import LOCATIONS, assert_same

pytestmark = pytest.mark.xdist_group("cluster")
TABLE = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)


@pytest.mark.parametrize("location", LOCATIONS)
def test_training_on_workers_matches_the_model(client, location, tmp_path):
    rng, e = np.random.default_rng(0), wg.Embedding(TABLE, wg.Adam(0.1), wg.Cache(0.5), location, npartitions=3)
    model = Model(TABLE, e.optimizer)
    for _ in range(3):
        ids, gradients = rng.integers(-1, 50, 80), rng.normal(size=(80, 6)).astype(np.float32)
        e.apply_gradients(ids, gradients)
        model.step(ids, gradients)
    with pytest.raises(IndexError):
        e.apply_gradients([0, 49, 50], np.ones((3, 6)))
    model.assert_matches(e)
    assert e.nearest(model.table[[3, 44]], 1)[0].tolist() == [[3], [44]]
    e.save(tmp_path / "e")
    model.assert_matches(wg.Embedding.open(tmp_path / "e", location))
    e.to_wholegraph(tmp_path / "w", parts=2)
    model.assert_matches(wg.Embedding.from_wholegraph(tmp_path / "w", 6, "float32", e.optimizer))


def test_reads_writes_and_lazy_reads(client):
    t, model, ids = (
        wg.Tensor.from_array(da.from_array(TABLE, 7), sharing="distributed", npartitions=[10, 0, 40]),
        TABLE.copy(),
        [49, 0, 9, 0],
    )
    assert t.sharing == "distributed"
    lazy = t.gather(da.from_array(np.array(ids), 3))
    assert_same(lazy.compute(), model[ids])
    assert_same(t[5:, 2].to_dask_array().compute(), model[5:, 2])
    client.submit(lambda handle: handle[8:].scatter([0, 41, 0], [[1] * 6, [2] * 6, [3] * 6]), t).result()
    model[8], model[49] = 3, 2
    assert_same(t.gather(ids), model[ids])
    assert_same(t.compute(), model)
    with pytest.raises(RuntimeError, match="written to since"):
        lazy.compute()
    assert (
        client.submit(lambda handle: handle.local(0).tolist(), t, workers=[min(client.nthreads())]).result()
        == model[:10].tolist()
    )


def test_a_tensor_made_before_the_client_can_be_read_lazily(cluster):
    t = wg.Tensor.from_array(TABLE, npartitions=2)
    with Client(cluster):
        assert_same(t.gather(da.arange(50, chunks=20)).compute(), TABLE)
        assert_same(t.to_dask_array().compute(), TABLE)
        assert_same(t.compute(), TABLE)


def disk_in_use():
    from wg_dask.runtime.store import store

    return store.tiers["disk"].held


def test_workers_free_a_shard_that_is_closed_dropped_or_orphaned(cluster):
    def on_disk(observer):
        return sum(observer.run(disk_in_use).values())

    def wait_until_free(observer):
        deadline = time.monotonic() + 20
        while on_disk(observer) > before:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with Client(cluster, set_as_default=False) as observer:
        with Client(cluster):
            wg.Tensor.zeros(1).close()
            before = on_disk(observer)
            tensors = [wg.Tensor.zeros((1000, 10), location="disk") for _ in range(2)]
            assert on_disk(observer) == before + 80_000
            tensors[0].close()
            assert on_disk(observer) == before + 40_000
            del tensors
            gc.collect()
            wait_until_free(observer)
            orphan = wg.Tensor.zeros((1000, 10), location="disk")
        wait_until_free(observer)
    with pytest.raises(RuntimeError, match="closed or not in use"):
        orphan.gather([0])
    orphan.close()


def test_waiting_tasks_keep_the_shards_of_a_dropped_tensor(client):
    def late(ids):
        """It gives up its thread, of which a worker may have only one."""
        secede()
        Event("gate").wait()
        return ids

    gate, ids = Event("gate"), da.arange(50, chunks=25).map_blocks(late, meta=np.zeros(0, int))
    before = sum(client.run(disk_in_use).values())
    rows = wg.Tensor.from_array(TABLE, location="disk").gather(ids).persist()
    total = client.compute(wg.Tensor.from_array(TABLE, location="disk").to_dask_array().sum())
    g = wg.Graph.from_edges({"src": np.arange(50), "dst": np.arange(50)})
    frame = wg.sample_neighbors(g, ids, [1]).to_frame().persist()
    del g
    gc.collect()
    time.sleep(0.5)
    gate.set()
    assert_same(rows.compute(), TABLE)
    assert (total.result(), len(frame.compute())) == (pytest.approx(TABLE.sum(), rel=1e-5), 50)
    deadline = time.monotonic() + 20
    while sum(client.run(disk_in_use).values()) > before:
        assert time.monotonic() < deadline
        time.sleep(0.05)
