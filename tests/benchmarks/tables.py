"""Tables.

20 M rows of 128 float32, beside pylibwholegraph. The two sides take turns on the same PyTorch ids. Zipf ids have
exponent 1, with the hot rows scattered. WholeGraph's scatter checks no id and has no rule for repeats.
"""

import os
import statistics
import sys

import cupy
import torch

import wg_dask as wg
from tests.benchmarks.harness import Report, ms, race, timed
from tests.benchmarks.wholegraph import connect, id_batch

ROWS, DIM, MILLION = 20_000_000, 128, 1 << 20
theirs, comm = connect()
wait, report = torch.cuda.synchronize, Report()


def free_pools():
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()


def peer_copy(ours, location, policy=None):
    dtype, kind = getattr(torch, ours.dtype.name), "continuous" if policy else "chunked"
    peer = theirs.create_embedding(comm, kind, location, dtype, list(ours.shape), cache_policy=policy)
    local = peer.get_embedding_tensor().get_local_tensor(host_view=location == "cpu")[0]
    local[: len(ours)].copy_(torch.from_dlpack(ours.table))
    return peer


def same_rows(results):
    ours = results.pop("ours")
    assert all(torch.equal(ours, rows) for rows in results.values())


def repeats(size):
    return 100 if size < MILLION else 15


def gather(label, ours, peers, size, zipf=False, targets=(), warm=0, check=same_rows):
    def calls(_):
        ids = id_batch(size, len(ours), zipf)
        return {name: lambda e=e: e.gather(ids) for name, e in {"ours": ours, **peers}.items()}

    for _ in range(warm):
        [call() for call in calls(0).values()]
    ours.cache_stats(reset=True)
    times, _ = race(calls, check, repeats(size), wait)
    best = min(peers, key=times.get)
    notes = [f"{2 * size * ours.table.nbytes / len(ours) / times['ours'] / 1e9:.0f} GB/s read plus written"]
    notes += [f"hit rate {ours.cache_stats().hit_rate:.3f}"] * bool(ours.cache)
    notes += [f"{name} takes {ms(times[name])} ms" for name in peers if name != best]
    report.row(
        f"gather {label}, {size:,} {'Zipf' if zipf else 'uniform'} ids",
        best,
        times["ours"],
        times[best],
        *targets,
        note="; ".join(notes),
    )
    return times["ours"]


def scatter(label, ours, peer, size, targets=()):
    def calls(_):
        # The peer has no rule for repeated ids, so those carry equal rows.
        ids = latest[0] = id_batch(size, len(ours))
        rows = ((ids[:, None] + torch.rand(ours.shape[1], device="cuda")) / len(ours)).to(
            getattr(torch, ours.dtype.name)
        )
        return {"ours": lambda: ours.table.scatter(ids, rows), "peer": lambda: table.scatter(rows, ids)}

    latest, table = [None], peer.get_embedding_tensor()
    times, _ = race(
        calls, lambda _: same_rows({"ours": ours.gather(*latest), "peer": peer.gather(*latest)}), repeats(size), wait
    )
    report.row(f"scatter {label}, {size:,} ids", "WholeGraph", times["ours"], times["peer"], *targets)


