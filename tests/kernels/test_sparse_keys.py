import numpy as np
import pandas as pd
import pytest

from wg_kernels import by_table
from wg_kernels.fold import one_segment
from wg_kernels.reducers import componentwise
from wg_kernels.targets.base import to_numpy
from wg_kernels.terms import ELEMENT, apply, load, scalar


@pytest.mark.parametrize("most_slots", [2**20, 1024])
def test_keys_that_seldom_repeat_are_sorted_after_one_table(target, most_slots, monkeypatch):
    rng, count, tables, fill = np.random.default_rng(0), 20_000, [], by_table._fill_table
    monkeypatch.setattr(by_table, "FIRST_BITS", 10)
    monkeypatch.setattr(by_table, "_fill_table", lambda *arguments: tables.append(1) or fill(*arguments))
    # One key has more elements than there is room for.
    keys = np.where(rng.random(count) < 0.2, 77, rng.integers(30_000, size=count) << 25)
    frame = pd.DataFrame({"key": keys, "n": rng.integers(-9, 9, count), "x": rng.normal(size=count)})
    key, n, x = (load(target.asarray(frame[name].to_numpy()), ELEMENT) for name in frame)
    reducer, guards = componentwise(["add", "minimum"], [n.dtype, x.dtype]), [apply("not_equal", n, scalar(0, n.dtype))]
    found, states = by_table.reduce_in_table(
        target, one_segment(target, count), key, 2**40, [n, x], reducer, guards, most_slots, elements=count
    )
    expected = frame[frame["n"] != 0].groupby("key").agg({"n": "sum", "x": "min"}).reset_index()
    assert [to_numpy(array).tolist() for array in (found, *states)] == [expected[name].tolist() for name in expected]
    assert len(tables) == 1
