from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from wg_kernels.rows.groups import Groups
from wg_kernels.rows.move import Rows, move
from wg_kernels.rows.order import in_order
from wg_kernels.targets.base import to_numpy


def test_uploads_of_any_size_arrive_whole(target):
    for size in (0, 1, 2**20 + 1, 3 * 2**23 + 5):
        values = np.arange(size, dtype=np.int32)
        assert (target.copy_to_host(target.asarray(values)) == values).all()


def test_pinned_copies_survive_many_threads_making_and_dropping_them(target):
    if target.name == "cpu":
        pytest.skip("needs a GPU")
    from wg_kernels.targets.pinned import download, is_pinned

    def churn(seed):
        with target.active():
            for value in range(seed * 100, seed * 100 + 100):
                (copy,) = download([target.xp.full(50_000, value)])
                back = target.asarray(copy)
                assert is_pinned(copy)
                assert (copy == value).all()
                del copy
                assert (back == value).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))


def test_rows_put_in_order_come_from_the_table_or_the_cache(target):
    rng, xp = np.random.default_rng(0), target.xp
    table, cache = (rng.integers(256, size=(rows, 20), dtype=np.uint8) for rows in (50_000, 9))
    ids = rng.integers(-1, 50_000, 200_000)
    lines = np.where(ids % 3 == 0, ids % 9, -1)
    reads, writes = in_order(target, xp.asarray(ids), len(table), None, xp.asarray(lines))
    crossing = to_numpy(reads)[to_numpy(reads) >= 0]
    assert len(crossing) == ((lines < 0) & (ids >= 0)).sum()
    assert (np.diff(crossing // 32) >= 0).all()
    out, source = xp.ones((len(ids), 20), np.uint8), Rows.of_bytes(xp.asarray(table))
    move(target, source, Rows.of_bytes(out), reads, writes, far=True, cached=xp.asarray(cache.ravel()))
    assert np.array_equal(to_numpy(out), np.where(lines[:, None] >= 0, cache[lines], table[ids] * (ids >= 0)[:, None]))


def test_repeats_are_told_from_the_ids_that_they_follow(target):
    ids, groups = np.random.default_rng(0).zipf(1.3, 100_000) % 5000 - 1, Groups(target, 100_000)
    own, copied = map(to_numpy, groups.repeats(target.xp.asarray(ids), 5000, target.flags(1)[0]))
    assert np.array_equal(np.maximum(own, copied), np.arange(len(ids)))
    assert sorted(ids[(own >= 0) & (ids >= 0)]) == sorted(set(ids) - {-1})
    leaders = to_numpy(groups.leaders)[copied >= 0]
    assert (own[leaders] >= 0).all()
    assert np.array_equal(ids[leaders], ids[copied >= 0])
