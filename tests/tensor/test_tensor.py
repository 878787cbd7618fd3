import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import LOCATIONS, assert_same, on_host
from wg_kernels.chance import key_of

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64]
everywhere = pytest.mark.parametrize("location", LOCATIONS)


def values(shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    if dtype in INTEGERS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return rng.normal(size=shape).astype(dtype)


def with_padding(table, ids):
    return np.concatenate([table, np.zeros_like(table[:1])])[ids]


@pytest.fixture(params=["numpy", "own"])
def put(request, target):
    """Hands arrays over from the host, or from the device that computes."""
    if request.param == "own" and target.name == "cpu":
        return lambda array: np.repeat(array, 2, axis=0)[::2]
    return np.asarray if request.param == "numpy" else target.xp.asarray


@everywhere
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_rows_of_every_dtype_and_width_come_back_bit_for_bit(put, location, dtype):
    rng = np.random.default_rng(1)
    for shape in [(70,), (70, 1), (70, 33), (70, 64), (70, 129)]:
        model = values(shape, dtype)
        t = wg.Tensor.from_array(put(model), location=location, npartitions=3)
        ids, rows = rng.integers(-1, 70, 200), values((200, *shape[1:]), dtype, seed=2)
        assert_same(t.gather(put(ids)), with_padding(model, ids))
        t.scatter(put(ids), put(rows))
        for i, row in zip(ids, rows, strict=True):
            model[i : i + 1 if i >= 0 else i] = row
        assert_same(t.compute(), model)


@everywhere
def test_the_last_of_many_repeats_wins_whole(put, location):
    t, count = wg.Tensor.zeros((5, 40), "int32", location=location), 200_000
    ids = np.random.default_rng(0).integers(4, size=count, dtype=np.int32)
    t.scatter(put(ids), put(np.arange(count, dtype=np.int32)[:, None].repeat(40, axis=1)))
    assert t.compute().tolist() == [[np.flatnonzero(ids == i).max()] * 40 for i in range(4)] + [[0] * 40]


@everywhere
@pytest.mark.parametrize("bad", [-2, 10, 2**40])
def test_a_bad_id_raises_and_nothing_is_written(put, location, bad):
    t = wg.Tensor.from_array(values((12, 4)), location=location)[1:11]
    before, lazy, ids = t.root.compute(), t.to_dask_array(), put(np.array([0, 3, bad, 5]))
    with pytest.raises(IndexError, match=rf"ids\[2\] is {bad}, but there are 10 rows"):
        t.gather(ids)
    with pytest.raises(IndexError, match=rf"ids\[2\] is {bad}"):
        t.scatter(ids, put(np.ones((4, 4), np.float32)))
    assert_same(t.root.compute(), before)
    assert_same(lazy.compute(), before[1:11])
    assert_same(t.gather(put(np.array([9]))), before[10:11])


def test_ids_of_any_integer_type_and_shape(device):
    model = values((9, 3))
    t = wg.Tensor.from_array(model)
    for ids in ([], [[1, 2], [8, 0]], 4, range(3), pd.Series([7, 1]), np.array([8], np.uint8), np.array([2], ">i4")):
        assert_same(t.gather(ids), model[np.asarray(ids, int)])
    t.scatter([], [])
    for ids in ([1.0], [True], ["1"]):
        with pytest.raises(TypeError, match="ids must be integers"):
            t.gather(ids)
    with pytest.raises(IndexError):
        t.gather(np.array([2**64 - 1], np.uint64))
    with pytest.raises(ValueError, match=r"rows must have the shape \(2, 3\)"):
        t.scatter([0, 1], np.ones((3, 2), np.float32))


@pytest.mark.parametrize("source", FLOATS)
def test_floats_convert_as_numpy_converts_them(put, source):
    edge_cases = [0.0, -0.0, np.inf, 65519.9, 65520.0, 1e-7, 1e-40, 1 + 2**-11 + 2**-40, 1 + 2**-8]
    with np.errstate(over="ignore"):
        model = np.concatenate([values((50, 9), np.float64), [edge_cases]]).astype(source)
        for location in ("device", "disk"):
            t = wg.Tensor.from_array(model, location=location)
            for dtype in FLOATS:
                expected, other = model.astype(np.float64).astype(dtype), wg.Tensor.zeros(model.shape, dtype, location)
                assert_same(t.gather(put(np.arange(51)), dtype), expected)
                other.scatter(put(np.arange(51)), put(model))
                assert_same(other.compute(), expected)
    assert np.isnan(wg.Tensor.from_array(np.array([np.nan], source)).gather([0], "bfloat16")).all()


def test_integers_convert_only_when_they_fit(put):
    t = wg.Tensor.from_array(np.array([5, 2**53 + 1]))
    assert_same(t.gather(put(np.array([0])), "int8"), np.array([5], np.int8))
    assert t.gather([1]).item() == 2**53 + 1
    with pytest.raises(ValueError, match="9007199254740993 does not fit int32"):
        t.gather(put(np.array([1])), "int32")
    with pytest.raises(ValueError, match="300 does not fit int8"):
        wg.Tensor.zeros(2, "int8").scatter([0], put(np.array([300])))
    with pytest.raises(TypeError, match="int64 does not convert to float32"):
        t.gather([0], "float32")
    with pytest.raises(TypeError, match="float64 does not convert to int64"):
        t.scatter([0], [1.5])


def test_partition_plans(device):
    assert wg.Tensor.zeros(5, npartitions=4).partition_sizes == (2, 2, 1, 0)
    t = wg.Tensor.zeros((6, 2), npartitions=[1, 0, 5])
    assert (t.partition_sizes, t[1:4].partition_sizes, t.to_dask_array().chunks) == (
        (1, 0, 5),
        (0, 0, 3),
        ((1, 5), (2,)),
    )
    with pytest.raises(ValueError, match="must add up to the 6 rows, not 5"):
        wg.Tensor.zeros(6, npartitions=[2, 3])


@everywhere
def test_an_empty_tensor(device, location, tmp_path):
    t = wg.Tensor.zeros((0, 3), location=location, npartitions=2)
    t.save(tmp_path)
    for found in (t.compute(), t.to_dask_array().compute(), t.local(), wg.Tensor.open(tmp_path, location).compute()):
        assert found.shape == (0, 3)
    assert t.gather([-1]).tolist() == [[0, 0, 0]]


@everywhere
def test_views_share_memory_and_know_their_root(put, location):
    model = values((20, 7))
    t = wg.Tensor.from_array(model, location=location, npartitions=3)
    view = t[3:-2, 1:6][2:, 1:]
    assert (view.root, view.shape, view.offset, view.nbytes) == (t, (13, 4), (5, 2), 13 * 16)
    view.scatter(put(np.array([0, 12])), put(np.ones((2, 4))))
    model[[5, 17], 2:6] = 1
    assert_same(t.compute(), model)
    assert_same(view.gather(put(np.array([12, -1, 1]))), with_padding(model[5:18, 2:6], [12, -1, 1]))
    for key in [np.s_[:, 3], np.s_[4:9, -1], np.s_[..., 2:4], np.s_[7:3], np.s_[...]]:
        assert_same(t[key].compute(), model[key])
        assert_same(t[key].local(), model[key])
    t[:, 0][:, None].scatter([2], [[9.0]])
    assert t.gather([2])[0, 0] == 9
    for key, error in [
        (np.s_[::2], ValueError),
        (3, TypeError),
        ([1], TypeError),
        (np.s_[:, 7], ValueError),
        (np.s_[:, None], ValueError),
    ]:
        with pytest.raises(error):
            t[key]


@everywhere
def test_local_memory_and_dlpack_are_the_rows_themselves(target, location):
    t = wg.Tensor.zeros((5, 2), location=location, npartitions=2)
    assert t.location == ("host" if (target.name, location) == ("cpu", "device") else location)
    t.local(1)[:] = 7
    (target.xp if t.location == "device" else np).from_dlpack(t[:1, 1:])[...] = 3
    assert t.gather(target.xp.arange(5)).tolist() == [[0, 3], [0, 0], [0, 0], [7, 7], [7, 7]]
    # The rows that are given may be the very rows that are written.
    t.scatter(np.arange(5)[::-1], t.local())
    assert t.compute().tolist() == [[7, 7], [7, 7], [0, 0], [0, 0], [0, 3]]


def test_wrapping_an_array_copies_nothing(target):
    for xp in {np, target.xp}:
        array = xp.zeros((6, 8), np.float32)
        t = wg.Tensor.from_array(array[::2, 1:4], copy=False)
        array[2] = 5
        t.scatter(target.xp.array([2]), target.xp.ones((1, 3)))
        assert t.gather(target.xp.array([1])).tolist() == [[5, 5, 5]]
        assert array[4].tolist() == [0, 1, 1, 1, 0, 0, 0, 0]
        with pytest.raises(ValueError, match="contiguous rows"):
            wg.Tensor.from_array(array.T, copy=False)
    for copied in (np.ones(3, ">f4"), [1.0]):
        with pytest.raises(ValueError, match="copy=False needs"):
            wg.Tensor.from_array(copied, copy=False)
    frozen = np.ones(3)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        wg.Tensor.from_array(frozen, copy=False).scatter([0], [2.0])


def test_from_array_takes_any_strides_frames_and_dask_collections(device):
    model = values((30, 4))
    frame = pd.DataFrame(model)
    lazy = da.from_array(model, (7, 3))
    unknown = dd.from_pandas(frame, 3).to_dask_array()
    for source in (
        np.asfortranarray(model),
        model.astype(">f4"),
        frame,
        lazy,
        unknown,
        dd.from_pandas(frame, 3),
        wg.Tensor.from_array(model),
    ):
        assert_same(wg.Tensor.from_array(source, npartitions=2).compute(), model)
    with dask.config.set(scheduler="processes"):
        t = wg.Tensor.from_array(lazy[:, 0], "float64")
    assert_same(t.compute(), model[:, 0].astype(np.float64))
    assert_same(wg.Tensor.from_array(np.array([200], np.uint8), "int16").compute(), np.array([200], np.int16))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: wg.Tensor.zeros((2, 2, 2)), ValueError, "one dimension or two"),
        (lambda: wg.Tensor.zeros((-1, 2)), ValueError, "rows must be a whole number"),
        (lambda: wg.Tensor.zeros(2, "uint8"), TypeError, "not uint8"),
        (lambda: wg.Tensor.zeros(2, "nonsense"), TypeError, "dtype must be"),
        (lambda: wg.Tensor.zeros(2, location="cuda"), ValueError, "location must be one of"),
        (lambda: wg.Tensor.zeros(2, npartitions=0), ValueError, "npartitions"),
        (lambda: wg.Tensor.zeros((2**60, 8)), ValueError, "past the limit"),
        (lambda: wg.Tensor.zeros((2**45, 8), location="host"), MemoryError, "raise wg-dask.host-memory"),
        (lambda: wg.Tensor.zeros((2**45, 8)), OSError, "no room"),
        (lambda: wg.Tensor.from_array([["a"]]), TypeError, "cannot take"),
        (lambda: wg.Tensor.from_array([1.5], "int32"), TypeError, "float64 values as int32"),
        (lambda: wg.Tensor.from_array([[1.0], [1.0, 2.0]]), TypeError, "cannot be read as an array"),
        (lambda: wg.Tensor.from_array([[np.nan]], quantize="int8"), ValueError, "NaN"),
    ],
)
def test_bad_arguments(device, make, error, message):
    with pytest.raises(error, match=message) as caught:
        make()
    assert pickle.loads(pickle.dumps(caught.value)).code


