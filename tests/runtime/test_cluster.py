"""Real workers on loopback: two CPU processes, or dask-cuda's on a GPU."""

import gc
import time
from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of

import wg_dask as wg
from tests.support import (
    LOOPBACK,
    assert_frames_match,
    canonical,
    computed,
    data_file,
    l1_distance,
    networkx_ranks,
    run_python,
    skewed_edges,
)
from wg_dask.runtime.errors import ResourceError
from wg_kernels.targets.base import STAGING_BYTES

pytestmark = pytest.mark.xdist_group("cluster")


def assert_workers_empty(client):
    """Wait for releases to reach them. Only the staging buffers of a GPU stay."""

    def is_empty():
        client.run(gc.collect)
        stats = wg.memory_stats()
        return not client.who_has() and stats["disk"]["current"] == 0 and stats["host"]["current"] % STAGING_BYTES == 0

    gc.collect()
    deadline = time.monotonic() + 30
    while not is_empty():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def people(count):
    return pd.DataFrame({"vertex": [f"v{i:04}" for i in range(count)], "team": np.arange(count) % 9})


def work(npartitions=None):
    edges = skewed_edges(3000, 200_000)
    edges[["src", "dst"]] = people(3000)["vertex"].to_numpy()[edges[["src", "dst"]]]
    g = wg.Graph.from_edges(dd.from_pandas(edges, 5), weight="weight", vertices=people(3000), npartitions=npartitions)
    live, value = g.filter(wg.edge("weight") > 0.3), wg.edge("weight") * wg.src("team")
    ranks = wg.pagerank(live, dtype="float64", tol=0, max_iter=10)
    frames = [
        g.edges,
        live.degrees(),
        live.groupby(wg.dst("team")).agg(total=value.sum()),
        live.groupby(wg.src("team"), wg.dst()).agg(total=value.sum()),
        g.join(ranks).groupby(wg.src("team")).agg(rank=wg.dst("pagerank").mean()),
        wg.transform_reduce_e_by_src_key(g, "team", lambda s, d, a, b, w: (w, d), edge_value="weight", reduce_op=max),
        live.subgraph(people(200)["vertex"]).to_undirected("sum").edges,
    ]
    return [computed(frame) for frame in frames]


@pytest.mark.parametrize("options", [{}, {"npartitions": 5}], ids=["default", "5-parts"])
def test_a_cluster_gives_the_threaded_answers(client, options):
    found = work(**options)
    with dask.config.set(scheduler="threads"):
        for a, b in zip(found, work(), strict=True):
            assert_frames_match(a, b)


def test_workers_keep_to_a_budget_an_eighth_of_the_edges(client, device, budget):
    edges, limit = skewed_edges(1000, 2**21, skew=1), 2**21

    def run():
        g = wg.Graph.from_edges(edges, weight="weight")
        sums = g.groupby(wg.src()).agg(total=(wg.edge("weight") * wg.dst()).sum())
        return computed(sums), computed(wg.pagerank(g, tol=0, max_iter=2, dtype="float64"))

    def watch_the_pool(dask_worker):
        """Measure the device from beneath the package's own count."""
        import cupy

        pool, dask_worker.pool_peak = cupy.get_default_memory_pool(), 0

        def allocate(size):
            pointer = pool.malloc(size)
            dask_worker.pool_peak = max(dask_worker.pool_peak, pool.used_bytes())
            return pointer

        cupy.cuda.set_allocator(allocate)

    with dask.config.set(scheduler="threads"):
        expected = run()
    assert_workers_empty(client)
    wg.memory_stats(reset=True)
    if device == "gpu":
        client.run(watch_the_pool)
    with budget(limit):
        for a, b in zip(run(), expected, strict=True):
            assert_frames_match(a, b)
    peaks = client.run(lambda dask_worker: dask_worker.pool_peak).values() if device == "gpu" else []
    for peak in [*peaks, wg.memory_stats()["device" if peaks else "host"]["peak"]]:
        assert limit / 2 < peak <= limit


