"""From Parquet to PageRank in bounded RAM, on the CPU: ``python -m tests.benchmarks.bounded [edges]``."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import wg_dask as wg
from tests.benchmarks.harness import rmat, timed

SCALE, FILE_EDGES, BUDGET = 23, 25_000_000, "512MB"


def write_file(folder, index):
    src, dst = rmat(np, SCALE, FILE_EDGES, seed=index)
    pq.write_table(pa.table({"src": src.astype(np.int64), "dst": dst.astype(np.int64)}), f"{folder}/{index}.parquet")


def peak_bytes():
    """This process's most resident memory, mapped files included."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def job(files, budget):
    with dask.config.set({"wg-dask.device": "cpu", "wg-dask.host-memory": budget, "wg-dask.progress": False}):
        built, g = timed(lambda: wg.read_edges(files))
        ranked, ranks = timed(lambda: wg.pagerank(g).compute()["pagerank"].to_numpy())
    print(f"{g!r}, budget {budget} | build {built:.1f} s | PageRank {ranked:.1f} s", end=" | ", flush=True)
    return ranks


def alone(files, budget):
    return job(files, budget), [peak_bytes()]


def on_two_workers(files, budget):
    from distributed import Client, LocalCluster

    options = {"memory_limit": "1.5GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        processes = client.run(os.getpid)
        ranks = job(files, budget)
        assert client.run(os.getpid) == processes, "a worker was killed"
        return ranks, list(client.run(peak_bytes).values())


def main(edges=200_000_000):
    def fresh(workers):
        return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))

    def run(how, files, budget):
        with fresh(1) as pool:
            ranks, peaks = pool.submit(how, files, budget).result()
        print(f"{how.__name__}: peak resident {', '.join(f'{peak / 1e9:.2f} GB' for peak in peaks)}", flush=True)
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
