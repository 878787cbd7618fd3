import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import on_host


def lists(arrays):
    return [array.tolist() for array in arrays]


def test_the_documented_examples():
    assert lists(wg.append_unique([7, 2], [5, 2, 5, 1])) == [[7, 2, 5, 1], [2, 1, 2, 3]]
    assert lists(wg.add_self_loops([0, 1, 1], [0])) == [[0, 2, 3], [0, 0, 1]]


@pytest.mark.parametrize(("known", "count"), [(0, 0), (0, 5), (5, 0), (1000, 300_000)])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_append_unique_keeps_first_appearances(target, known, count, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    pool = np.concatenate(
        [np.array([limits.min, limits.max, 0], dtype), rng.integers(limits.min, limits.max, 90_000, dtype)]
    )
    targets, neighbors = pd.unique(pool)[:known], pool[rng.zipf(1.1, count) % len(pool)]
    unique, mapping = wg.append_unique(target.xp.asarray(targets), target.xp.asarray(neighbors))
    codes, expected = pd.factorize(np.concatenate([targets, neighbors]))
    assert (type(unique), unique.dtype) == (target.array_type, dtype)
    assert np.array_equal(on_host(unique), expected)
    assert np.array_equal(on_host(mapping), codes[known:])


def test_repeated_targets_keep_their_places():
    assert lists(wg.append_unique([4, 4, 1], np.array([1, 4, 2**40]))) == [[4, 4, 1, 2**40], [2, 0, 3]]


def test_add_self_loops_widens_what_would_overflow(target):
    rng = np.random.default_rng(0)
    rows = [rng.integers(100, size=size).tolist() for size in rng.integers(2, size=200)]
    indptr, indices = np.cumsum([0, *map(len, rows)]).astype(np.int8), np.array(sum(rows, []), np.int8)  # noqa: RUF017
    found, columns = lists(wg.add_self_loops(target.xp.asarray(indptr), target.xp.asarray(indices)))
    assert [columns[a:b] for a, b in zip(found, found[1:], strict=False)] == [[i, *row] for i, row in enumerate(rows)]  # noqa: RUF007
    assert lists(wg.add_self_loops([0], [])) == [[0], []]


def test_bad_arguments():
    for indptr in ([], [1, 1], [0, 2], [0, 2, 1]):
        with pytest.raises(ValueError, match="indptr must rise"):
            wg.add_self_loops(indptr, [0])
    with pytest.raises(TypeError, match="neighbors must be"):
        wg.append_unique([1], [1.5])
    with pytest.raises(TypeError, match="no integer type spans"):
        wg.append_unique(np.array([1], np.uint64), [-1])
