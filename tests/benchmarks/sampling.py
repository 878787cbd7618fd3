"""Sampling.

R-MAT scale 24, with fan-outs 15, 10 and 5 and relabelling, beside pylibwholegraph. Ours looks the seeds' ids up, and
also gives edge ids.
"""

import os
import statistics

import cupy
import dask
import torch

import wg_dask as wg
from tests.benchmarks.harness import Report, race, rmat, timed
from tests.benchmarks.wholegraph import connect

SCALE, FANOUTS, DIM = 24, [15, 10, 5], 128
theirs, comm = connect()
wait, report = torch.cuda.synchronize, Report()


class Graphs:
    """One R-MAT graph for both sides. The peer takes the ids as row numbers, while ours must look them up."""

    def __init__(self):
        src, dst = rmat(cupy, SCALE)
        weights = cupy.random.random(len(src), "float32") + 0.01
        self.ours = wg.Graph.from_edges({"src": src, "dst": dst, "w": weights}, weight="w")
        src, dst, weights = map(torch.from_dlpack, (src, dst, weights))
        self.keys, order = (src.long() << 32 | dst).sort()
        self.degrees = torch.bincount(src, minlength=1 << SCALE)
        self.arrays = torch.cat([self.degrees[:1] * 0, self.degrees.cumsum(0)]), dst[order], weights[order]
        self.alive = self.degrees.nonzero().ravel().int()

    def peer(self, location):
        def shared(values):
            tensor = theirs.create_wholememory_tensor(comm, "chunked", location, [len(values)], values.dtype, [1])
            tensor.get_local_tensor()[0].copy_(values)
            return tensor

        peer = theirs.GraphStructure()
        peer.set_csr_graph(*map(shared, self.arrays[:2]))
        peer.set_edge_attribute("weight", shared(self.arrays[2]))
        return peer

    def seeds(self, count):
        return self.alive[torch.randperm(len(self.alive), device="cuda")[:count]]

    def check(self, results):
        """Ours has real edges, as many as it should, and reaches about as many vertices as the peer."""
        nodes, layers = results["ours"]
        for k, layer in zip(FANOUTS, layers, strict=True):
            assert torch.equal(layer.offsets.diff(), self.degrees[nodes[: len(layer.offsets) - 1]].clamp(max=k))
            assert torch.equal(self.keys[layer.edge_ids], nodes[layer.centers] << 32 | nodes[layer.neighbors])
        assert len(nodes.unique()) == len(nodes)
        assert abs(len(nodes) / len(results["peer"][0][0]) - 1) < 0.05


def our_sample(g, seeds, weight=None):
    s = wg.sample_neighbors(g, seeds, FANOUTS, weight)
    return s.nodes, s.layers


def sampling(graphs, g, peer, label, count, weight, targets=()):
    def calls(_):
        seeds = graphs.seeds(count)
        return {
            "ours": lambda: our_sample(g, seeds, weight),
            "peer": lambda: peer.multilayer_sample_without_replacement(seeds, FANOUTS, weight),
        }

    times, first = race(calls, graphs.check, 30 if count < 10_000 else 7, wait)
    work = f"sample {label}, {count:,} seeds" + ", weighted" * bool(weight)
    report.row(work, "WholeGraph", times["ours"], times["peer"], *targets, note=f"first call {first * 1e3:.0f} ms")


def append_unique(graphs, peer):
    def calls(_):
        seeds = graphs.seeds(1 << 20)
        found = peer.unweighted_sample_without_replacement_one_hop(seeds, 15)[1]
        expected[:] = [found]
        return {
            "ours": lambda: wg.append_unique(seeds, found),
            "peer": lambda: graph_ops.append_unique(seeds, found, True),
        }

    def check(results):
        assert len(results["ours"][0]) == len(results["peer"][0])
        assert all(torch.equal(unique[mapping], expected[0]) for unique, mapping in results.values())

    from pylibwholegraph.torch import graph_ops

    expected = []
    times, _ = race(calls, check, 15, wait)
    report.row(f"append_unique, 1 M + {len(expected[0]) / 1e6:.1f} M", "WholeGraph", times["ours"], times["peer"], 1, 2)


