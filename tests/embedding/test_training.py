import json
from dataclasses import replace

import dask
import numpy as np
import pytest

import wg_dask as wg
from tests.embedding.model import Model
from tests.support import LOCATIONS, assert_same, data_file, on_host, run_python
from wg_dask.tensor.shard import Shard

CACHES = [None, wg.Cache(0.3), wg.Cache(0.3, "readonly")]
KINDS = {"sgd": wg.SGD, "adam": wg.Adam, "adagrad": wg.AdaGrad, "rmsprop": wg.RMSProp}
CASES = ["sgd", "sgd_decay", "adam", "adam_decay", "adamw", "adagrad", "rmsprop"]
everywhere = pytest.mark.parametrize("location", LOCATIONS)


def assert_is_wholegraphs(embedding, recorded, case):
    names = [key.partition(".")[2] for key in recorded if key.startswith(f"{case}.")]
    assert sorted(names) == sorted(["table", *embedding.state_names])
    for name in names:
        found = embedding.table if name == "table" else embedding.state(name)
        # Of the states that are as wide as the table, only the first 7 rows were recorded.
        expected = recorded[f"{case}.{name}"]
        np.testing.assert_allclose(found[: len(expected)].compute(), expected, rtol=1e-5, atol=1e-5)


@everywhere
@pytest.mark.parametrize("cache", CACHES, ids=["plain", "readwrite", "readonly"])
@pytest.mark.parametrize("case", CASES)
def test_each_optimizer_gives_wholegraphs_answer(target, location, cache, case):
    settings = json.loads(data_file("wholegraph/optimizers.json").read_text())
    assert list(settings["cases"]) == CASES
    recorded, (kind, parameters) = np.load(data_file("wholegraph/optimizers.npz")), settings["cases"][case]
    for put in {np.asarray, target.xp.asarray}:
        e = wg.Embedding(recorded["initial"], KINDS[kind](settings["lr"], **parameters), cache, location)
        model = Model(recorded["initial"], e.optimizer)
        for ids, gradients in zip(recorded["ids"], recorded["gradients"], strict=True):
            e.apply_gradients(put(ids), put(gradients))
            model.step(ids, gradients)
        model.assert_matches(e)
        assert_is_wholegraphs(e, recorded, case)


@everywhere
def test_wholegraphs_checkpoint_goes_on_to_its_answer(device, location):
    recorded, prefix = np.load(data_file("wholegraph/optimizers.npz")), data_file("wholegraph/adam_after_3")
    e = wg.Embedding.from_wholegraph(prefix, 7, "float32", wg.Adam(0.05), location=location, npartitions=3)
    ours = wg.Embedding(recorded["initial"], e.optimizer, location=location)
    for ids, gradients in zip(recorded["ids"][:3], recorded["gradients"][:3], strict=True):
        ours.apply_gradients(ids, gradients)
    for name in e.state_names:
        np.testing.assert_allclose(ours.state(name).compute(), e.state(name).compute(), rtol=1e-5, atol=1e-5)
    for ids, gradients in zip(recorded["ids"][3:], recorded["gradients"][3:], strict=True):
        e.apply_gradients(ids, gradients)
    assert_is_wholegraphs(e, recorded, "adam")
    with pytest.warns(UserWarning, match="states beta12t, m, v, which are not loaded"):
        assert wg.Embedding.from_wholegraph(prefix, 7, "float32", rows=48).shape == (48, 7)
    with pytest.raises(ValueError, match="beta12t has 50 rows, but the table has 25"):
        wg.Embedding.from_wholegraph(prefix, 14, "float32", wg.Adam(0.05))


