"""A gather like the last one is played again, and any other is told apart from it."""

import gc
import weakref

import numpy as np
import pytest
import torch

import wg_dask as wg
from wg_dask.ops.interchange import take
from wg_dask.tensor import shortcuts
from wg_kernels.targets.base import to_numpy

MODEL = np.arange(300, dtype=np.float32).reshape(100, 3)


@pytest.fixture(params=["own", "torch"])
def put(request, target):
    place = "cuda" if target.name == "gpu" else "cpu"
    return target.xp.asarray if request.param == "own" else lambda ids: torch.as_tensor(ids, device=place)


@pytest.fixture
def warm(put):
    t = wg.Tensor.from_array(MODEL)
    for _ in range(2):
        t.gather(put(np.arange(12)))
    return t


def test_like_ids_are_looked_up_no_more(warm, put, monkeypatch):
    monkeypatch.setattr(shortcuts, "take", lambda *arguments: pytest.fail("a shortcut was looked for"))
    for count in (9, 16):
        ids = np.arange(count) * 5
        assert np.array_equal(to_numpy(take(warm.gather(put(ids)))), MODEL[ids])


@pytest.mark.parametrize(
    "change",
    [
        lambda put, ids: put(ids.astype(np.int32)),
        lambda put, ids: put(ids.reshape(12, 1)),
        lambda put, ids: put(ids.repeat(2))[::2],
        lambda put, ids: put(np.tile(ids, 4)),
        lambda put, ids: put(ids[:0]),
        lambda put, ids: ids,
        lambda put, ids: torch.as_tensor(ids),
    ],
)
def test_other_ids_get_their_own_rows(warm, put, change):
    ids = change(put, np.arange(12) * 7)
    found = warm.gather(ids)
    assert type(found) is type(ids)
    assert np.array_equal(to_numpy(take(found)), MODEL[to_numpy(take(ids))])


def test_errors_writes_and_dtypes_are_not_missed(warm, put):
    ids = put(np.arange(12))
    with pytest.raises(IndexError, match="is 100"):
        warm.gather(put(np.arange(12) + 89))
    assert take(warm.gather(ids, "float64")).dtype == np.float64
    warm.scatter([0], [[7, 7, 7]])
    assert warm.gather(ids)[0].tolist() == [7, 7, 7]
    warm.close()
    with pytest.raises(ValueError, match="closed"):
        warm.gather(ids)


def test_the_rows_go_with_the_tensor_at_once(put):
    t = wg.Tensor.from_array(MODEL)
    for _ in range(3):
        t.gather(put(np.arange(12)))
    shard = weakref.ref(t._view.whole.shard(0))
    gc.disable()
    try:
        del t
        assert shard() is None
    finally:
        gc.enable()
