import gc
import importlib
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.operators.examples import blend, by_key, energy, evens, lists, near, points
from wg_dask.kernels import In, Out, fetch_add, items, kernel
from wg_dask.runtime.store import store

SMALL = "512KiB"


@wg.operator(infer=lambda x: x.replace(rows=wg.Range(0, x.rows)))
def large(x):
    return x[x > 0.5]


def uncounted(array):
    chunked = da.from_array(array, chunks=(7000, *array.shape[1:]))
    return chunked[da.ones(len(array), dtype=bool, chunks=7000)]


WAYS = {
    "numpy": lambda array: array,
    "dask": lambda array: da.from_array(array, chunks=(7000, *[2] * (array.ndim - 1))),
    "uncounted": uncounted,
    "tensor": lambda array: wg.Tensor.from_array(array, location="disk", npartitions=3),
}


@pytest.fixture(params=WAYS)
def way(request, budget):
    with budget(SMALL):
        yield WAYS[request.param]


@pytest.mark.parametrize("rows", [0, 1, 20_000])
def test_each_kind_of_input_gives_numpys_answer(way, rows):
    x, y, centres = points(rows), points(rows, seed=1), points(2, seed=2)
    mixed, (ids, found), totals = dask.compute(
        blend(way(x), way(y), share=0.25), near(way(x), centres, radius=0.5), energy(way(x), scale=2)
    )
    np.testing.assert_allclose(mixed, x * 0.25 + y * 0.75, rtol=1e-6)
    close = (np.abs(x[:, None] - centres).sum(axis=2) < 0.5).any(axis=1)
    np.testing.assert_array_equal(ids, np.flatnonzero(close), strict=True)
    np.testing.assert_array_equal(found, x[close], strict=True)
    np.testing.assert_allclose(totals, 0.25 + 2 * (x.astype(float) ** 2).sum(axis=1))


@pytest.mark.parametrize("keys", [[], [-(2**63), 2**63 - 1, 0], range(-4000, 4000)], ids=["none", "extreme", "many"])
def test_results_merge_by_key(way, keys):
    keys = np.random.default_rng(0).choice(np.array(keys, np.int64), 20_000 * bool(keys))
    x = points(len(keys))
    found, total, least, count = dask.compute(*by_key(way(keys), way(x)))
    groups = pd.DataFrame(x.astype(float)).groupby(keys)
    np.testing.assert_array_equal(found, np.unique(keys), strict=True)
    np.testing.assert_allclose(total, groups.sum(), rtol=1e-12)
    np.testing.assert_array_equal(least, groups.min().astype(np.float32), strict=True)
    np.testing.assert_array_equal(count, groups.size(), strict=True)


def test_unsigned_keys_and_large_integers_merge_exactly(device):
    keys, x = np.array([2**64 - 1, 3, 2**64 - 1], np.uint64), np.array([2**60, 5, 1])
    for arguments in ((keys, x), (da.from_array(keys, 1), x)):
        found = [array.tolist() for array in dask.compute(*by_key(*arguments))]
        assert found == [[3, 2**64 - 1], [5, 2**60 + 1], [5, 1], [1, 2]]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float16", "float64"])
def test_narrow_values_merge_without_wrapping_and_nan_wins(device, dtype):
    x = np.array([100, 100, 100, np.nan if "float" in dtype else 7]).astype(dtype)
    _, total, least, _ = by_key(np.array([-5, -5, -3, -3], np.int8), x)
    np.testing.assert_array_equal(total, [200, 100 + float(x[3])])
    np.testing.assert_array_equal(least, x[[0, 3]], strict=True)


def test_a_range_of_values_bounds_the_keys(nothing_runs):
    digits = wg.operator(
        lambda x: (x % 10, x),
        name="digits",
        infer=lambda x: (x.replace(values=wg.Range(0, 9)), x),
        combine=("key", "max"),
    )
    with nothing_runs():
        assert digits.infer(da.arange(10**9))[1].shape == (wg.Range(0, 10),)
    assert digits(da.arange(100, chunks=7))[1].compute().tolist() == [*range(90, 100)]