def whole_step(graphs, peer):
    ours = wg.Embedding((1 << SCALE, DIM), wg.Adam(0.01), location="device")
    table = theirs.create_embedding(comm, "chunked", "cuda", torch.float32, [1 << SCALE, DIM])
    table.get_embedding_tensor().get_local_tensor()[0].copy_(torch.from_dlpack(ours.table))
    _optimizer = theirs.create_wholememory_optimizer(table, "adam", {})

    def calls(_):
        seeds = graphs.seeds(1024)

        # Each row is its own gradient, as for half its squared length.
        def our_step():
            found = our_sample(graphs.ours, seeds)
            ours.apply_gradients(found[0], rows := ours.gather(found[0]))
            return found, rows

        def their_step():
            found = peer.multilayer_sample_without_replacement(seeds, FANOUTS)
            table.add_gradients(found[0][0], rows := table.gather(found[0][0]))
            table.apply_gradients(0.01)
            return found, rows

        return {"ours": our_step, "peer": their_step}

    def check(results):
        graphs.check({name: found for name, (found, _) in results.items()})
        (nodes, _), rows = results["ours"]
        assert 0 < (ours.gather(nodes) - rows).abs().mean() < 0.011

    times, _ = race(calls, check, 30, wait)
    report.row("sample, gather and Adam, 1,024 seeds", "WholeGraph", times["ours"], times["peer"], 2, 4)
    theirs.destroy_embedding(table)
    return ours


def on_top(graphs, table):
    """What has no peer here."""
    g, ids = graphs.ours, cupy.arange(1 << SCALE)
    loader = wg.NeighborLoader(g, graphs.seeds(200 * 1024), FANOUTS, table.table, ids=ids, direction="out")
    seconds = min(timed(lambda: sum(1 for _ in loader), wait)[0] for _ in range(2))
    print(f"loader with features, 1,024 seeds: {seconds / len(loader) * 1e3:.3f} ms a batch")
    seconds = min(timed(lambda: wg.aggregate_neighbors(g, table, "mean", "out", ids), wait)[0] for _ in range(2))
    print(f"aggregate_neighbors, {DIM} wide: {seconds:.2f} s, {g.num_edges * DIM * 4 / seconds / 1e9:.0f} GB/s of rows")
    for p, q in [(1, 1), (0.5, 2)]:
        starts = graphs.seeds(1 << 20)
        seconds = statistics.median(timed(lambda: wg.random_walks(g, starts, 40, p, q), wait)[0] for _ in range(3))
        print(f"random_walks, 1 M of 40 steps, p={p}, q={q}: {seconds * 1e3:.1f} ms")
    queries = table.gather(graphs.seeds(100))
    seconds = min(timed(lambda: table.nearest(queries), wait)[0] for _ in range(2))
    print(f"nearest, 100 vectors among {len(table):,}: {seconds * 1e3:.0f} ms")


def main():
    graphs = Graphs()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
    peer = graphs.peer("cuda")
    for weight, targets in [(None, [(2.5, 6), (2.5, 4), ()]), ("weight", [(3, 8), (3, 8), ()])]:
        for count, target in zip((1024, 8192, 100_000), targets, strict=True):
            sampling(graphs, graphs.ours, peer, "on the device", count, weight, target)
    append_unique(graphs, peer)
    # Another budget makes the graph forget its indices.
    with dask.config.set({"wg-dask.device-memory": "62GB"}):
        cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
        table = whole_step(graphs, peer)
        on_top(graphs, table)
        table.close()
    peer = graphs.peer("cpu")
    with dask.config.set({"wg-dask.device-memory": "1400MB"}):
        for count in (1024, 8192):
            sampling(graphs, graphs.ours, peer, "with the edges on the host", count, None)


if __name__ == "__main__":
    main()
    # The peer's own clean-up at exit can hang.
    os._exit(bool(report.missed))
