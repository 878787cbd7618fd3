import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.operators.examples import blend, by_key, energy, evens, lists, near, points
from wg_dask.kernels import In, Out, items, kernel

X, C = da.zeros((9, 3), dtype=np.float32), points(2)
column_sums = wg.operator(
    lambda x: x.sum(axis=0), name="sums", infer=lambda x: x.replace(shape=x.shape[1:]), placement="host"
)


@wg.operator
@kernel
def negated(x: In[np.float32], out: Out[np.float32], offset: int = 0):
    for i in items():
        out[i] = offset - x[i]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: blend(X.astype(int)), TypeError, "blend: x must hold float32 or float64, not int64"),
        (lambda: blend(X, X.astype(float)), TypeError, "blend: y must hold float32, as x does, not float64"),
        (lambda: blend(X, X, X), TypeError, "blend: rest must hold integer, not float32"),
        (lambda: blend(["a"]), TypeError, "blend: x must hold numbers"),
        (lambda: blend(None), TypeError, "blend: x must hold numbers"),
        (lambda: blend(X, X[:5]), ValueError, "blend: y has 5 rows, but x has 9.*whole="),
        (lambda: blend(X, X[:, :2]), ValueError, r"blend: x, y: .*\[9, 2\] do not broadcast"),
        (lambda: blend(X[:3], X[:3, 0]), ValueError, "blend: x is .* and y is .* would not line up"),
        (lambda: blend(X, share="half"), TypeError, "blend: share must be float, not 'half'"),
        (lambda: blend(X, share=True), TypeError, "blend: share must be float"),
        (lambda: blend(X, part=1), TypeError, "blend: .*'part'"),
        (lambda: blend(X, dask.delayed(X)), TypeError, "blend: y must be an array, a series or a tensor"),
        (lambda: blend(X, X, pd.Series([2**60, None], dtype="Int64")), TypeError, "blend: rest: .* has nulls"),
        (lambda: column_sums(X.rechunk(3)), RuntimeError, r"float32\[3\] for the whole input, but 9 rows"),
        (lambda: column_sums(X[X[:, 0] == 0]), RuntimeError, "needs combine="),
        (lambda: negated(X), RuntimeError, "negated: a kernel has one item for each row"),
        (lambda: negated(C[0], offset=2**70), ValueError, "negated: offset must fit 64 bits"),
        (lambda: blend(1.0), ValueError, "blend: there is no input with rows"),
        (lambda: blend(wg.TensorSpec((3,), float)), TypeError, "blend.infer takes specs"),
        (lambda: near(X, C), TypeError, "near: missing .*'radius'"),
        (lambda: near(X, C, radius=1, xp=np), TypeError, "near: .*'xp'"),
        (lambda: near(X, C, radius=1, norm="l2"), ValueError, "near: norm must be .*'max'.*, not 'l2'"),
        (lambda: near(X, C[:, :2], radius=1), ValueError, "near: centres must be as wide as x"),
        (lambda: energy(X.astype(np.float16)), TypeError, "energy: x must hold float32 or float64"),
        (lambda: by_key(X[:, 0], X), RuntimeError, "by_key: keys must be a vector of integers"),
        (lambda: evens(X), TypeError, "evens: lists must be a wg.Ragged"),
        (lambda: blend(lists(3)), TypeError, "blend: x must be an array"),
        (lambda: evens(wg.Ragged([0, 5, 3, 9], X[:, 0])), ValueError, "evens: the offsets of lists .* never fall"),
        (lambda: evens(wg.Ragged([0, 10], X[:, 0])), ValueError, "to the 9 values"),
        (lambda: wg.operator(lambda x: x, name="f", infer=lambda x: x.shape)(X), RuntimeError, "f: infer must give"),
        (
            lambda: wg.operator(lambda x: x, name="f", tiling=lambda: 8)(X),
            RuntimeError,
            "f: tiling must give a wg.Tile",
        ),
    ],
)
def test_wrong_arguments_raise_at_the_call(nothing_runs, call, error, message):
    with nothing_runs(), pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, wg.WgError)


@kernel
def no_output(x: In[np.int64]):
    for _ in items():
        pass


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, k=3: x, {}, "k is no input.*after a `\\*`"),
        (lambda x, **rest: x, {}, "rest is no input"),
        (lambda *, k: k, {}, "needs an input"),
        (lambda x: x, {"whole": "y"}, "whole= names 'y'"),
        (lambda x: x, {"infer": "same"}, "infer must be a function or one of"),
        (lambda x: x, {"infer": lambda y: y}, "infer takes 'y'"),
        (lambda x: x, {"combine": "sum"}, "combine must be"),
        (lambda x: x, {"combine": ("key", "mean")}, "combine must be"),
        (lambda x: x, {"placement": "disk"}, "placement must be"),
        (no_output, {}, "needs a parameter marked Out"),
    ],
)
def test_a_wrong_definition_raises_when_it_is_made(function, options, message):
    with pytest.raises(wg.WgError, match=f"(f|no_output): .*{message}"):
        wg.operator(function, name="f", **options)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[1:], r"f: the output is float32\[8, 3\], but infer gave float32\[9, 3\]"),
        (lambda x: x.astype(float), r"f: the output is float64\[9, 3\]"),
        (lambda x: (x, x), "f returned 2 outputs"),
        (lambda x: None, "f: the output is a NoneType"),
    ],
)
def test_a_wrong_output_never_reaches_dask(device, function, message):
    with pytest.raises(RuntimeError, match=message):
        wg.operator(function, name="f")(X).compute()


def test_a_chunk_that_is_not_as_its_array_says_never_reaches_a_kernel(device):
    with pytest.raises(ValueError, match=r"energy: a chunk of x is float32\[4, 3\], but should be float32\[9, 3\]"):
        energy(X.map_blocks(lambda chunk: chunk[:4])).compute()


def test_a_kernel_that_a_gpu_could_not_run_is_refused():
    def last(x: In[np.int64]):
        x[len(x) - 1] = 0

    with pytest.raises(ValueError, match="last: on a GPU an array has no len"):
        kernel(last)

    def sized(x: In[np.int64]):
        x[x.size - 1] = 0

    with pytest.raises(ValueError, match="sized: on a GPU an array has no size"):
        kernel(sized)


def test_an_unknown_allocator_is_refused():
    with dask.config.set({"wg-dask.allocator": "jax"}), pytest.raises(ValueError, match=r"'torch'\], not 'jax'"):
        blend(C)


def test_a_reduction_is_not_tiled_into_a_wrong_answer():
    with pytest.raises(RuntimeError, match="needs combine="):
        column_sums(points(10**6))
