import numpy as np
import pytest

from wg_kernels import terms
from wg_kernels.fold import evaluate
from wg_kernels.targets.base import to_numpy
from wg_kernels.terms import ELEMENT, apply, load


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        return np.array([0, -0.0, 0.1, 0.5, 1, -1, 2.5, -7.25, 40, 1e6, tiny, np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    return np.array([v for v in (0, 1, 2, 7, 31, 64, 100, -1, -3, info.min, info.max) if v >= info.min], dtype)


@pytest.mark.parametrize(
    "dtypes", ["bool bool", "int8 int8", "uint8 int8", "int32 int32", "int64 int64", "uint64 uint64",
               "int64 uint64", "uint64 int32", "float32 float32", "float64 float64", "int32 float32"],
)  # fmt: skip
def test_every_ufunc_gives_numpys_values_and_dtype(target, dtypes):
    a, b = (grid.ravel() for grid in np.meshgrid(*map(awkward, dtypes.split())))
    loads = [load(target.asarray(array), ELEMENT) for array in (a, b)]
    cases = {}
    for name in sorted(terms.UFUNCS):
        ufunc = getattr(np, name)
        try:
            dtypes = terms.loop_dtypes(name, *(a.dtype, b.dtype)[: ufunc.nin])
        except TypeError:
            continue
        # Expressions multiply out integer powers themselves.
        if name != "power" or dtypes[-1].kind == "f":
            with np.errstate(all="ignore"):
                cases[name] = ufunc(*(x.astype(d) for x, d in zip((a, b), dtypes[:-1], strict=False)))
    found = evaluate(target, len(a), [apply(name, *loads[: getattr(np, name).nin]) for name in cases])
    wrong = []
    for (name, expected), array in zip(cases.items(), map(to_numpy, found), strict=True):
        assert array.dtype == expected.dtype, name
        if expected.dtype.kind == "f":
            info = np.finfo(expected.dtype)
            same = np.isclose(array, expected, rtol=8 * info.eps, atol=2 * info.smallest_subnormal, equal_nan=True)
        else:
            same = array == expected
        wrong += [(name, a[i], b[i], array[i], expected[i]) for i in np.flatnonzero(~same)[:2]]
    assert not wrong


def test_a_multiply_and_an_add_round_twice(target):
    a, b = np.random.default_rng(0).random((2, 1000), np.float32)
    x, y = (load(target.asarray(array), ELEMENT) for array in (a, b))
    (found,) = evaluate(target, len(a), [apply("add", apply("multiply", x, y), x)])
    assert (to_numpy(found) == a * b + a).all()
