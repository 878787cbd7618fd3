import numpy as np
import pytest

from wg_kernels import lookup
from wg_kernels.buckets import sorted_copy
from wg_kernels.targets.base import to_numpy


@pytest.mark.parametrize("count", [0, 1, 1000, 600_001])
@pytest.mark.parametrize("bits", [1, 30, 62])
def test_sorting_is_stable_at_any_width(target, count, bits):
    rng = np.random.default_rng(bits)
    keys = rng.choice(rng.integers(2**bits, size=count // 3 + 1, dtype=np.uint64), count)
    ordered, order = map(to_numpy, target.sort_with_order(target.asarray(keys), bits))
    assert (order == np.argsort(keys, kind="stable")).all()
    assert (ordered == keys[order]).all()
    copy = target.asarray(keys.copy())
    target.sort(copy)
    assert (to_numpy(copy) == ordered).all()


@pytest.mark.parametrize("bits", [2, 20, 36, 41, 62])
@pytest.mark.parametrize("skew", [1, 30])
def test_a_sorted_copy_leaves_the_keys_alone(target, bits, skew):
    keys = (np.random.default_rng(bits).random(2_200_003) ** skew * 2**bits).astype(np.uint64)
    keys[:2] = 2**bits - 1, 0
    given = target.asarray(keys.copy())
    assert np.array_equal(to_numpy(sorted_copy(target, given, bits)), np.sort(keys))
    assert np.array_equal(to_numpy(given), keys)


IDS = {
    "dense": np.arange(-300, 300, 2, dtype=np.int32),
    "whole int8": np.arange(-128, 128).astype(np.int8),
    "gapped": np.random.default_rng(0).integers(-(2**62), 2**62, 500),
    "clumped": np.r_[np.arange(1000), 2**63 - 1, -(2**63)],
    "unsigned": np.array([0, 5, 2**63, 2**64 - 1], np.uint64),
    "high and dense": np.uint64(2**64 - 1) - np.arange(50, dtype=np.uint64),
    "one": np.array([9]),
}


@pytest.mark.parametrize("name", IDS)
def test_ids_are_found_and_ranked(target, name):
    values = np.random.default_rng(1).choice(IDS[name], 5000)
    expected = np.unique(values)
    ids = lookup.distinct(target, [target.asarray(half) for half in np.split(values, 2)])
    assert to_numpy(ids).dtype == values.dtype
    assert (to_numpy(ids) == expected).all()
    wanted = np.r_[values, values + values.dtype.type(1), values - values.dtype.type(1)]
    ranks = lookup.rank_integers(target, target.asarray(wanted), ids, lookup.make_directory(target, ids))
    assert (to_numpy(ranks) == np.where(np.isin(wanted, expected), np.searchsorted(expected, wanted), -1)).all()
