"""Reductions, PageRank and building.

R-MAT scale 24, 268 M edges. Both sides of a reduction or of PageRank end in a pandas frame, through pinned memory.
"""

import contextlib
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import cupy as cp
import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import wg_dask as wg
from tests.benchmarks.harness import Report, race, rmat, same_ranks, same_sums
from wg_kernels.compiler.kernel import Kernel

SWEEPS = 20
wait = torch.cuda.synchronize


@contextlib.contextmanager
def kernel_clock():
    """Yield a list that gets the GPU seconds of each launch of our own kernels."""
    launch, marks, seconds = Kernel.__call__, [], []

    def marked(*arguments, **options):
        marks.append((cp.cuda.Event(), cp.cuda.Event()))
        marks[-1][0].record()
        launch(*arguments, **options)
        marks[-1][1].record()

    Kernel.__call__ = marked
    try:
        yield seconds
    finally:
        Kernel.__call__ = launch
    wait()
    seconds += [cp.cuda.get_elapsed_time(*pair) / 1e3 for pair in marks]


def note(call, first):
    shares = []
    for _ in range(3):
        with kernel_clock() as seconds:
            call()
        shares.append(sum(seconds))
    return f"kernels {statistics.median(shares) * 1e3:.2f} ms, first call {first * 1e3:.0f} ms"


def to_frame(**columns):
    """The peers' results leave the device through pooled pinned memory, as ours do."""
    host = {name: torch.empty_like(c, device="cpu", pin_memory=True).copy_(c) for name, c in columns.items()}
    return pd.DataFrame({name: column.numpy() for name, column in host.items()}, copy=False)


def sort_to_csr(rows, columns, vertices):
    keys, order = (rows.long() << 32 | columns.long()).sort()
    indptr = torch.zeros(vertices + 1, dtype=torch.int64, device="cuda")
    indptr[1:] = torch.bincount(rows, minlength=vertices).cumsum(0)
    return indptr, (keys & 0xFFFFFFFF).int(), order


def sparse(rows, columns, values, vertices):
    indptr, indices, order = sort_to_csr(rows, columns, vertices)
    return torch.sparse_csr_tensor(indptr.int(), indices, values[order], (vertices, vertices))


