"""Workers on one machine.

The cluster is on loopback, and [Scaling](scaling.md) explains the model. Its graphs have 8.4 M edges on up to 2^19
vertices; N = 400,000, D = 64 and B = 16,384. What is held is the store's count, and what is sent is every byte that a
worker writes to its sockets.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import wg_dask as wg
from tests.benchmarks import harness
from tests.benchmarks.harness import Report, race, rmat, timed
from tests.cluster.fleet import Fleet
from tests.support import LOOPBACK, run_python

report = Report()


def on_cpu():
    return dask.config.set({"wg-dask.device": "cpu", "wg-dask.progress": False})


def sweeps():
    def per_sweep(scale):
        g = wg.Graph.from_edges(dict(zip(("src", "dst"), rmat(np, scale), strict=True)))

        def seconds(count):
            return timed(lambda: wg.pagerank(g, tol=0, max_iter=count))[0]

        seconds(3)
        return statistics.median((seconds(50) - seconds(10)) / 40 for _ in range(5))

    for scale in (12, 20):
        with on_cpu():
            alone = per_sweep(scale)
            with LocalCluster(n_workers=1, threads_per_worker=2, **LOOPBACK) as cluster, Client(cluster):
                on_worker = per_sweep(scale)
        work, note = f"a PageRank sweep on one worker, scale {scale}", f"it adds {(on_worker - alone) * 1e3:.1f} ms"
        report.row(work, "threads, plus 15 ms", on_worker, alone + 0.015, 1, 1, note)


def client():
    script = """
import sys, distributed, wg_dask as wg
with distributed.Client(sys.argv[1]):
    print(wg.pagerank(wg.read_edges(sys.argv[2]), tol=0, max_iter=5)["pagerank"].sum().compute().round(3))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    with Fleet("cpu", 2) as fleet, tempfile.TemporaryDirectory() as folder:
        for scale in (16, 20, 22):
            path = Path(folder, f"{scale}.parquet")
            pd.DataFrame(dict(zip(("src", "dst"), rmat(np, scale, 4 << scale), strict=True))).to_parquet(path)
            done = run_python("-c", script, fleet.cluster.scheduler_address, path, env={"DASK_WG_DASK__DEVICE": "cpu"})
            total, peak = done.stdout.split()
            assert float(total) == 1, done.stderr
            harness.show({"edges": f"{4 << scale:,}", "the client's peak MiB": f"{int(peak) / 1024:.0f}"})


def count_sent(dask_worker):
    """The bytes that this worker has written to its sockets since the first call."""
    from distributed.comm.tcp import TCP

    if not hasattr(TCP, "sent"):
        write, TCP.sent = TCP.write, 0

        async def counting(*arguments, **options):
            nbytes = await write(*arguments, **options)
            TCP.sent += nbytes
            return nbytes

        TCP.write = counting
    return TCP.sent


def count_held():
    import gc

    from wg_dask.runtime.store import store

    gc.collect()
    return store.tiers["host"].held


def scaling(scale=19, rows=400_000, dim=64, batch=16_384, steps=10):
    graphs = {"uniform": np.random.default_rng(0).integers(1 << scale, size=(2, 16 << scale)), "R-MAT": rmat(np, scale)}

    def train(comm, e, write):
        rng = np.random.default_rng(comm.rank)
        for _ in range(steps):
            found = e.gather(ids := rng.integers(rows, size=batch))
            if write:
                e.apply_gradients(ids, found, comm=comm)

    for size in (1, 2, 3, 4):
        with on_cpu(), Fleet("cpu", size) as fleet, Client(fleet.cluster) as connected:

            def mean(figure):
                return statistics.mean(connected.run(figure).values())

            def sent(call, times):
                before = mean(count_sent)
                call()
                return (mean(count_sent) - before) / times

            def show(what, found, model):
                megabytes = {"MB": f"{found / 1e6:z.2f}", "model MB": f"{model / 1e6:.2f}"}
                harness.show({"workers": size, "by each": what, **megabytes})

            others, comm = (size - 1) / size, wg.Communicator()
            e = wg.Embedding((rows, dim), wg.Adam(0.1), sharing="distributed")
            show("embedding held", mean(count_held), rows * (12 * dim + 32) / size)
            moved = others * batch * (4 * dim + 8)
            show("sent in a gather", gather := sent(lambda: comm.run(train, e, False), steps), moved)
            show("sent in a step", sent(lambda: comm.run(train, e, True), steps) - gather, moved)
        for name, (src, dst) in graphs.items():
            vertices, sources, targets = (len(np.unique(ends)) for ends in ([src, dst], src, dst))
            with on_cpu(), Fleet("cpu", size) as fleet, Client(fleet.cluster) as connected:
                g = wg.Graph.from_edges({"src": src, "dst": dst})
                show(f"{name} graph held", mean(count_held), (4 * g.num_edges + 20 * sources) / size + 12 * vertices)
                wg.pagerank(g, tol=0, max_iter=2)
                long, short = (sent(lambda: wg.pagerank(g, tol=0, max_iter=n), 20) for n in (25, 5))
                show(f"sent in a sweep of {name}", long - short, others * (4 * vertices + 12 * targets / size))


def peer(rows=20_000_000, dim=128, count=1 << 20):
    def work(comm, shared):
        if comm.rank:
            return None
        import torch

        half, table = rows // 2, shared.table
        local = wg.Tensor.zeros((half, dim), location="device")
        for start in range(0, half, count):
            ids = torch.arange(start, min(start + count, half), device="cuda")
            local.scatter(ids, table.gather(ids + half))

        def calls(_):
            ids = torch.randint(half, (count,), device="cuda")
            theirs = ids + half
            return {"ours": lambda: table.gather(theirs), "local": lambda: local.gather(ids)}

        def check(results):
            assert torch.equal(*results.values())
            assert (results["ours"].abs().sum(1) > 0).all()

        return race(calls, check, 20, torch.cuda.synchronize)[0], table.gather([rows - 1])

    with Fleet("gpu", 2) as fleet, Client(fleet.cluster):
        e = wg.Embedding((rows, dim), location="device")
        times, last = wg.Communicator().run(work, e)[0]
        assert np.array_equal(last, e.gather([rows - 1]))
    report.row("gather 1 M rows of another worker's shard", "a local gather", times["ours"], times["local"], 0.8, 1)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sweeps", "client", "scaling"]:
        globals()[part]()
    sys.exit(report.missed)