@everywhere
def test_lazy_reads_match_and_raise_once_the_tensor_has_changed(put, location):
    model, ids = values((40, 3)), np.array([[5, -1], [39, 0], [5, 5]])
    t = wg.Tensor.from_array(model, location=location, npartitions=3)
    rows, whole = t.gather(da.from_array(put(ids), (2, 1)), "float64"), t.to_dask_array()
    assert (rows.shape, rows.dtype, rows.chunks) == ((3, 2, 3), np.float64, ((2, 1), (1, 1), (3,)))
    assert_same(rows.compute(), with_padding(model, ids).astype(np.float64))
    assert_same(t[:, 1].gather(dd.from_pandas(pd.Series([3, 1, 2]), 2)).compute(), model[[3, 1, 2], 1])
    assert_same(dask.compute(t, whole)[1], model)
    assert dask.persist(t)[0] is t.persist() is t
    token = dask.base.tokenize(t)
    assert dask.base.tokenize(t) == token
    t.scatter([0], [[1, 2, 3]])
    assert dask.base.tokenize(t) != token
    for stale in (rows, whole):
        with pytest.raises(RuntimeError, match="written to since"):
            stale.compute()
    assert t.to_dask_array()[0].compute().tolist() == [1, 2, 3]


@everywhere
@pytest.mark.parametrize(("kind", "most", "width", "nbytes"), [("int8", 127, 128, 132), ("int4", 7, 33, 24)])
def test_quantised_rows_are_within_half_a_step(put, location, kind, most, width, nbytes, tmp_path):
    model = values((50, width)) * np.logspace(-20, 20, 50, dtype=np.float32)[:, None]
    model[7] = 0
    t = wg.Tensor.from_array(put(model), location=location, quantize=kind)
    assert (t.dtype, t.nbytes, t.layout.kind) == (np.float32, 50 * nbytes, "quantised")
    step = np.abs(model).max(axis=1, keepdims=True) / np.float32(most)
    found = on_host(t.gather(put(np.arange(50))))
    assert (np.abs(found - model) <= 0.5001 * step).all()
    assert_same(found + 0, np.rint(model / np.where(step, step, 1)) * step + 0)
    assert_same(
        t[:, 3:8].gather(put(np.array([24, -1])), "float16"), with_padding(found[:, 3:8], [24, -1]).astype(np.float16)
    )
    t.save(tmp_path)
    opened = wg.Tensor.open(tmp_path, location)
    for copy in (opened, pickle.loads(pickle.dumps(t))):
        assert copy.layout == t.layout
        assert_same(copy.compute(), found)
    with pytest.raises(ValueError, match="quantised"):
        t.scatter([0], model[:1])