@everywhere
@pytest.mark.parametrize("width", [1, 33, 128])
@pytest.mark.parametrize("hot", ["zipf", "one", "pairs"])
def test_hot_ids_are_summed_exactly(target, location, width, hot):
    rng, count = np.random.default_rng(0), 30_000
    ids = {"zipf": rng.zipf(1.2, count) % 20_000 - 1, "one": np.full(count, 5), "pairs": np.arange(count) // 2}[hot]
    gradients = rng.integers(-8, 9, (count, width)).astype(np.float32)
    e = wg.Embedding(np.zeros((20_000, width), np.float32), wg.SGD(1), location=location)
    model = Model(e.compute(), e.optimizer)
    for size in (count, 1000, 17):
        e.apply_gradients(target.xp.asarray(ids[:size]), target.xp.asarray(gradients[:size]))
        model.step(ids[:size], gradients[:size])
    model.assert_matches(e, tolerance=0)


@everywhere
@pytest.mark.parametrize("cache", CACHES[:2], ids=["plain", "cached"])
def test_a_bad_id_or_shape_leaves_everything_unchanged(target, location, cache):
    e, xp = wg.Embedding((20, 4), wg.Adam(0.1), cache, location), target.xp
    model = Model(e.compute(), e.optimizer)
    for put in {np.asarray, xp.asarray}:
        for ids, shape, error, message in [
            ([1, 20, 1], (3, 4), IndexError, r"ids\[1\] is 20"),
            ([1, 2, -2], (3, 4), IndexError, r"ids\[2\] is -2"),
            ([1, 2, 3], (3, 5), ValueError, r"gradients must have the shape \(3, 4\)"),
            ([1, 2, 3], (4, 3), ValueError, "gradients must have the shape"),
            ([1, 2, 3], (4,), ValueError, "gradients must have the shape"),
        ]:
            with pytest.raises(error, match=message):
                e.apply_gradients(put(ids), put(np.ones(shape, np.float32)))
    e.apply_gradients([], [])
    e.apply_gradients([-1], np.ones((1, 4)))
    model.assert_matches(e, tolerance=0)
    e.apply_gradients([[1], [2]], np.ones((2, 1, 4), np.float16))
    model.step(np.array([1, 2]), np.ones((2, 4)))
    model.assert_matches(e)


def test_a_random_table_depends_only_on_its_seed(device):
    with dask.config.set({"wg-dask.device": "cpu"}):
        expected = wg.Embedding((3000, 16), seed=4).compute()
    for location in LOCATIONS:
        for npartitions in (1, 3):
            assert_same(
                wg.Embedding((3000, 16), None, None, location, npartitions=npartitions, seed=4).compute(), expected
            )
    assert not np.isin(wg.Embedding((5, 16), seed=5).compute()[:, 0], expected[:, 0]).any()
    assert np.abs(expected).max() <= 0.25
    assert abs(expected.mean()) < 0.003
    assert expected.std() == pytest.approx(0.25 / 3**0.5, rel=0.02)
    assert np.abs(np.corrcoef(expected.T) - np.eye(16)).max() < 0.08


@pytest.mark.parametrize(("dtype", "gap"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_half_floats_add_up_steps_smaller_than_their_precision(device, dtype, gap):
    def train(location):
        e = wg.Embedding(np.ones((64, 32)), wg.Adam(gap / 10), location=location, dtype=dtype)
        for _ in range(100):
            e.apply_gradients(np.arange(64), np.ones((64, 32), np.float32))
        return e.compute()

    table = train("device")
    assert (1 - table.astype(float)).mean() == pytest.approx(10 * gap, rel=0.03)
    with dask.config.set({"wg-dask.device": "cpu"}):
        assert_same(train("disk"), table)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_step_in_another_dtype_is_within_its_precision(device, dtype):
    rng, e = np.random.default_rng(0), wg.Embedding((40, 9), wg.AdamW(0.1, 0.1), dtype=dtype)
    model, ids, gradients = (
        Model(e.compute().astype(float), e.optimizer),
        rng.integers(40, size=60),
        rng.normal(size=(60, 9)),
    )
    e.apply_gradients(ids, gradients)
    model.step(ids, gradients)
    assert (e.dtype.name, e.state("m").dtype.name) == (dtype, "float32")
    precision = {"float16": 2**-10, "bfloat16": 2**-7, "float64": 0}[dtype]
    np.testing.assert_allclose(e.compute().astype(float), model.table, rtol=precision, atol=1e-6)


def test_the_learning_rate_can_change(device):
    e = wg.Embedding([[0.0]], wg.SGD(1))
    e.apply_gradients([0], [[1]], lr=0.5)
    e.apply_gradients([0], [[1]])
    e.optimizer = replace(e.optimizer, lr=4)
    e.apply_gradients([0], [[1]])
    assert e.compute().item() == -5.5
    with pytest.raises(ValueError, match="same states"):
        e.optimizer = wg.Adam(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wg.Adam(-1), "lr must be"),
        (lambda: wg.Adam(float("nan")), "lr must be"),
        (lambda: wg.Adam(0.1, beta2=1 - 1e-9), "beta2 must be"),
        (lambda: wg.AdaGrad(0.1, epsilon=0), "epsilon must be"),
        (lambda: wg.Cache(0), "ratio must be"),
        (lambda: wg.Embedding((5,)), "two dimensions"),
        (lambda: wg.Embedding((5, 2), wg.Adam), "optimizer must be"),
        (lambda: wg.Embedding((5, 2), cache=0.1), "cache must be"),
        (lambda: wg.Embedding((5, 2)).apply_gradients([0], [[1, 1]]), "no optimizer"),
        (lambda: wg.Embedding((5, 2), wg.Adam(1)).state("s"), "no state 's'"),
        (lambda: wg.Embedding([[1]], wg.SGD(1)), "plain floats, not int64"),
        (lambda: wg.Embedding(wg.Tensor.from_array([[1.0]], quantize="int8"), wg.SGD(1)), "not a quantised one"),
        (lambda: wg.Embedding(wg.Tensor.zeros((4, 2))[1:]), "this is a view"),
        (lambda: wg.Embedding(wg.Tensor.zeros((4, 2)), location="disk"), "as it is"),
        (lambda: wg.Embedding((2, 2), ids=["a", "a"]), "'a' more than once"),
        (lambda: wg.Embedding((2, 2), ids=[1]), "one for each row"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(wg.WgError, match=message):
        make()


@pytest.mark.parametrize("cache", CACHES[:2], ids=["plain", "cached"])
def test_a_table_8x_the_budget_trains_inside_it(target, budget, cache):
    rng, limit, tier = np.random.default_rng(0), 4 << 20, "device" if target.name == "gpu" else "host"
    rows = 8 * limit // 256
    with budget(limit):
        wg.Tensor.zeros(1, location="disk")
        before = wg.memory_stats(reset=True)[tier]["current"]
        e = wg.Embedding((rows, 64), wg.Adam(0.1), cache and wg.Cache(0.01))
        assert e.location == {"device": "host", "host": "disk"}[tier]
        model = Model(e.compute(), e.optimizer)
        for _ in range(3):
            # Each batch's rows are themselves larger than the budget.
            ids = rng.zipf(1.05, 20_000) % rows
            gradients = rng.normal(size=(len(ids), 64)).astype(np.float32)
            np.testing.assert_allclose(on_host(e.gather(ids)), model.table[ids], atol=1e-5)
            e.apply_gradients(ids, gradients)
            model.step(ids, gradients)
        model.assert_matches(e)
        assert wg.memory_stats()[tier]["peak"] <= max(limit, before)


def test_a_table_4x_the_host_budget_leaves_the_process_within_it():
    script = """
import dask, numpy as np, psutil, resource, wg_dask as wg
dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": "64MB"})
def train(rows, location):
    rng, e = np.random.default_rng(0), wg.Embedding((rows, 64), wg.Adam(0.1), wg.Cache(0.01), location)
    for _ in range(12):
        ids = rng.integers(rows, size=8192)
        e.apply_gradients(ids, e.gather(ids))
    return e.location
train(1000, "disk"), train(1000, "disk")
before = psutil.Process().memory_info().rss
print(train(1_000_000, "auto"), max(0, peak() - before))
"""
    peak = "def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024\n"
    done = run_python("-c", peak + script)
    assert done.returncode == 0, done.stderr
    location, growth = done.stdout.split()
    assert location == "disk"
    assert int(growth) < 64e6


def test_repeated_calls_take_a_shortcut_to_the_same_answer(target, monkeypatch):
    torch = pytest.importorskip("torch")
    rng, long_ways, enter = np.random.default_rng(0), [], Shard.__enter__
    monkeypatch.setattr(Shard, "__enter__", lambda shard: long_ways.append(1) or enter(shard))
    for put in (
        target.xp.asarray,
        lambda array: torch.as_tensor(array, device={"gpu": "cuda"}.get(target.name, "cpu")),
    ):
        e = wg.Embedding((300, 12), wg.AdamW(0.1, 0.1))
        model = Model(e.compute(), e.optimizer)
        for round_, count in enumerate([200, 256, 129, 131, 255]):
            long_ways.clear()
            ids, rows = rng.zipf(1.2, count) % 301 - 1, rng.normal(size=(count, 12)).astype(np.float32)
            e.optimizer = model.optimizer = replace(e.optimizer, lr=0.1 / (1 + round_))
            e.apply_gradients(put(ids), put(rows))
            model.step(ids, rows)
            found = on_host(e.gather(put(ids), "float64"))
            np.testing.assert_allclose(found, model.table[ids] * (ids >= 0)[:, None], atol=1e-5)
            e.table[:, 4:].scatter(put(ids % 7), put(rows[:, 4:].copy()))
            model.table[ids % 7, 4:] = rows[:, 4:]
            assert bool(long_ways) == (round_ == 0)
        stale, ids[-1] = e.state("v").to_dask_array(), 300
        with pytest.raises(IndexError):
            e.apply_gradients(put(ids), put(rows))
        with pytest.raises(IndexError):
            e.gather(put(ids), "float64")
        with pytest.raises(ValueError, match="shape"):
            e.apply_gradients(put(ids), put(rows[1:]))
        model.assert_matches(e)
        stale.compute()
        e.apply_gradients(put(ids % 300), put(rows))
        with pytest.raises(RuntimeError, match="written to since"):
            stale.compute()


def test_a_shortcut_is_not_taken_with_the_tables_own_rows_or_past_a_new_cache(target):
    xp, t = target.xp, wg.Tensor.zeros((8, 1))
    t.scatter(xp.arange(8), xp.arange(8, dtype=np.float32)[:, None])
    t.scatter(xp.arange(7, -1, -1), t.local())
    assert t.compute().ravel().tolist() == list(range(7, -1, -1))
    t, ids, ones = wg.Tensor.zeros((8, 1), location="host"), np.arange(8), np.ones((8, 1), np.float32)
    first = wg.Embedding(t, wg.AdaGrad(1))
    first.apply_gradients(ids, ones)
    second = wg.Embedding(t, cache=wg.Cache(1))
    second.gather(ids)
    first.apply_gradients(ids, ones)
    np.testing.assert_allclose(second.gather(ids), -1 - 0.5**0.5, rtol=1e-6)
