import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client

import wg_dask as wg
from tests.embedding.model import Model
from tests.support import assert_same, skewed_edges

pytestmark = pytest.mark.xdist_group("fleet")


def test_ranks_know_their_group_and_wait_for_each_other(fleet, device):
    def work(comm, delay):
        time.sleep(delay * comm.rank)
        arrived = time.time()
        comm.barrier()
        left, alone, backwards = time.time(), comm.split(comm.rank), comm.split("all", -comm.rank)
        alone.barrier()
        return arrived, left, comm.id, (comm.rank, comm.size, alone.size, backwards.all_gather(comm.rank))

    with wg.Communicator() as comm:
        assert (comm.rank, comm.size, comm.device_count) == (None, 2, device == "gpu")
        arrivals, departures, ids, places = zip(*comm.run(work, delay=0.3), strict=True)
        assert (set(ids), places) == ({comm.id}, ((0, 2, 1, [1, 0]), (1, 2, 1, [1, 0])))
        assert min(departures) >= max(arrivals)
        with pytest.raises(ValueError, match="only ranks"):
            comm.barrier()
    with pytest.raises(ValueError, match="closed"):
        comm.run(work, 0)


@pytest.mark.parametrize("culprit", [0, 1])
def test_a_rank_that_raises_or_returns_makes_the_others_raise(fleet, culprit):
    def work(comm, fails):
        if comm.rank != culprit:
            comm.barrier()
        elif fails:
            raise KeyError("mine")

    comm = wg.Communicator()
    with pytest.raises(KeyError, match=f"(?s)mine.*raised on rank {culprit}"):
        comm.run(work, True)
    with pytest.raises(RuntimeError, match=f"rank {culprit} has returned"):
        comm.run(work, False)
    assert comm.run(lambda comm: comm.all_gather(comm.rank)) == [[0, 1]] * 2


def test_it_needs_a_cluster():
    with pytest.raises(RuntimeError, match=r"needs the distributed\.Client"):
        wg.Communicator()


@pytest.mark.parametrize("location", ["device", "disk"])
def test_training_on_1_2_and_3_workers_gives_the_same_table(device, fleets, location):
    rng = np.random.default_rng(0)
    ids, noise = rng.zipf(1.3, (5, 90)) % 201 - 1, rng.normal(size=(5, 90, 8)).astype(np.float32)

    def train(comm, e):
        share = slice(None) if comm is None else slice(comm.rank, None, comm.size)
        for batch, extra in zip(ids[:, share], noise[:, share], strict=True):
            e.apply_gradients(batch, e.gather(batch, "float32") + extra, comm=comm)

    def fresh(dtype):
        return wg.Embedding(
            (200, 8), wg.Adam(0.1), wg.Cache(0.2) if dtype == "float16" else None, location, dtype=dtype
        )

    expected = {}
    for dtype in ("float32", "float16"):
        train(None, e := fresh(dtype))
        expected[dtype] = e.compute(), e.state("v").compute()
    fleet = fleets(device, 3, False)
    with Client(fleet.cluster):
        for size in (1, 2, 3):
            for dtype, (table, state) in expected.items():
                wg.Communicator(workers=list(fleet.names())[:size]).run(train, e := fresh(dtype))
                assert_same(e.compute(), table)
                assert_same(e.state("v").compute(), state)


def test_one_ranks_bad_id_stops_the_whole_step(fleet):
    def work(comm, e):
        with pytest.raises(IndexError, match="is 10"):
            e.apply_gradients([0, 9 + comm.rank], np.ones((2, 2)), comm=comm)
        e.apply_gradients([0, 9][: 2 * comm.rank], np.ones((2 * comm.rank, 2)), comm=comm)

    e = wg.Embedding((10, 2), wg.Adam(0.1))
    model = Model(e.compute(), e.optimizer)
    wg.Communicator().run(work, e)
    model.step(np.array([0, 9]), np.ones((2, 2)))
    model.assert_matches(e)


