from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest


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
