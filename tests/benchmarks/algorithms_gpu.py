"""Algorithms, in keyed passes.

An undirected, weighted graph. Each time is the whole call into a pandas frame: the median of five under 0.3 s, and
otherwise one run. A pass is the sum of `w * x[dst]` by 1,000 source keys on that graph.
"""

import statistics
import sys

import cupy as cp
import dask
import numpy as np

import wg_dask as wg
from tests.benchmarks.harness import ms, rmat, show, timed
from tests.benchmarks.shapes import SHAPES

SWEEPS = 20
wait = cp.cuda.Device().synchronize


def on_device(frame, name, missing=0):
    return cp.asarray(frame[name].to_numpy(float if frame[name].dtype.kind == "f" else np.int64, na_value=missing))


class Case:
    """A graph, the algorithms to time on it, and for each a check of its answer in plain CuPy."""

    def __init__(self, src, dst, vertices):
        self.src, self.dst, self.vertices = src, dst, vertices
        self.w = cp.random.default_rng(1).random(len(src), np.float32)
        edges, self.ids = {"src": src, "dst": dst, "w": self.w}, cp.arange(vertices, dtype=np.int32)
        self.g = wg.Graph.from_edges(edges, weight="w", directed=False, duplicates="min", vertices=self.ids).persist()

    def start(self, round_):
        return int(self.src[round_ * 7919 % len(self.src)])

    def keyed(self, round_):
        x = cp.random.default_rng(round_).random(self.vertices, np.float32)
        if not round_:
            self.keys = self.g.join({"vertex": self.ids, "key": self.ids % 1000})
        g = self.keys.join({"vertex": self.ids, "x": x}).persist()
        return lambda: g.groupby(wg.src("key")).agg(total=(wg.edge("weight") * wg.dst("x")).sum())

    def call(self, name, round_):
        arguments = {
            "bfs": {"source": self.start(round_)},
            "sssp": {"source": self.start(round_)},
            "louvain": {"seed": round_, "weight": None},
            "leiden": {"seed": round_, "weight": None},
            "modularity": {"communities": "key"},
            **{name: {"tol": 0, "max_iter": SWEEPS} for name in ("pagerank", "katz", "hits")},
        }.get(name, {})
        g = self.keys if name == "modularity" else self.g
        return self.keyed(round_) if name == "keyed" else lambda: getattr(wg, name)(g, **arguments)

    def least_over_neighbors(self, values, extra):
        least = cp.full_like(values, cp.inf)
        for near, far in ((self.src, self.dst), (self.dst, self.src)):
            # By their bits, since CuPy's minimum of float64 goes through float32.
            cp.minimum.at(least.view(np.uint64), far, (values[near] + extra).view(np.uint64))
        return least

    def check(self, name, found, round_):
        """It raises on a wrong answer, and may return a figure to show."""
        if name in ("bfs", "sssp"):
            distance = on_device(found.astype({"distance": float}), "distance", np.inf)
            least = self.least_over_neighbors(distance, self.w if name == "sssp" else 1)
            least[self.start(round_)] = 0
            assert cp.array_equal(distance, least)
        if name == "connected_components":
            label = on_device(found, "component")
            assert cp.array_equal(label[self.src], label[self.dst])
            reached = wg.bfs(self.g, self.start(0)).compute()["distance"].count()
            assert reached == int((label == label[self.start(0)]).sum())
        if name in ("louvain", "leiden"):
            return f"modularity {wg.modularity(self.g, found, weight=None):.4f}"
        if name == "triangles":
            assert found[name].sum() % 3 == 0
            return f"{found[name].sum() // 3:,} triangles"
        return f"deepest core {found[name].max()}" if name == "core_number" else ""


NAMES = (
    "pagerank connected_components bfs sssp modularity katz hits label_propagation core_number louvain leiden "
    "triangles clustering"
)


def measure(shape, case, names):
    for name in ["keyed", *names]:
        times = []
        while len(times) < 2 or (len(times) < 6 and times[-1] < 0.3):
            run = case.call(name, len(times))
            seconds, found = timed(lambda run=run: _finish(run()), wait)
            times.append(seconds)
        note, seconds = case.check(name, found, len(times) - 1), statistics.median(times[1:])
        if name == "keyed":
            one_pass = seconds
        rate = case.g.num_edges / seconds / 1e9
        figures = {"ms": ms(seconds), "first call": ms(times[0]), "G edges/s": f"{rate:.3f}"}
        show({"graph": shape, "algorithm": name, **figures, "passes": f"{seconds / one_pass:.1f}", "note": note})


def _finish(result):
    return result if isinstance(result, float) else result.compute()


def main(scale=24, *names):
    """``shapes`` among the ``names`` runs them on other graphs than R-MAT."""
    dask.config.set({"wg-dask.device": "gpu", "wg-dask.progress": False})
    vertices = 1 << int(scale)
    makers = SHAPES if "shapes" in names else {"R-MAT": lambda xp, vertices: rmat(xp, int(scale))}
    for shape, make in makers.items():
        case = Case(*make(cp, vertices), vertices)
        print(f"{shape}: {case.g.num_edges:,} undirected edges in {case.g.npartitions} partitions", flush=True)
        measure(shape, case, [name for name in names if name != "shapes"] or NAMES.split())


if __name__ == "__main__":
    main(*sys.argv[1:])