def test_ranks_sample_and_gather_with_no_task(fleet):
    edges = skewed_edges(300, 4000) * [2, 2, 1]
    g, seeds = wg.Graph.from_edges(edges, vertices=np.arange(300) * 2), np.arange(0, 200, 2)
    x, comm = wg.Tensor.from_array(np.arange(300.0)[:, None] * 2), wg.Communicator()

    def batches(comm):
        loader = wg.NeighborLoader(
            g, seeds, [3, 2], x, ids=g.ids(range(g.num_vertices)), batch_size=10, seed=1, comm=comm
        )
        return iter(loader)

    def work(comm):
        loader = batches(comm)
        comm.barrier()
        before = tasks_run()
        found = [(batch.sample.nodes.tolist(), batch.x.ravel().tolist()) for batch in loader]
        return found, tasks_run() - before

    def tasks_run():
        from wg_dask.runtime.machine import this_worker

        return this_worker().state.executed_count

    results = comm.run(work)
    for rank, (found, tasks) in enumerate(results):
        here = batches(type("Ranks", (), {"rank": rank, "size": 2}))
        assert (found, tasks) == ([(batch.sample.nodes.tolist(),) * 2 for batch in here], 0)


def test_ddp_with_a_shared_table_equals_one_process(fleet, device):
    torch = pytest.importorskip("torch")

    def train(comm, e):
        from wg_dask.interop.torch import Embedding, Optimizer

        torch.manual_seed(0)
        model = torch.nn.Sequential(Embedding(e), torch.nn.Linear(4, 1)).to("cuda" if device == "gpu" else "cpu")
        batches, optimizers = torch.randint(20, (4, 8)), (Optimizer(model), torch.optim.SGD(model.parameters(), 0.1))
        if comm:
            comm.init_torch()
            model, batches = torch.nn.parallel.DistributedDataParallel(model), batches[:, comm.rank :: comm.size]
        for ids in batches.to(next(model.parameters()).device):
            (model(ids) - 1).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return list(model.parameters())[1].tolist()

    alone, shared = (wg.Embedding((20, 4), wg.SGD(0.5)) for _ in range(2))
    expected, comm = train(None, alone), wg.Communicator()
    np.testing.assert_allclose(comm.run(train, shared), [expected] * 2, atol=1e-6)
    np.testing.assert_allclose(shared.compute(), alone.compute(), atol=1e-6)
    with pytest.raises(ValueError, match="the ranks do not share"):
        comm.run(lambda comm: train(comm, wg.Embedding((20, 4), wg.SGD(0.5))))

    def desert(comm):
        comm.init_torch()
        comm.barrier()
        torch.distributed.all_reduce(torch.ones(1) * (1 / comm.rank))

    with pytest.raises(ZeroDivisionError):
        comm.run(desert)


def test_meetings_take_values_as_they_were_and_notice_ranks_out_of_step(fleet):
    def work(comm):
        buffer, seen = np.zeros(50_000), []
        for i in range(20):
            buffer[:] = i
            seen.append(comm.all_gather(buffer))
            buffer[:] = -1
        with pytest.raises(RuntimeError, match="they wait for barrier, all_gather"):
            comm.all_gather(1) if comm.rank else comm.barrier()
        return [set(np.concatenate(values)) for values in seen]

    assert wg.Communicator().run(work) == [[{i} for i in range(20)]] * 2


@pytest.mark.parametrize("together", [True, False])
def test_an_interrupt_stops_the_ranks_between_whole_steps(fleet, together, request):
    # A shell's background job starts with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

    def train(comm, e):
        while True:
            e.apply_gradients([0, 3], [[-1], [-1]], comm=comm if together else None)

    def interrupt(e):
        while e.gather([0]).item() < 4:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    comm = wg.Communicator()
    for _ in range(6):
        e = wg.Embedding(np.zeros((4, 1), np.float32), wg.SGD(1))
        threading.Thread(target=interrupt, args=[e]).start()
        with pytest.raises(KeyboardInterrupt):
            comm.run(train, e)
        rows = e.gather([0, 3]).ravel().tolist()
        time.sleep(0.1)
        assert e.gather([0, 3]).ravel().tolist() == rows == [rows[0]] * 2
        assert not (together and rows[0] % 2)


def test_what_a_rank_may_do_with_its_threads_and_a_graph(fleet):
    e, g, comm = (
        wg.Embedding([[0.0], [0.0]], wg.SGD(1)),
        wg.Graph.from_edges({"src": [5], "dst": [7]}),
        wg.Communicator(),
    )

    def work(comm):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(e.apply_gradients, [0, 1], [[1], [1]]).result()
        for call in (lambda: g.edges, lambda: g.filter(wg.src() > 0), lambda: wg.pagerank(g)):
            with pytest.raises(wg.WgError, match="on the client"):
                call()
        return g.positions([7]).tolist()

    assert (comm.run(work), e.compute().tolist()) == ([[1]] * 2, [[-2]] * 2)
    with pytest.raises(ValueError, match="given its own"):
        comm.run(lambda _: comm.size)