@pytest.mark.parametrize("count", [None, 8])
def test_partitions_spread_evenly_and_stay_on_the_workers(client, count):
    g = wg.Graph.from_edges(skewed_edges(5000, 300_000), npartitions=count).persist()
    workers, keys = client.nthreads(), g.__dask_keys__()[: g.npartitions]
    assert g.npartitions == (count or len(workers))
    assert {future.key for future in futures_of(g)} == set(g.__dask_keys__())
    holders = client.who_has()
    assert Counter(w for key in keys for w in holders[key]) == dict.fromkeys(workers, g.npartitions // len(workers))
    sizes = g.edges.map_partitions(len).compute()
    assert max(sizes) < 1.1 * min(sizes)
    for copy in (g.compute(), dask.persist(g)[0]):
        assert copy.degrees().compute()["in_degree"].sum() == 300_000


def test_dropping_a_graph_frees_the_workers(client):
    g = wg.Graph.from_edges(skewed_edges(100, 1000))
    wg.pagerank(g).compute()
    assert client.who_has()
    del g
    assert_workers_empty(client)


def test_a_graph_built_before_the_cluster_works_on_it_and_after_it(cluster):
    edges = skewed_edges(50, 500)
    g = wg.Graph.from_edges(edges, weight="weight", npartitions=2)
    with Client(cluster):
        assert l1_distance(computed(wg.pagerank(g)), networkx_ranks(edges)) < 1e-5
        assert len(futures_of(g.persist())) == 3
    assert l1_distance(computed(wg.pagerank(g)), networkx_ranks(edges)) < 1e-5


def test_errors_reach_the_caller_from_the_workers(client):
    with pytest.raises(ValueError, match=r"edge \(1, 2\) have different"):
        wg.Graph.from_edges({"src": [1, 2], "dst": [2, 1], "w": [1, 2]}, weight="w", directed=False)
    with pytest.raises(KeyError, match="7 is not a vertex"):
        wg.Graph.from_edges({"src": [1], "dst": [2]}).positions([7])


def test_workers_save_and_open(client, tmp_path):
    edges = skewed_edges(50, 500)
    g = wg.Graph.from_edges(edges, weight="weight", npartitions=4)
    g.save(tmp_path)
    opened = wg.Graph.open(tmp_path).persist()
    assert_frames_match(computed(opened.edges), canonical(edges))
    assert l1_distance(computed(wg.pagerank(opened)), networkx_ranks(edges)) < 1e-5
    # Each process has an in-memory file system of its own.
    with pytest.raises(ResourceError, match="cannot see memory://"):
        g.save("memory://graph")


def test_the_command_ranks_slashdot_on_a_cluster(client, device, tmp_path):
    path, out = data_file("snap/soc-Slashdot0902.txt.gz"), tmp_path / "ranks.parquet"
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    done = run_python(
        "-m", "wg_dask", "pagerank", path, "-o", out, "--scheduler", client.scheduler.address, "--device", device
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(n > before[w] + 20 for w, n in client.run(lambda dask_worker: dask_worker.state.executed_count).items())
    edges = pd.read_csv(path, sep="\t", comment="#", names=["src", "dst"])
    assert l1_distance(pd.read_parquet(out), networkx_ranks(edges)) < 1e-5


def test_dask_cuda_sizes_and_spills_a_partition(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    spilling = pytest.importorskip("dask_cuda.device_host_file")
    part = wg.Graph.from_edges(skewed_edges(100, 100_000))._state.parts[0].value
    assert 400_000 < dask.sizeof.sizeof(part) < 450_000
    assert spilling.is_device_object(part)
    back = spilling.host_to_device(spilling.device_to_host(part))
    assert (back["dst"].values.peek() == part["dst"].values.peek("device").get()).all()


def test_a_cluster_with_no_workers_is_an_error_up_front():
    impatient, refused = {"wg-dask.worker-timeout": "0.2s"}, pytest.raises(ResourceError, match="no workers")
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, Client(cluster), dask.config.set(impatient), refused:
        wg.Graph.from_edges({"src": [1], "dst": [2]})


def test_a_worker_that_dies_costs_time_but_not_the_answer():
    edges = skewed_edges(500, 20_000)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK)
    with cluster, Client(cluster) as client, dask.config.set({"wg-dask.device": "cpu"}):
        g = wg.Graph.from_edges(edges, weight="weight")
        ranks = wg.pagerank(g)
        client.restart_workers([next(iter(client.nthreads()))])
        assert l1_distance(computed(wg.pagerank(g)), networkx_ranks(edges)) < 1e-5
    for use in (g.degrees, g.compute, ranks.compute):
        with pytest.raises(ResourceError, match="cluster that is closed"):
            use()
