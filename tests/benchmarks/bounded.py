"""Beyond host memory.

From Parquet to converged PageRank on up to 5 M vertices, each run in fresh processes. Workers are limited to 1.5 GB.
"""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import wg_dask as wg
from tests.benchmarks.harness import peak_bytes, rmat, show, timed

SCALE, FILE_EDGES, BUDGET = 23, 25_000_000, "512MB"


def write_file(folder, index):
    src, dst = rmat(np, SCALE, FILE_EDGES, seed=index)
    pq.write_table(pa.table({"src": src.astype(np.int64), "dst": dst.astype(np.int64)}), f"{folder}/{index}.parquet")


def job(files, budget):
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": budget, "wg-dask.progress": False}):
        built, g = timed(lambda: wg.read_edges(files))
        ranked, ranks = timed(lambda: wg.pagerank(g).compute()["pagerank"].to_numpy())
    return ranks, {"edges": f"{g.num_edges:,}", "build s": f"{built:.1f}", "PageRank s": f"{ranked:.1f}"}


def alone(files, budget):
    return *job(files, budget), [peak_bytes()]


def on_two_workers(files, budget):
    from distributed import Client, LocalCluster

    options = {"memory_limit": "1.5GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        processes = client.run(os.getpid)
        done = job(files, budget)
        assert client.run(os.getpid) == processes, "a worker was killed"
        return *done, list(client.run(peak_bytes).values())


def main(edges=200_000_000):
    def fresh(workers):
        return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))

    def run(how, files, budget):
        with fresh(1) as pool:
            ranks, figures, peaks = pool.submit(how, files, budget).result()
        resident = " and ".join(f"{peak / 1e9:.2f}" for peak in peaks)
        show({"processes": len(peaks), "host budget": budget or "default", **figures, "peak resident GB": resident})
        return ranks, max(peaks)

    with tempfile.TemporaryDirectory() as folder:
        count = edges // FILE_EDGES
        with fresh(2) as pool:
            list(pool.map(write_file, [folder] * count, range(count)))
        files = [f"{folder}/{index}.parquet" for index in range(count)]
        expected, _ = run(alone, files, None)
        for share in (4, 2):
            run(alone, files[: max(1, count // share)], BUDGET)
        for how in (alone, on_two_workers):
            ranks, peak = run(how, files, BUDGET)
            assert np.abs(ranks - expected).sum() < 1e-6
            assert peak < 1.25e9


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
