"""Kill or add a worker at a seeded moment. ``WG_DASK_KILLS=20`` runs more of them."""

import os
import threading
import time

import numpy as np
import pytest
from distributed import Client

import wg_dask as wg
from tests.cluster.fleet import Fleet
from tests.support import assert_frames_match, computed, skewed_edges

EDGES = skewed_edges(3000, 100_000)


def analyse(path):
    g = wg.read_edges(path, npartitions=6)
    ranks = wg.pagerank(g, dtype="float64", tol=0, max_iter=15)
    flows = g.join(ranks).groupby(wg.src()).agg(flow=(wg.dst("pagerank") * wg.edge("weight")).sum())
    return [computed(frame) for frame in (ranks, flows, g.degrees())]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", range(int(os.environ.get("WG_DASK_KILLS", 2))))
def test_analytics_survive_a_worker_killed_and_another_added(device, tmp_path, seed):
    EDGES.to_parquet(path := tmp_path / "edges.parquet", row_group_size=20_000)
    rng, expected = np.random.default_rng(seed), analyse(path)
    with Fleet(device, 2) as fleet, Client(fleet.cluster):
        scheduler, victim, done = fleet.cluster.scheduler, f"worker-{rng.integers(2)}", threading.Event()
        moment = int(rng.integers(1, 900))

        def strike():
            while scheduler.transition_counter < moment and not done.wait(0.001):
                pass
            if not done.is_set():
                fleet.kill(victim)
                fleet.add(seed % 2, wait=False)

        (thread := threading.Thread(target=strike)).start()
        try:
            found = analyse(path)
        finally:
            done.set()
            thread.join()
        assert fleet.processes[victim].poll() is not None, scheduler.transition_counter
    for ours, theirs in zip(found, expected, strict=True):
        assert_frames_match(ours, theirs)


def test_a_dead_rank_or_a_lost_shard_raises_and_an_index_is_rebuilt(device, tmp_path):
    def wait_for_ever(comm):
        if comm.rank == 0:
            (tmp_path / "waiting").touch()
            time.sleep(600)
        try:
            comm.barrier()
        finally:
            (tmp_path / "woken").touch()

    def strike():
        while not (tmp_path / "waiting").exists():
            time.sleep(0.01)
        fleet.kill(next(iter(fleet.names().values())))

    with Fleet(device, 2) as fleet, Client(fleet.cluster):
        e, g = wg.Embedding((10, 2), wg.Adam(0.1)), wg.Graph.from_edges(EDGES)
        wg.Communicator().run(lambda comm, e: comm.rank or e.save(tmp_path / "last"), e)
        table, sample = e.compute(), wg.sample_neighbors(g, EDGES["src"][:9], [3], seed=0).to_frame()
        (thread := threading.Thread(target=strike)).start()
        with pytest.raises(RuntimeError, match="rank 0 died"):
            wg.Communicator().run(wait_for_ever)
        thread.join()
        assert (tmp_path / "woken").exists()
        fleet.add(1)
        for call in (
            e.compute,
            lambda: e.gather([0]),
            lambda: e.apply_gradients([0], [[1, 1]]),
            lambda: e.save(tmp_path / "last"),
        ):
            with pytest.raises(RuntimeError, match=f"The last checkpoint is {tmp_path / 'last'}") as caught:
                call()
            assert caught.value.code == "lost-shard"
        e.close()
        assert wg.Embedding.open(tmp_path / "last").compute().tolist() == table.tolist()
        assert_frames_match(wg.sample_neighbors(g, EDGES["src"][:9], [3], seed=0).to_frame(), sample)


def test_one_worker_takes_many_sweeps_in_a_task_and_gives_the_same_ranks(device):
    def scores(g):
        return [computed(wg.pagerank(g, dtype="float64", tol=0, max_iter=40)), computed(wg.hits(g))]

    expected = scores(wg.Graph.from_edges(EDGES, npartitions=2))
    with Fleet(device, 1) as fleet, Client(fleet.cluster) as client:

        def tasks_run():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        g = wg.Graph.from_edges(EDGES, npartitions=2)
        for ours, theirs in zip(scores(g), expected, strict=True):
            assert_frames_match(ours, theirs)
        before = tasks_run()
        wg.pagerank(g, tol=0, max_iter=80)
        assert tasks_run() - before < 40