def keyed(report, src, dst, vertices):
    rng = cp.random.default_rng(1)
    w, ids = rng.random(len(src), np.float32), cp.arange(vertices, dtype=np.int32)
    g = wg.Graph.from_edges({"src": src, "dst": dst, "w": w}, weight="w")
    matrix = sparse(*map(torch.as_tensor, (src, dst, w)), vertices)
    indices, values = matrix.col_indices(), matrix.values()
    rows = torch.repeat_interleave(torch.as_tensor(ids), matrix.crow_indices().diff())
    for count in (1000, vertices // 4):
        for fresh_key in (False, True):
            state = {}

            def calls(round_, count=count, fresh_key=fresh_key, state=state):
                if fresh_key or not round_:
                    keys = rng.integers(count, size=vertices, dtype=np.int32)
                    state.update(g=g.join({"vertex": ids, "key": keys}), keys=torch.as_tensor(keys))
                x = rng.random(vertices, np.float32) + np.float32(0.5)
                joined, keys, x = state["g"].join({"vertex": ids, "x": x}).persist(), state["keys"], torch.as_tensor(x)

                def ours():
                    return joined.groupby(wg.src("key")).agg(total=(wg.edge("weight") * wg.dst("x")).sum()).compute()

                def by_sorting():
                    ordered, order = keys[rows].sort()
                    found, lengths = ordered.unique_consecutive(return_counts=True)
                    pairs = (values * x[indices])[order]
                    return to_frame(key=found, total=torch.segment_reduce(pairs, "sum", lengths=lengths, unsafe=True))

                def by_product():
                    sums = torch.zeros(count, device="cuda").index_add_(0, keys, matrix @ x)
                    found = sums.nonzero().ravel()
                    return to_frame(key=found.int(), total=sums[found])

                return {"ours": ours, "sort": by_sorting, "product": by_product}

            times, first = race(calls, same_sums, 11, wait)
            work = f"sum of w * x[dst] by source key, {count:,} keys" + ", a new key each time" * fresh_key
            sorting, product = ((), ()) if fresh_key else ((4, 10), (0.7, 2))
            details = "" if fresh_key else note(calls(1)["ours"], first)
            report.row(work, "pairs, sort, reduce in PyTorch", times["ours"], times["sort"], *sorting, note=details)
            report.row(work, "cuSPARSE and index_add_", times["ours"], times["product"], *product)


def pagerank(report, src, dst, vertices):
    g = wg.Graph.from_edges({"src": src, "dst": dst}, vertices=cp.arange(vertices, dtype=np.int32)).persist()
    src, dst, ids = torch.as_tensor(src), torch.as_tensor(dst), torch.arange(vertices, device="cuda", dtype=torch.int32)

    def loop(names):
        """A cuSPARSE loop, in which the vertex ``v`` is called ``names[v]``."""
        incoming = sparse(names[dst], names[src], torch.ones(len(src), device="cuda"), vertices)
        out = torch.bincount(names[src], minlength=vertices)
        scale, dangling = torch.where(out > 0, 1 / out, 0), (out == 0).float()

        def run(alpha):
            rank = torch.full((vertices,), 1 / vertices, device="cuda")
            for _ in range(SWEEPS):
                base = (1 - alpha + alpha * rank.dot(dangling)) / vertices
                rank = torch.add(base, incoming @ (rank * scale), alpha=alpha)
            return to_frame(vertex=ids, pagerank=rank if names is ids else rank[names])

        return run

    as_given = loop(ids)
    by_degree = loop(torch.bincount(src, minlength=vertices).argsort(descending=True).argsort().int())

    def calls(round_):
        alpha = 0.85 - round_ / 100
        ours = {"ours": lambda: wg.pagerank(g, alpha, tol=0, max_iter=SWEEPS).compute()}
        return ours | {"as given": lambda: as_given(alpha), "by degree": lambda: by_degree(alpha)}

    times, first = race(calls, same_ranks, 5, wait)
    details = note(calls(0)["ours"], first)
    report.row("PageRank, 20 sweeps", "cuSPARSE loop", times["ours"], times["as given"], 1.2, 2, details)
    report.row("PageRank, 20 sweeps", "cuSPARSE loop, ids by degree", times["ours"], times["by degree"])


def check_degrees(g, src):
    counts, found = cp.bincount(src), g.groupby(wg.src()).agg(n=wg.count()).compute()
    assert np.array_equal(found["vertex"], cp.flatnonzero(counts).get())
    assert np.array_equal(found["n"], counts[counts > 0].get())


def build(report, src, dst, vertices):
    edges = {}

    def calls(round_):
        names = cp.random.default_rng(round_).random(vertices).argsort().astype(np.int32)
        edges.update(src=names[src], dst=names[dst])
        return {
            "ours": lambda: wg.Graph.from_edges(edges).persist(),
            "peer": lambda: sort_to_csr(*map(torch.as_tensor, edges.values()), vertices)[0],
        }

    times, first = race(calls, lambda results: check_degrees(results["ours"], edges["src"]), 5, wait)
    report.row(
        "build from edges on the device", "PyTorch sort to CSR", *times.values(), 0.3, 1, f"first call {first:.2f} s"
    )


def build_from_parquet(report, src, dst, vertices):
    table, files = pa.table({"src": src.get(), "dst": dst.get()}), 16
    with tempfile.TemporaryDirectory() as folder:
        step = len(table) // files
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda i: pq.write_table(table.slice(i * step, step), f"{folder}/{i}.parquet"), range(files)))

        def calls(round_):
            return {"ours": lambda: wg.read_edges(folder).persist(), "peer": lambda: len(pq.read_table(folder))}

        times, first = race(calls, lambda results: check_degrees(results["ours"], src), 3, wait)
    report.row("build from Parquet", "PyArrow reading it", *times.values(), 0.4, 0.8, f"first call {first:.2f} s")


def main(scale=24):
    dask.config.set({"wg-dask.device": "gpu", "wg-dask.progress": False})
    report, edges = Report(), rmat(cp, scale)
    for benchmark in (keyed, pagerank, build, build_from_parquet):
        benchmark(report, *edges, 1 << scale)
        torch.cuda.empty_cache()
        cp.get_default_memory_pool().free_all_blocks()
    return report.missed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