@pytest.mark.parametrize("rows", [0, 20_000])
def test_ragged_rows_go_in_and_come_out(way, rows):
    given = lists(rows)
    found = evens(wg.Ragged(given.offsets, way(given.values)))
    assert found.compute().tolist() == [[value for value in row if value % 2 == 0] for row in given.tolist()]
    assert evens(found).compute().tolist() == found.compute().tolist()


def test_ragged_output_survives_chunks_that_are_left_empty(device):
    twice = wg.operator(
        lambda x, *, xp: wg.Ragged(2 * xp.arange(len(x) + 1), xp.repeat(x, 2)),
        name="twice",
        infer=lambda x: wg.Ragged.spec(x.rows, x.replace(rows=2 * x.rows)),
    )
    x = da.arange(12, chunks=3)
    assert twice(x[(x < 1) | (x == 7)]).compute().tolist() == [[0, 0], [7, 7]]
    assert twice(x[(x < 1) | (x > 9)]).compute().tolist() == [[0, 0], [10, 10], [11, 11]]


def test_a_result_does_not_keep_its_temporary_alive():
    least = wg.operator(
        lambda x: np.sort(x, axis=1)[:, 0], name="least", infer=lambda x: x.replace(shape=(x.rows,)), placement="host"
    )
    chunks = least(da.ones((100, 64), chunks=50)).persist().dask.values()
    assert all(chunk.base is None for chunk in chunks)


def test_a_lazy_call_keeps_the_arguments_that_it_was_given(device):
    scaled = wg.operator(lambda x, y, *, by: (x + y) * float(by[0]), name="scaled")
    series, by = pd.Series([1.0, 2.0]), np.ones(1)
    result = scaled(da.zeros(2), series, by=by)
    series.iloc[0] = by[0] = 100
    assert result.compute().tolist() == [1, 2]


def test_a_dask_series_is_counted_when_its_size_matters(device):
    series = dd.from_pandas(pd.Series([1.0, 2.0, 6.0]), npartitions=2)
    assert blend.infer(series).shape == (3,)
    assert list(wg.check_op(blend, series)) == ["blend"]
    assert blend(series, series.mean()).compute().tolist() == [2, 2.5, 4.5]
    assert blend(da.from_array(np.ones(2, ">f8"))).compute().tolist() == [0.5, 0.5]


def test_results_chain_lazily_and_take_series(device, budget, nothing_runs):
    x = points(50_000, 1)[:, 0]
    with budget(SMALL), nothing_runs():
        result = blend(large(dd.from_pandas(pd.Series(x), npartitions=3)), share=2)
        assert [step.name for step in wg.explain(result.sum()).steps] in (["large", "blend"], ["blend", "large"])
    np.testing.assert_array_equal(result.compute(), 2 * x[x > 0.5], strict=True)


def test_inputs_may_be_optional_variadic_and_chunked_differently(device):
    x, n = np.arange(9.0), np.arange(9)
    assert blend(x).tolist() == (x / 2).tolist()
    assert blend(da.from_array(x, 4), None, da.from_array(n, 5), n, share=1).compute().tolist() == (3 * x).tolist()


def test_the_callers_arrays_are_neither_changed_nor_shared(device):
    x = np.arange(4.0)
    same, later = wg.operator(lambda x: x, name="same")(x), blend(da.zeros(4), x)
    same[:], x[0] = -1, 8
    assert x.tolist() == [8, 1, 2, 3]
    assert later.compute().tolist() == [0, 0.5, 1, 1.5]
    with pytest.raises(ValueError, match="read-only"):
        wg.operator(lambda x: np.negative(x, out=x), name="in_place", placement="host")(x)


def test_a_lazy_result_of_a_tensor_goes_stale_when_it_is_written(device):
    table = wg.Embedding(points(5), wg.SGD(lr=1))
    result = energy(table)
    table.apply_gradients([0], points(1))
    with pytest.raises(RuntimeError, match="written"):
        result.compute()