def adam(label, ours, peer, size, zipf=False, targets=()):
    def calls(_):
        ids = latest[0] = id_batch(size, len(ours), zipf)
        gradients = torch.rand(size, ours.shape[1], device="cuda") + 0.1

        def step():
            peer.add_gradients(ids, gradients)
            peer.apply_gradients(ours.optimizer.lr)

        return {"ours": lambda: ours.apply_gradients(ids, gradients), "peer": step}

    def check(_):
        tolerance = 1e-4 if ours.dtype == "float32" else 2e-2
        torch.testing.assert_close(ours.gather(*latest), peer.gather(*latest), rtol=tolerance, atol=tolerance)

    latest = [None]
    times, _ = race(calls, check, repeats(size) // 2, wait)
    report.row(
        f"Adam {label}, {size:,} {'Zipf' if zipf else 'uniform'} ids",
        "WholeGraph",
        times["ours"],
        times["peer"],
        *targets,
    )


def trainable(shape, dtype="float32", location="device"):
    ours = wg.Embedding(shape, wg.Adam(0.01), location=location, dtype=dtype)
    peer = peer_copy(ours, "cuda" if location == "device" else "cpu")
    return ours, peer, theirs.create_wholememory_optimizer(peer, "adam", {})


def device():
    ours, peer, _optimizer = trainable((ROWS, DIM))
    a = torch.rand(1 << 28, device="cuda")
    b = torch.empty_like(a)
    copy = statistics.median(timed(lambda: b.copy_(a), wait)[0] for _ in range(9))
    for size, goal in ((1024, 1.5), (65536, 1.5), (MILLION, None)):
        seconds = gather("from the device", ours, {"WholeGraph": peer}, size, targets=(0.9, goal))
    rate = f"the copy moves {2 * a.nbytes / copy / 1e9:.0f} GB/s read plus written"
    same_bytes = copy * MILLION * DIM / len(a)
    report.row(
        f"gather from the device, {MILLION:,} uniform ids", "a plain copy", seconds, same_bytes, None, 0.85, rate
    )
    for size in (1024, 65536, MILLION):
        scatter("to the device", ours, peer, size, (0.6, 1) if size == MILLION else ())
    for size, zipf, *targets in [
        (1024, 0, 2, 4),
        (65536, 0, 2, 3.5),
        (MILLION, 0, 2, 3),
        (65536, 1, 4, 8),
        (MILLION, 1, 4, 15),
    ]:
        adam("on the device", ours, peer, size, zipf, targets)
    ids, gradients = torch.zeros(MILLION, dtype=torch.int64, device="cuda"), torch.rand(MILLION, DIM, device="cuda")
    seconds = statistics.median(timed(lambda: ours.apply_gradients(ids, gradients), wait)[0] for _ in range(5))
    print(f"Adam, one id {MILLION:,} times: {seconds * 1e3:.2f} ms")
    theirs.destroy_embedding(peer)


def shapes():
    for width, dtype in [(1, "float32"), (33, "float32"), (100, "float32"), (1024, "float32"), (128, "float16")]:
        ours, peer, _optimizer = trainable((min(ROWS, 2**30 // width), width), dtype)
        for work, other in [(gather, {"WholeGraph": peer}), (scatter, peer), (adam, peer)]:
            for size in (1024, MILLION):
                work(f"width {width} {dtype}", ours, other, size)
        theirs.destroy_embedding(peer)
        ours.close()
        free_pools()


def host():
    ours = wg.Embedding((ROWS, DIM), location="host")
    peer = peer_copy(ours, "cpu")
    gather("from the host", ours, {"WholeGraph": peer}, MILLION, targets=(0.9, 1))
    gather("from the host", ours, {"WholeGraph": peer}, 65536)
    gather("from the host", ours, {"WholeGraph": peer}, MILLION, zipf=True)

    def within_a_step(results):
        assert (results["ours"] - results["WholeGraph"]).abs().max() <= DIM**-0.5 / 127 * 0.501

    small = wg.Embedding(wg.Tensor.from_array(ours.table, location="host", quantize="int8"))
    gather("int8 rows from the host", small, {"WholeGraph": peer}, MILLION, targets=(0.9, 3.5), check=within_a_step)
    cached = peer_copy(
        ours, "cpu", theirs.create_builtin_cache_policy("local_device", "continuous", "cpu", "readonly", 0.1)
    )
    ours = wg.Embedding(ours.table, cache=wg.Cache(0.1, "readonly"))
    peers = {"WholeGraph": peer, "WholeGraph, cached": cached}
    gather("from the host, 10% cached", ours, peers, MILLION, zipf=True, targets=(1.5, 2.5), warm=50)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["device", "host", "shapes"]:
        globals()[part]()
        free_pools()
    # The peer's own clean-up at exit can hang.
    os._exit(bool(report.missed))
