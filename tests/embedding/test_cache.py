import numpy as np
import pytest

import wg_dask as wg
from tests.support import assert_same


@pytest.fixture(params=["host", "disk"])
def slow(request, device):
    if (device, request.param) == ("cpu", "host"):
        assert wg.Embedding((100, 4), cache=wg.Cache(), location="host").cache_stats().capacity == 0
        return "disk"
    return request.param


def test_it_follows_a_hot_set_that_moves(target, slow):
    rng, e = np.random.default_rng(0), wg.Embedding((20_000, 8), cache=wg.Cache(0.1), location=slow)
    table = e.compute()
    assert e.cache_stats().capacity == 2000
    for hot in rng.permutation(20_000)[:3000].reshape(3, 1000):
        rates = []
        for _ in range(40):
            # A fifth of each batch is a scan that must not wash the hot rows out.
            ids = np.concatenate([rng.choice(hot, 1600), rng.integers(20_000, size=400)])
            assert_same(e.gather(target.xp.asarray(ids)), table[ids])
            rates.append(e.cache_stats(reset=True).hit_rate)
        assert rates[0] < 0.3
        assert rates[-1] > 0.78


def test_readwrite_holds_changes_back_and_readonly_does_not(device):
    def written(access):
        e, ids = wg.Embedding((1000, 8), wg.Adam(0.1), wg.Cache(0.5, access), "disk"), np.arange(20)
        e.apply_gradients(ids, np.ones((20, 8)))
        e.writeback()
        wg.memory_stats(reset=True)
        for _ in range(3):
            e.apply_gradients(ids, np.ones((20, 8)))
        during = wg.memory_stats(reset=True)["moved"]
        e.writeback()
        assert not during["disk_to_host"]
        return during["host_to_disk"], wg.memory_stats()["moved"]["host_to_disk"]

    rows = 20 * 4 * (8 + 24)
    assert (written("readwrite"), written("readonly")) == ((0, rows), (3 * rows, 0))


def test_dropping_empties_it(slow):
    e = wg.Embedding((1000, 8), cache=wg.Cache(0.5), location=slow)
    for _ in range(2):
        e.gather([1, 2, -1])
    e.table.scatter([1], np.ones((1, 8)))
    e.drop_cache()
    assert e.gather([1]).tolist() == [[1] * 8]
    assert e.cache_stats()[1:] == (2, 3)


def test_writes_through_local_memory_are_seen(slow):
    e = wg.Embedding((100, 2), wg.SGD(1), wg.Cache(1), slow)
    e.gather([4])
    e.table.scatter([4], [[1, 2]])
    row = e.table.local()[4]
    assert row.tolist() == e.gather([4])[0].tolist() == [1, 2]
    row[:] = 7
    e.apply_gradients([4], [[1, 1]])
    assert row.tolist() == e.gather([4])[0].tolist() == [6, 6]
    del row
    e.cache_stats(reset=True)
    assert e.gather([4]).tolist() == e.gather([4]).tolist() == [[6, 6]]
    assert e.cache_stats().hits == 1


def test_a_shared_tensor_stays_current_and_open(slow):
    t = wg.Tensor.zeros((100, 2), location=slow)
    for total in (-1, -2):
        with wg.Embedding(t, wg.SGD(1), wg.Cache(1)) as e:
            e.apply_gradients([4], [[1, 1]])
            assert t.gather([4]).tolist() == [[total] * 2]
        assert t.compute()[4].tolist() == [total] * 2
    with pytest.raises(ValueError, match="closed"):
        e.gather([0])


def test_quantised_rows_are_cached_as_they_are_stored(slow):
    t = wg.Tensor.from_array(np.random.default_rng(0).normal(size=(500, 9)), location=slow, quantize="int4")
    e, expected = wg.Embedding(t, cache=wg.Cache(0.2, "readonly")), t.compute()
    for _ in range(2):
        assert_same(e.gather(np.arange(30)), expected[:30])
    assert e.cache_stats().hits == 30


def test_a_cache_past_the_budget_is_refused(slow, budget):
    with budget("1MB"), pytest.raises(MemoryError, match=r"a cache with ratio=0\.9"):
        wg.Embedding((10_000, 64), cache=wg.Cache(0.9), location=slow)


@pytest.mark.parametrize("cache", [None, wg.Cache(0.1), wg.Cache(0.1, "readonly")], ids=str)
def test_repeated_gathers_see_every_write_and_every_bad_id(target, slow, cache):
    rng, put, e = np.random.default_rng(0), target.xp.asarray, wg.Embedding((30_000, 12), cache=cache, location=slow)
    model = np.concatenate([e.compute(), np.zeros((1, 12), np.float32)])
    for round_ in range(24):
        ids = (
            rng.zipf(1.1, rng.integers(4097, 8193) * [1, 1, 9][round_ % 3]) * (1 + round_ // 4 * 6) % 30_001 - 1
        ).astype(np.int32)
        assert_same(e.gather(put(ids)), model[ids])
        if round_ % 5 == 3:
            written = np.unique(ids[ids >= 0])
            model[written] += 1
            e.table.scatter(put(written), put(model[written]))
        if round_ == 16:
            e.writeback()
        if round_ == 20:
            memory = e.table.local()
        if round_ > 20:
            memory[:100] = model[:100] = round_
        ids[-1] = [30_000, -2][round_ % 2]
        with pytest.raises(IndexError):
            e.gather(put(ids))
    assert_same(e.compute(), model[:-1])


def test_memory_that_was_handed_out_before_the_cache_came_stays_true(slow, device):
    t = wg.Tensor.zeros((8, 1), location=slow)
    memory, e = t.local(), wg.Embedding(t, wg.SGD(1), wg.Cache(1))
    e.gather([0, 1])
    memory[0] = 5
    e.apply_gradients([1], [[1]])
    assert e.gather([0, 1]).tolist() == memory[:2].tolist() == [[5], [-1]]
    if device == "gpu":
        array = np.ones((8, 1))
        with pytest.raises(ValueError, match="make it read-only"):
            wg.Embedding(wg.Tensor.from_array(array, copy=False), cache=wg.Cache(1))
        array.flags.writeable = False
        e = wg.Embedding(wg.Tensor.from_array(array, copy=False), cache=wg.Cache(1))
        assert (e.gather([3]).item(), e.gather([3]).item(), e.cache_stats().hits) == (1, 1, 1)
