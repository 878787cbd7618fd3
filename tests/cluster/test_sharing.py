import contextlib
import gc
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, default_client

import wg_dask as wg
from tests.support import LOCATIONS, assert_same, on_host
from wg_dask.runtime import remote
from wg_kernels.targets import get_target

pytestmark = pytest.mark.xdist_group("fleet")
TABLE = np.random.default_rng(0).normal(size=(5001, 7)).astype(np.float32)


def counting_requests(call):
    """What the call returns on this worker, and the arguments of each request that it sent meanwhile."""
    sent, send = [], remote._send
    remote._send = lambda caller, request: sent.append(request.arguments) or send(caller, request)
    try:
        return call(), sent
    finally:
        remote._send = send


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("sharing", ["auto", "continuous", "chunked", "distributed"])
def test_one_rank_gathers_while_the_other_does_nothing(fleet, device, location, sharing):
    def make():
        return wg.Tensor.from_array(TABLE, location=location, sharing=sharing, npartitions=3)

    if fleet.isolated and sharing == "continuous":
        with pytest.raises(ValueError, match="needs one host"):
            make()
        return
    t, ids = make(), np.random.default_rng(1).integers(-1, 5001, 9000)
    expected = {"auto": "distributed" if fleet.isolated else "chunked"}.get(sharing, sharing)
    assert t.sharing == ("chunked" if (t.location, sharing) == ("device", "continuous") else expected)

    def work(comm):
        if comm.rank == 1:
            put = get_target(device).xp.asarray
            found, sent = counting_requests(lambda: [on_host(t.gather(put(ids))) for _ in range(2)])
            t.scatter([0, 5000], np.ones((2, 7)))
            with pytest.raises(IndexError):
                t.gather(put(ids + 100))
            rows = [value for arguments in sent for value in arguments if isinstance(value, np.ndarray)]
            return found, sum(map(len, rows)), t[:, 2:4].gather([5000, -1, 0], "float64").tolist(), t.gather(ids[:3])

    found, asked, written, on_cpu = wg.Communicator().run(work)[1]
    for rows in found:
        assert_same(rows, np.concatenate([TABLE, np.zeros((1, 7), np.float32)])[ids])
    assert_same(on_cpu, found[0][:3])
    assert written == [[1, 1], [0, 0], [1, 1]]
    distant = {i for i in ids if i >= 0 and not 1667 <= i < 3334}
    assert asked == (2 * len(distant) if fleet.isolated or sharing == "distributed" else 0)


@pytest.mark.parametrize("scope", ["host", "device"])
@pytest.mark.parametrize("sharing", ["auto", "distributed"])
def test_caches_stay_coherent_whoever_writes(fleet, scope, sharing):
    e = wg.Embedding(np.zeros((64, 2), np.float32), wg.SGD(1), wg.Cache(1, scope=scope), "disk", sharing)
    ids, ones = np.arange(0, 64, 3), np.ones((22, 2), np.float32)

    def work(comm, start):
        seen = []
        for turn in range(4):
            seen += [set(e.gather(ids).ravel().tolist()) for _ in range(2)]
            comm.barrier()
            if turn == 3:
                e.apply_gradients(ids, -ones / 2, comm=comm)
            elif comm.rank == turn % 2:
                e.apply_gradients(ids, -ones) if turn else e.table.scatter(ids, ones * (start + 1))
            comm.barrier()
        return seen

    for start in (0, 10):
        assert wg.Communicator().run(work, start) == [[{start + turn // 2} for turn in range(8)]] * 2
        assert set(e.compute()[ids].ravel()) == {start + 4}
        e.table.scatter(ids, ones * 10)
    assert e.cache_stats().hit_rate >= 0.5
    assert e.cache_stats().capacity == {"host": 64, "device": 128}[scope]


def in_use():
    from wg_dask.runtime.store import store

    gc.collect()
    files = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            files += [name for name in [str(link.readlink())] if "wg-dask" in name and "lock" not in name]
    return [store.tiers[name].fixed for name in ("device", "host")], store.tiers["disk"].held, len(files)


@pytest.mark.parametrize("end", ["close", "drop", "client"])
def test_every_worker_frees_its_memory_and_files(fleet, end):
    def settles_at(expected):
        deadline = time.monotonic() + 30
        while (found := fleet.observer.run(in_use)) != expected:
            assert time.monotonic() < deadline, found
            time.sleep(0.1)

    gc.collect()
    settles_at(nothing := dict.fromkeys(fleet.names(), ([0, 0], 0, 0)))
    with Client(fleet.cluster):
        held = [wg.Embedding((1000, 8), wg.Adam(1), wg.Cache(scope="device"), location) for location in LOCATIONS]
        wg.Communicator().run(lambda comm, tables: [e.gather([0, 999]) for e in tables], held)
        assert all(disk and files and sum(memory) for memory, disk, files in fleet.observer.run(in_use).values())
        if end == "close":
            [e.close() for e in held]
        elif end == "drop":
            held.clear()
            gc.collect()
        if end != "client":
            settles_at(nothing)
    settles_at(nothing)


def test_a_task_that_runs_again_writes_once_but_one_submitted_again_writes_again(fleet):
    e, client = wg.Embedding(np.zeros((4, 1), np.float32), wg.SGD(1)), default_client()

    def train(e, fails):
        from distributed import get_worker

        e.apply_gradients([0, 3], [[-1], [-1]])
        if fails and not hasattr(get_worker(), "has_failed"):
            get_worker().has_failed = True
            raise OSError
        e.apply_gradients([0, 3], [[-10], [-10]])

    client.submit(train, e, True, retries=3).result()
    assert any(client.run(lambda dask_worker: vars(dask_worker).pop("has_failed", False)).values())
    assert e.compute().ravel().tolist() == [11, 0, 0, 11]
    held = client.scatter([e], hash=False)[0]
    for _ in range(2):
        client.submit(train, held, False, key="again").result()
        while "again" in client.who_has():
            time.sleep(0.02)
    assert e.compute().ravel().tolist() == [33, 0, 0, 33]

    class Trainer:
        def step(self):
            train(e, False)

    actor = client.submit(Trainer, actor=True).result()
    for _ in range(2):
        actor.step().result()
    assert e.compute().ravel().tolist() == [55, 0, 0, 55]