def test_the_tiling_hook_sets_the_rows_and_the_variant(device):
    def tiling(x, device, budget):
        return wg.Tile(rows=4, variant=(device, budget > 0))

    @wg.operator(infer="like", tiling=tiling)
    def tile_size(x, *, variant):
        return np.full_like(x, len(x) if variant == (device, True) else -1)

    assert tile_size(np.arange(10)).tolist() == [3] * 6 + [4] * 4
    assert tile_size(da.arange(10)).chunks == ((3, 3, 4),)


def test_a_function_can_launch_a_kernel_into_a_buffer_of_its_bound(device):
    @kernel
    def list_divisors(x: In[np.int64], length: Out[np.int64], out: Out[np.int64]):
        for i in items():
            for d in range(2, 5):
                if x[i] % d == 0:
                    out[fetch_add(length, 0, 1)] = d

    @wg.operator(infer=lambda x: (x.replace(rows=wg.Range(0, 3) * x.rows),) * 2, combine=("key", "sum"))
    def divisors(x, *, xp):
        length, out = xp.zeros(1, np.int64), xp.empty(3 * len(x), np.int64)
        list_divisors(len(x), x, length, out)
        return out[: int(length[0])], xp.ones(int(length[0]), np.int64)

    assert [a.tolist() for a in divisors(np.arange(1, 1201))] == [[2, 3, 4], [600, 400, 300]]