@everywhere
def test_closing_or_dropping_frees_the_tier(device, location):
    def held():
        gc.collect()
        return wg.memory_stats()[t_location]["current"]

    t_location = wg.Tensor.zeros(1, location=location).location
    before = held()
    with wg.Tensor.zeros((1000, 256), location=location) as t:
        view = t[5:]
        assert held() >= before + t.nbytes
    assert held() == before
    t.close()
    for call in (lambda: view.gather([0]), t.compute, t.local, lambda: t.scatter([], [])):
        with pytest.raises(ValueError, match="closed"):
            call()
    dropped = wg.Tensor.zeros((1000, 256), location=location)
    dropped.scatter([1], np.ones((1, 256)))
    del dropped
    assert wg.memory_stats()[t_location]["current"] == before


@everywhere
def test_threads_never_see_half_a_write(put, location):
    t, ids = wg.Tensor.zeros((300, 64), "int32", location=location), np.arange(300)

    def work(i):
        t.scatter(put(ids), put(np.full((300, 64), i, np.int32)))
        return len(np.unique(on_host(t.gather(put(ids)))))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(40))) == {1}


def test_pytorch_tensors_go_in_and_come_out(device):
    torch = pytest.importorskip("torch")
    for place in {"cpu", "cuda" if device == "gpu" else "cpu"}:
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            model = (torch.rand(4, 9, device=place) * 100).to(dtype).T
            t, ids = wg.Tensor.from_array(model), torch.tensor([8, 0, 0, 1, 2, 3], device=place)[::3]
            found = t.gather(ids)
            assert (found.device, found.dtype) == (model.device, dtype)
            assert torch.equal(found, model[ids])
            t.scatter(ids, model[:2])
            assert torch.equal(t.gather(ids), model[:2])
            assert t.gather(ids[:0]).shape == (0, 4)
        assert t.gather(ids, torch.int16).dtype == torch.int16
    shared = torch.from_dlpack(t)
    shared[0] = 5
    assert t.gather([0]).tolist() == [[5] * 4]


def test_the_random_stream_is_splitmix64():
    assert [hex(key_of(i)) for i in range(2)] == ["0xe220a8397b1dcdaf", "0x6e789e6aa1b965f4"]
