"""Reductions, PageRank and training.

R-MAT scale 20, 16.8 M edges. `bincount` is handed each edge's key and float64 weights.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import scipy.sparse

import wg_dask as wg
from tests.benchmarks import peers
from tests.benchmarks.harness import Report, race, rmat, same_ranks, same_sums, timed
from tests.support import run_python

SWEEPS = 20


def keyed(report, src, dst, vertices):
    rng = np.random.default_rng(1)
    weights = {f"w{i}": rng.random(len(src), np.float32) for i in range(4)}
    g = wg.Graph.from_edges({"src": src, "dst": dst, **weights}, attrs=list(weights), vertices=range(vertices))
    for count in (1000, vertices):
        for fresh_key in (False, True):
            state = {}

            def calls(round_, count=count, fresh_key=fresh_key, state=state):
                if fresh_key or not round_:
                    keys = rng.integers(count, size=vertices)
                    # The peer is handed each edge's key, and weights in the dtype that it sums in.
                    state.update(g=g.join({"vertex": np.arange(vertices), "key": keys}).persist(), keys=keys[src])
                name = f"w{round_ % len(weights)}"
                wide = weights[name].astype(np.float64)

                def bincount():
                    sums = np.bincount(state["keys"], wide)
                    present = np.flatnonzero(sums)
                    return pd.DataFrame({"key": present, "total": sums[present]}, copy=False)

                grouped = state["g"].groupby(wg.src("key"))
                return {"ours": lambda: grouped.agg(total=wg.edge(name).sum()).compute(), "peer": bincount}

            times, first = race(calls, same_sums, 11)
            work = f"sum of w by source key, {count:,} keys" + ", a new key each time" * fresh_key
            targets = () if fresh_key else (1.2, 3)
            report.row(work, "numpy.bincount", *times.values(), *targets, note=f"first call {first * 1e3:.0f} ms")


def build(report, src, dst, vertices):
    def calls(round_):
        names = np.random.default_rng(round_).permutation(vertices).astype(np.int32)
        frame, ones = pd.DataFrame({"src": names[src], "dst": names[dst]}), np.ones(len(src), np.float32)
        return {
            "ours": lambda: wg.Graph.from_edges(frame).persist(),
            "peer": lambda: scipy.sparse.coo_array((ones, (frame["src"], frame["dst"])), (vertices,) * 2).tocsr(),
        }

    def check(results):
        degrees = results["ours"].groupby(wg.src()).agg(n=wg.count()).compute()
        assert np.array_equal(results["peer"].sum(axis=1)[degrees["vertex"]], degrees["n"])
        assert degrees["n"].sum() == len(src)

    report.row("build from a frame, unweighted", "SciPy COO to CSR", *race(calls, check, 5)[0].values(), 0.8, 2)


def pagerank(report, src, dst, vertices):
    g = wg.Graph.from_edges({"src": src, "dst": dst}, vertices=range(vertices)).persist()
    graphblas = peers.pagerank(src, dst, vertices, SWEEPS)

    def calls(round_):
        alpha = 0.85 - round_ / 100
        return {
            "ours": lambda: wg.pagerank(g, alpha, tol=0, max_iter=SWEEPS).compute(),
            "peer": lambda: graphblas(alpha),
        }

    times, first = race(calls, same_ranks, 11, pause=0.3)
    report.row("PageRank, 20 sweeps", "GraphBLAS", *times.values(), 1.3, 2, f"first call {first * 1e3:.0f} ms")


def embedding(report, rows=1_000_000, dim=64, size=65_536):
    import torch

    ours = wg.Embedding((rows, dim), wg.Adam(0.01))
    peer = torch.nn.Embedding.from_pretrained(torch.from_numpy(ours.compute()), freeze=False, sparse=True)
    optimizer, ids = torch.optim.SparseAdam(peer.parameters(), 0.01), None

    def calls(_):
        nonlocal ids
        ids, gradients = torch.randint(rows, (size,)), torch.rand(size, dim) + 0.1

        def step():
            optimizer.zero_grad()
            (found := peer(ids)).backward(gradients)
            optimizer.step()
            return found.detach()

        return {"ours": lambda: (ours.gather(ids), ours.apply_gradients(ids, gradients))[0], "peer": step}

    def check(results):
        # The peer corrects its bias by the table's steps, and we by the row's, so steps differ by up to half of lr.
        assert (results["ours"] - results["peer"]).abs().max() < 0.04
        assert (ours.gather(ids) < results["ours"]).all()

    times, _ = race(calls, check, 15, pause=0.05)
    report.row("gather and Adam, 65,536 rows of 1 M x 64", "SparseAdam", times["ours"], times["peer"], 2, 3)


def small_file(report):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges.csv")
        pd.DataFrame(dict(zip(("src", "dst"), rmat(np, 14, 100_000), strict=True))).to_csv(path, index=False)

        def run():
            run_python(
                "-m", "wg_dask", "pagerank", path, "--device", "cpu", env={"WG_DASK_CACHE_DIR": folder}, check=True
            )

        cold, *warm = (timed(run)[0] for _ in range(6))
    report.row("the command on 100,000 edges, cold cache", "limit", cold, 15, 1, 1)
    report.row("the command on 100,000 edges, warm cache", "limit", statistics.median(warm), 3, 1, 1)


def main(scale=20):
    dask.config.set({"wg-dask.device": "cpu", "wg-dask.progress": False})
    report, edges = Report(), rmat(np, scale)
    for benchmark in (keyed, build, pagerank):
        benchmark(report, *edges, 1 << scale)
    embedding(report)
    small_file(report)
    return report.missed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
