"""Beyond device memory.

1.07 G weighted edges, 8.6 GB as partitions. Each pass follows a join of new values, which pushes some edges out.
"""

import gc
import logging
import statistics
import sys
import threading

import cupy as cp
import dask
import numpy as np

import wg_dask as wg
from tests.benchmarks.harness import Report, ms, rmat, same_ranks, same_sums, show, timed
from wg_dask.runtime.allocator import sized_pools

DEGREE = 64
"""Enough edges for each vertex that its vectors fit an eighth of them."""
wait = cp.cuda.runtime.deviceSynchronize


class DevicePeak(threading.Thread):
    """The most device memory in use beyond what was at the start, as the driver sees it every 2 ms."""

    def __init__(self):
        super().__init__(daemon=True)
        self.before = self.least_free = cp.cuda.runtime.memGetInfo()[0]
        self.done = threading.Event()
        self.start()

    def run(self):
        while not self.done.wait(0.002):
            self.least_free = min(self.least_free, cp.cuda.runtime.memGetInfo()[0])

    def stop(self):
        self.done.set()
        self.join()
        return self.before - self.least_free


def host_edges(scale, count, step=1 << 28):
    edges = {"src": np.empty(count, np.int32), "dst": np.empty(count, np.int32), "weight": np.empty(count, np.float32)}
    for start in range(0, count, step):
        size = min(step, count - start)
        parts = *rmat(cp, scale, size, seed=start), cp.random.default_rng(start + 1).random(size, np.float32)
        for column, part in zip(edges.values(), parts, strict=True):
            part.get(out=column[start : start + size])
    return edges


def properties(scale, seed):
    rng, count = np.random.default_rng(seed), 1 << scale
    keys = np.arange(count, dtype=np.int32) % 1000
    return {"vertex": np.arange(count, dtype=np.int32), "key": keys, "x": rng.random(count, np.float32)}


def keyed_sum(g):
    return g.groupby(wg.src("key")).agg(total=(wg.edge("weight") * wg.dst("x")).sum()).compute()


def measure(g, scale):
    """The median seconds of a keyed reduction and of a PageRank sweep, and their answers.

    Each is taken once the resident set has had a few passes to change over from the other's.
    """
    passes = []
    for seed in range(8):
        fresh = properties(scale, seed)
        joined = g.join({"vertex": fresh["vertex"], "x": fresh["x"]})
        passes.append(timed(lambda joined=joined: keyed_sum(joined), wait))
    runs = [timed(lambda n=n: wg.pagerank(g, tol=0, max_iter=n).compute(), wait) for n in (6, 2, 8)]
    sweep = (runs[2][0] - runs[1][0]) / 6
    return statistics.median(seconds for seconds, _ in passes[-3:]), sweep, passes[-1][1], runs[-1][1]


def spilling_rate(nbytes, limit):
    """The bytes a second of one pass over arrays that dask-cuda itself spills."""
    from dask_cuda import LocalCUDACluster
    from distributed import Client
    from distributed import wait as finish

    options = {
        "device_memory_limit": limit,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with LocalCUDACluster(**options) as cluster, Client(cluster) as client:
        blocks = client.map(lambda seed: cp.random.default_rng(seed).random(1 << 26, np.float32), range(nbytes >> 28))
        finish(blocks)
        passes = (lambda: client.gather(client.map(lambda block: float(block.sum()), blocks, pure=False)),) * 2
        return nbytes / min(timed(one)[0] for one in passes)


def plot(rows, path):
    from matplotlib import pyplot as plt

    shares, passes, sweeps = zip(*rows, strict=True)
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    axes.plot([1 / share for share in shares], np.array(passes) * 1e3, "o-", label="keyed reduction")
    axes.plot([1 / share for share in shares], np.array(sweeps) * 1e3, "s-", label="PageRank sweep")
    axes.set(xlabel="device budget, as a share of the edges' bytes", ylabel="ms", ylim=0, xlim=(1.05, 0))
    axes.legend()
    figure.savefig(path, dpi=110)


def main(scale=24, picture=None):
    dask.config.set({"wg-dask.device": "gpu", "wg-dask.progress": False})
    scale = int(scale)
    count, report, rows = DEGREE << scale, Report(), []
    edges, nbytes = host_edges(scale, count), 8 * count
    expected = None
    for share in (0, 1, 2, 4, 8):
        gc.collect()
        cp.get_default_memory_pool().free_all_blocks()
        budget = nbytes // share if share else None
        sized_pools.shrink_to(0)
        sized_pools.peak, driver = 0, DevicePeak()
        with dask.config.set({"wg-dask.device-memory": budget}):
            built, g = timed(lambda: wg.Graph.from_edges(edges, weight="weight"), wait)
            g = g.join(properties(scale, 0))
            keyed_sum(g)
            transposed = timed(lambda g=g: wg.pagerank(g, tol=0, max_iter=1).compute(), wait)[0]
            # Asking the driver would disturb the timings that follow.
            seen = driver.stop()
            one_pass, sweep, sums, ranks = measure(g, scale)
        expected = expected or (sums, ranks)
        same_sums({"ours": sums, "in memory": expected[0]})
        same_ranks({"ours": ranks, "in memory": expected[1]})
        assert sized_pools.peak <= (budget or 0)
        show(
            {
                "device budget": f"1/{share} of the edges" if share else "default",
                "partitions": g.npartitions,
                "build s": f"{built:.1f}",
                "transpose s": f"{transposed:.1f}",
                "keyed pass ms": ms(one_pass),
                "GB/s": f"{nbytes / one_pass / 1e9:.1f}",
                "PageRank sweep ms": ms(sweep),
                "peak MiB: our pools / driver": f"{sized_pools.peak >> 20:,} / {seen >> 20:,}",
            }
        )
        rows += [(share, one_pass, sweep)] * bool(share)
        del g
    if picture:
        plot(rows, picture)
    theirs = nbytes / spilling_rate(nbytes, budget)
    report.row(f"a pass over edges {share}x the budget", "dask-cuda's spilling", one_pass, theirs, 12, 20)
    return report.missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
