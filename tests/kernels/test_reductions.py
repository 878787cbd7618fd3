import numpy as np
import pandas as pd
import pytest

from wg_kernels import pieces
from wg_kernels.arrays import arrays_in
from wg_kernels.by_table import reduce_in_table
from wg_kernels.fold import Fold, one_segment
from wg_kernels.reducers import componentwise, lexicographic, without_identity
from wg_kernels.targets.base import to_numpy
from wg_kernels.terms import ELEMENT, apply, load, scalar

INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
SIZES = [0, 1, 2, 4, 5, 31, 32, 33, 128, 129, 0, 2047, 2048, 2049, 3, 50_000, 1]


@pytest.mark.parametrize("longest", [2, 2048])
@pytest.mark.parametrize("tuned_for", ["cpu", "gpu"])
def test_segments_of_every_size_fold_as_pandas_groups_do(target, tuned_for, longest, monkeypatch):
    monkeypatch.setattr(pieces, "LONGEST_PIECE", longest)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"segment": np.repeat(np.arange(len(SIZES)), SIZES)})
    frame["a"], frame["b"] = rng.integers(-5, 5, len(frame)), rng.random(len(frame))
    plan = pieces.plan_pieces(target, target.asarray(np.cumsum([0, *SIZES])), tuned_for)
    a, b = (load(target.asarray(frame[name].to_numpy()), ELEMENT) for name in "ab")
    guards, live = [apply("not_equal", a, scalar(0, INT64))], frame[frame["a"] != 0]

    reducer = componentwise(["add", "maximum"], [INT64, FLOAT64])
    states = reducer.blank(target, len(SIZES))
    Fold([a, b], reducer, guards)(target, plan, states)
    groups = live.groupby("segment")
    assert to_numpy(states[0]).tolist() == groups["a"].sum().reindex(range(len(SIZES)), fill_value=0).tolist()
    assert to_numpy(states[1]).tolist() == groups["b"].max().reindex(range(len(SIZES)), fill_value=-np.inf).tolist()

    reducer = without_identity(lexicographic("minimum"), [INT64, FLOAT64])
    states = reducer.blank(target, len(SIZES))
    Fold([a, b, scalar(True, bool)], reducer, guards)(target, plan, states)
    first, (least_a, least_b, seen) = live.sort_values(["a", "b"]).groupby("segment").first(), map(to_numpy, states)
    assert np.flatnonzero(seen).tolist() == first.index.tolist()
    assert (least_a[seen].tolist(), least_b[seen].tolist()) == (first["a"].tolist(), first["b"].tolist())


def test_long_rows_that_run_in_the_order_of_their_columns_keep_their_own_sums(target):
    rng = np.random.default_rng(0)
    sizes = rng.permutation(np.r_[SIZES, rng.integers(1, 400, 500), np.ones(pieces.FEW_SEGMENTS, int)])
    rows = np.repeat(np.arange(len(sizes)), sizes)
    columns = np.sort(rows << 20 | rng.integers(1 << 20, size=len(rows))).astype(np.int32) & 0xFFFFF
    given = target.asarray(columns)
    plan = pieces.plan_pieces(target, target.asarray(np.cumsum([0, *sizes])), "gpu", columns=given)
    assert (np.diff(columns[to_numpy(plan.hubs.starts + plan.hubs.sizes // 2)]) >= 0).all()
    assert sum(array.nbytes for array in arrays_in(plan)) <= pieces.plan_bytes(len(sizes), len(rows), of_arcs=True)
    reducer = componentwise(["add"], [INT64])
    Fold([load(given, ELEMENT)], reducer)(target, plan, states := reducer.blank(target, len(sizes)))
    assert to_numpy(states[0]).tolist() == np.bincount(rows, columns, len(sizes)).tolist()


def test_a_plan_does_not_grow_with_the_length_of_a_hub(target):
    plan = pieces.plan_pieces(target, target.asarray(np.array([0, 2**40])))
    assert len(plan.hubs.starts) <= pieces.MOST_HUB_PIECES
    assert int(plan.hubs.sizes.sum()) == 2**40


@pytest.mark.parametrize(("bound", "most_slots"), [(7, 2**20), (2**40, 2**20), (2**40, 256), (5000, 256), (2**62, 512)])
def test_a_table_takes_any_keys_in_any_room(target, bound, most_slots):
    rng = np.random.default_rng(0)
    keys = rng.choice(np.r_[rng.integers(bound, size=1500), 0, bound - 1], 200_000)
    frame = pd.DataFrame({"key": keys, "n": rng.integers(-9, 9, len(keys)), "x": rng.normal(size=len(keys))})
    key, n, x = (load(target.asarray(frame[name].to_numpy()), ELEMENT) for name in frame)
    reducer = componentwise(["add", "add", "minimum", "maximum"], [INT64, FLOAT64, FLOAT64, INT64])
    plan = one_segment(target, len(frame))
    found, states = reduce_in_table(target, plan, key, bound, [n, x, x, n], reducer, [], most_slots)
    expected = frame.groupby("key").agg(a=("n", "sum"), b=("x", "sum"), c=("x", "min"), d=("n", "max"))
    assert to_numpy(found).tolist() == expected.index.tolist()
    for state, name in zip(states, expected, strict=True):
        np.testing.assert_allclose(to_numpy(state), expected[name], rtol=1e-9)
