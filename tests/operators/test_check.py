import dataclasses

import dask.array as da
import numpy as np
import pytest

import wg_dask as wg
from tests.operators.examples import blend, by_key, energy, evens, lists, near, points
from wg_dask.ops import frames, row_index
from wg_dask.ops.operator import Tiling

pytestmark = pytest.mark.usefixtures("no_cluster", "device")
X = points(100_000)


@pytest.mark.parametrize(
    ("op", "arguments", "attrs"),
    [
        (blend, (X, X), {}),
        (near, (X, X[:2]), {"radius": 0.5}),
        (by_key, (np.arange(len(X)) % 999, X), {}),
        (evens, (lists(100_000),), {}),
        (energy, (da.from_array(X),), {}),
    ],
    ids=["blend", "near", "by_key", "evens", "energy"],
)
def test_honest_operators_pass(op, arguments, attrs):
    (name, (peak, bound)), *others = wg.check_op(op, *arguments, **attrs).items()
    assert (name, others) == (op.__name__, [])
    assert peak > 0 and bound > 0
    # So do the tasks around them, which read, copy and merge.
    lazy = [da.from_array(a, 40_000) if isinstance(a, np.ndarray) else a for a in arguments]
    assert name in wg.check_op(lambda: op(*lazy, **attrs))


def wasteful(x):
    return np.repeat(x, 3, axis=1)[:, ::3] + 0


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (wasteful, {"tiling": lambda x: wg.Tile(2 * x.max_nbytes)}, "f allocated .* but its bound is 3,600,000"),
        (lambda x: x[:, :2], {}, r"is float32\[100000, 2\], but infer gave float32\[100000, 3\]"),
        (lambda x: x[x[:, 0] > 0.1], {"infer": lambda x: x.replace(rows=wg.Range(0, x.rows // 2))}, r"0\.\.50000"),
        (lambda x: x, {"infer": lambda x: x.replace(values=wg.Range(0, 0.5))}, "has the values"),
        (lambda x: np.cumsum(x, axis=0), {}, "one answer .* in 1 tile, and another .* in 4 tiles: at"),
        (lambda x: x[:1], {"infer": lambda x: x.replace(rows=min(x.rows, 1))}, "rows for its 4 tiles"),
        (lambda x: x[:1], {"infer": lambda x: x.replace(rows=wg.Range(0, x.rows))}, "the shapes are"),
    ],
    ids=["bound", "shape", "range", "values", "tiles", "rows", "rows by tile"],
)
def test_planted_faults_are_caught(function, options, message):
    with pytest.raises(RuntimeError, match=message):
        wg.check_op(wg.operator(function, name="f", **options), X)


def test_the_same_function_passes_with_a_true_bound():
    assert wg.check_op(wg.operator(wasteful, tiling=lambda x: wg.Tile(4 * x.max_nbytes)), X)


def edges_of_a_filter():
    ends = np.arange(200_000) % 1000
    return wg.Graph.from_edges({"src": ends, "dst": ends[::-1]}).filter(wg.src() > 10).edges


@pytest.mark.parametrize(
    ("module", "name", "change", "message"),
    [
        (frames, "to_frame", {"tiling": lambda call: Tiling(0, 0, host_only=True)}, "to-frame allocated"),
        (row_index, "number_rows", {"infer": lambda *a, **k: row_index._infer(*a, **k).at_most(5)}, "number-rows"),
    ],
)
def test_faults_planted_in_built_in_steps_are_caught(monkeypatch, module, name, change, message):
    monkeypatch.setattr(module, name, dataclasses.replace(getattr(module, name), **change))
    with pytest.raises(RuntimeError, match=message):
        wg.check_op(edges_of_a_filter)


def test_a_function_that_runs_no_operator_is_not_passed():
    with pytest.raises(TypeError, match="nothing to check"):
        wg.check_op(np.sum, X)


@pytest.mark.parametrize(("size", "rows"), [("1GB", 140_000), ("64MB", 530_000)])
def test_a_pools_rounding_is_not_held_against_an_operator(budget, size, rows):
    with budget(size):
        assert wg.check_op(energy, points(rows))["energy"].peak >= 8 * rows
