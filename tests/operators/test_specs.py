import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import wg_dask as wg
from tests.operators.examples import blend, evens, near, points

ranges = st.lists(st.integers(-6, 6), min_size=2, max_size=2).map(lambda ends: wg.Range(*sorted(ends)))


@given(ranges, ranges, st.sampled_from(["a + b", "a - b", "a * b", "3 - a", "a // 4", "a // -2"]))
def test_arithmetic_on_ranges_is_tight(a, b, formula):
    values = [eval(formula, {"a": i, "b": j}) for i in range(a.lo, a.hi + 1) for j in range(b.lo, b.hi + 1)]
    assert eval(formula, {"a": a, "b": b}) == wg.Range(min(values), max(values))


@given(mutually_broadcastable_shapes(num_shapes=3, min_side=0))
def test_broadcasting_and_promotion_are_numpys(shapes):
    specs = map(wg.TensorSpec, shapes.input_shapes, ["int16", "uint8", "float16"])
    assert wg.TensorSpec.broadcast(*specs) == wg.TensorSpec(shapes.result_shape, "float32")


def test_stored_shapes_and_sizes():
    assert wg.TensorSpec((7, 9), float).expand_dims("0110").shape == (7, 1, 1, 9)
    assert [wg.TensorSpec((n,), kind).max_nbytes for n, kind in [(5, "int4"), (9, "bit"), (5, "bfloat16")]] == [
        3,
        2,
        10,
    ]
    padded, small = wg.Layout("padded", block=32), wg.Layout("quantised", 4)
    assert wg.TensorSpec((wg.Range(0, 10), 33), "float16", padded).max_nbytes == 10 * 96
    assert wg.TensorSpec((10, 33), "float32", small).stored == wg.TensorSpec((10, 24), "uint8")
    assert (wg.Layout().code, padded.code, small.code) == (0, 0x6000001, 0x3000402)


@pytest.mark.parametrize(
    "make",
    [
        lambda: wg.TensorSpec((-1,), float),
        lambda: wg.TensorSpec((1.5,), float),
        lambda: wg.TensorSpec((wg.Range(3, 2),), float),
        lambda: wg.TensorSpec((1,), "float7"),
        lambda: wg.TensorSpec((1,), float, placement="cloud"),
        lambda: wg.TensorSpec((1, 2), int, wg.Layout("quantised", 8)),
        lambda: wg.TensorSpec((1, 2), int).expand_dims("01"),
        lambda: wg.Layout("padded", block=24),
        lambda: wg.Layout("tiled"),
        lambda: wg.Tile(lanes=3),
    ],
)
def test_a_wrong_spec_is_refused(make):
    with pytest.raises(wg.WgError):
        make()


def test_inference_takes_specs_and_runs_nothing(nothing_runs):
    x = wg.TensorSpec((10**12, 3), "float32")
    with nothing_runs():
        assert blend.infer(x, None, x.replace(dtype="int64")) == x.replace(dtype="float64")
        assert near.infer(x, points(2), radius=1)[1].max_nbytes == 12 * 10**12
        assert evens.infer(wg.Ragged.spec(5, wg.TensorSpec((40,), int))).values.shape == (wg.Range(0, 40),)


@pytest.mark.parametrize("layout", [wg.Layout(), wg.Layout("padded", block=64), wg.Layout("quantised", 8)], ids=str)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_layout_and_a_placement_are_carried_into_a_tensor(device, layout, lazy):
    store = wg.operator(lambda x: x, name="store", infer=lambda x: x.replace(layout=layout, placement="disk"))
    halve = wg.operator(lambda x: x / 2, name="halve", infer="like")
    x = points(100, 33)
    first = store.to_tensor(da.from_array(x, 30) if lazy else x)
    second = halve.to_tensor(first)
    assert first.spec == second.spec == wg.TensorSpec((100, 33), "float32", layout, "disk")
    assert second.root.nbytes == second.spec.max_nbytes
    np.testing.assert_allclose(second.compute(), x / 2, atol=0.005 * bool(layout.sub))
    # A call gives the values themselves, and the stock rule does not quantise them again.
    np.testing.assert_array_equal(halve(first).compute(), first.compute() / 2)
    assert blend.infer(first).layout == wg.Layout()


def test_a_packed_output_is_its_bytes(device):
    signs = wg.operator(
        lambda x: np.packbits((x > 0.5).ravel()).reshape(len(x), 2),
        name="signs",
        infer=lambda x: x.replace(dtype="bit"),
    )
    x = points(50, 16)
    np.testing.assert_array_equal(signs(da.from_array(x, 7)).compute(), np.packbits(x > 0.5, axis=1), strict=True)
