"""Quantised rows with their scales apart give what those with the scale in the row do."""

import numpy as np
import pytest

import wg_dask as wg
from tests.support import assert_same, on_host
from wg_dask.tensor import shard


@pytest.fixture
def tensors(device, monkeypatch):
    def make(width, kind):
        values = np.random.default_rng(width).normal(size=(6000, width)) * np.logspace(-9, 4, 6000)[:, None]
        with monkeypatch.context() as patch:
            patch.setattr(shard, "has_room_for_scales", lambda *arguments: False)
            plain = wg.Tensor.from_array(values, "float32", location="host", quantize=kind)
        if device == "cpu":
            monkeypatch.setattr(shard, "has_room_for_scales", lambda *arguments: True)
        return wg.Tensor.from_array(values, "float32", location="host", quantize=kind), plain

    return make


@pytest.mark.parametrize(("width", "kind"), [(128, "int8"), (1, "int8"), (131, "int8"), (33, "int4"), (512, "int4")])
def test_gathers_are_the_same(tensors, target, launches, width, kind):
    (t, plain), rng = tensors(width, kind), np.random.default_rng(0)
    for count, dtype in [(7, None), (5000, None), (4500, None), (5000, "bfloat16"), (100, "float64")]:
        ids = rng.integers(-1, len(t), count)
        for given in (target.xp.asarray(ids), ids.astype(np.int32)):
            found, expected = (on_host(one.gather(given, dtype).view("u2")) for one in (t, plain))
            assert_same(found, expected)
        assert_same(*(on_host(one[10:, -1:].gather(target.xp.asarray(ids // 2))) for one in (t, plain)))
        for bad in (-2, len(t)):
            with pytest.raises(IndexError, match=f"is {bad}"):
                t.gather(target.xp.asarray(np.r_[ids[1:], bad]), dtype)
    assert launches["_expand"]


def test_saves_and_caches_are_the_same(tensors, target, tmp_path):
    t, plain = tensors(128, "int8")
    expected = plain.compute()
    t.save(tmp_path)
    for copy in (t, wg.Tensor.open(tmp_path, "host"), wg.Tensor.open(tmp_path, "disk")):
        assert_same(copy.compute(), expected)
        e = wg.Embedding(copy, cache=wg.Cache(0.2, "readonly"))
        for seed in range(3):
            ids = np.random.default_rng(seed).integers(len(t), size=5000)
            assert_same(on_host(e.gather(target.xp.asarray(ids))), expected[ids])