def test_input_eight_times_the_budget_keeps_to_it(device, budget, nothing_runs):
    limit, tier = 1 << 21, "host" if device == "cpu" else "device"
    x = points(8 * limit // 64, 16)
    keys = (x[:, 0] * 300_000).astype(np.int64)

    @wg.operator(infer=lambda keys: (keys, keys), combine=("key", "sum"))
    def tally(keys, x):
        return keys, np.ones_like(keys)

    with budget(limit):
        table = wg.Tensor.from_array(x, location="disk")
        with nothing_runs():
            results = near(table, x[:2], radius=4)[0], tally(keys, table)[1]
        assert all(0 < step.bound <= limit for result in results for step in wg.explain(result).steps)
        wg.memory_stats(reset=True)
        ids, counts = dask.compute(*results)
    assert wg.memory_stats()[tier]["peak"] - store.tiers[tier].buffers <= limit
    assert ids.tolist() == near(x, x[:2], radius=4)[0].tolist()
    assert counts.tolist() == np.unique(keys, return_counts=True)[1].tolist()


def test_a_whole_input_past_the_budget_is_refused_at_the_call():
    config = {"wg-dask.device": "cpu", "wg-dask.host-memory": SMALL}
    with dask.config.set(config), pytest.raises(MemoryError, match="'near' needs"):
        near(da.zeros((100, 3)), np.zeros((10**5, 3)), radius=1)


CELL = """
import numpy as np, wg_dask as wg
from wg_dask.kernels import In, Out, helper, items, kernel
OFFSET = 1

@helper
def twice(value):
    return 2 * value

@wg.operator
@kernel
def doubled(x: In[np.int64], out: Out[np.int64]):
    for i in items():
        out[i] = twice(x[i])

@wg.operator
def shifted(x):
    return x + OFFSET
"""


@pytest.mark.xdist_group("cluster")
def test_operators_from_a_notebook_reach_workers(device, client, tmp_path):
    (path := tmp_path / "cell.py").write_text(CELL)
    cell = {"__name__": "__main__"}
    exec(compile(CELL, str(path), "exec"), cell)
    path.unlink()
    x = np.arange(100_000)
    table = wg.Tensor.from_array(x)
    assert cell["shifted"](cell["doubled"](table)).sum().compute() == (2 * x + 1).sum()
    cell["OFFSET"] = 5
    assert cell["shifted"](table).max().compute() == x[-1] + 5
    keys, total, *_ = dask.compute(*by_key(da.from_array(x % 7, 9000), table))
    assert (keys.tolist(), total.tolist()) == ([*range(7)], np.bincount(x % 7, x).tolist())


def test_an_installed_package_offers_operators(tmp_path, monkeypatch):
    (tmp_path / "my_ops.py").write_text(
        "import wg_dask as wg\nflip = wg.operator(lambda x: -x, name='flip')\nother = 1"
    )
    (info := tmp_path / "my_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my_ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[wg_dask.operators]\nnegate = my_ops:flip\nother = my_ops:other\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    with pytest.raises(KeyError, match=r"'nothing'.*'negate'"):
        wg.get_operator("nothing")
    assert "my_ops" not in sys.modules
    assert wg.get_operator("negate")([1, 2]).tolist() == [-1, -2]
    with pytest.raises(TypeError, match="my_ops:other, which is not an operator"):
        wg.get_operator("other")


def test_tiles_keep_to_the_room_that_a_tensor_leaves(device, budget):
    gc.collect()
    tier, x, seen = "device" if device == "gpu" else "host", points(5 << 18, 4), set()

    @wg.operator
    def doubled(x, *, xp):
        seen.add(xp.__name__)
        return x + x

    limit = store.tiers[tier].fixed + (32 << 20)
    with budget(limit):
        table = wg.Tensor.from_array(x, location=tier)
        lazy = doubled(table)
        assert wg.explain(lazy).steps[0].bound <= limit - store.tiers[tier].fixed
        seen.clear()
        np.testing.assert_array_equal(lazy.compute(), 2 * x)
    assert seen == {"cupy" if device == "gpu" else "numpy"}


@pytest.mark.parametrize("library", ["torch", "rmm"])
def test_device_memory_can_come_from_another_librarys_pool(device, library):
    if device != "gpu":
        pytest.skip("only device memory is pooled")
    module = pytest.importorskip(library)
    if library == "rmm":
        importlib.import_module("rmm.statistics").enable_statistics()
    held = (
        module.cuda.memory_allocated if library == "torch" else lambda: module.statistics.get_statistics().current_bytes
    )
    before, x = held(), points(1 << 20, 4)
    with dask.config.set({"wg-dask.allocator": library}):
        table = wg.Tensor.from_array(x, location="device")
        np.testing.assert_array_equal(blend(table, share=2).compute(), 2 * x)
    assert held() - before >= x.nbytes
    table.close()
    assert held() - before < x.nbytes


def test_a_kernel_may_use_python_that_cuda_lacks(device):
    @wg.operator(infer=lambda x: wg.TensorSpec((x.rows,), np.float64))
    @kernel
    def least_size(x: In[np.float64], x_width: int, out: Out[np.float64], default: float = -1.0):
        for i in items():
            if x[i * x_width] < 0:
                out[i] = default
                continue
            new = np.inf
            for j in range(i * x_width, (i + 1) * x_width):
                if x[j] == 0:
                    continue
                new = min(new, abs(x[j]))
            out[i] = new

    assert least_size(np.array([[0, 3, -2.0], [-1, 5, 5], [0, 0, 0]])).tolist() == [2, -1, np.inf]


def test_results_left_on_the_gpu_do_not_crowd_out_later_tiles(device, budget):
    if device == "cpu":
        pytest.skip("needs a GPU")
    import cupy

    @wg.operator(infer=lambda x: x.replace(rows=wg.Range(0, x.rows)))
    def positive(x):
        assert isinstance(x, cupy.ndarray)
        return x[x > 0]

    x = cupy.arange(4_000_000)
    with budget("4MB"):
        for found in (positive(x), positive(da.from_array(x, 500_000, name=False)).compute()):
            assert (found == x[1:]).all()


def test_reading_a_tensor_does_not_bring_back_the_budget_it_was_made_under(device, budget):
    table, budgets = wg.Tensor.from_array(points(100), location="disk"), []

    @wg.operator(infer=lambda x: x)
    def spy(x):
        budgets.append(store.tiers["host" if device == "cpu" else "device"].budget)
        return x

    with budget(1 << 20):
        spy(table).compute(scheduler="sync")
    assert budgets == [1 << 20]
