"""More than 2^31 edges.

The answers are checked against plain CuPy.
"""

import cupy as cp
import dask
import numpy as np

import wg_dask as wg
from tests.benchmarks.harness import timed
from tests.benchmarks.streaming import host_edges, keyed_sum, properties, wait

SCALE, EDGES, SWEEPS = 25, 2**31 + 2**27, 3


def totals(edges, index, value):
    """Sum ``value(src, dst, weight)`` over the edges by ``index(src, dst)``, with CuPy alone."""
    sums = cp.zeros(1 << SCALE)
    for start in range(0, EDGES, 1 << 27):
        src, dst, weight = (column[start : start + (1 << 27)] for column in edges)
        sums += cp.bincount(index(src, dst), value(src, dst, weight), len(sums))
    return sums


def main():
    dask.config.set({"wg-dask.device": "gpu", "wg-dask.progress": False})
    edges, people = host_edges(SCALE, EDGES), properties(SCALE, 0)
    built, g = timed(lambda: wg.Graph.from_edges(edges, weight="weight", vertices=people), wait)
    reduced, sums = [timed(lambda: keyed_sum(g), wait) for _ in range(2)][-1]
    ranked, ranks = timed(lambda: wg.pagerank(g, tol=0, max_iter=SWEEPS).compute(), wait)
    counted = g.groupby(wg.src("key")).agg(n=wg.count()).compute()["n"].sum()
    assert g.num_edges == counted == g.filter(wg.edge("weight") >= 0).num_edges == EDGES
    print(
        f"{g!r}\nbuild {built:.1f} s, keyed pass {reduced * 1e3:.0f} ms, transpose and {SWEEPS} sweeps {ranked:.1f} s"
    )
    g = None
    cp.get_default_memory_pool().free_all_blocks()

    edges, key, x = (
        [cp.asarray(column) for column in edges.values()],
        cp.asarray(people["key"]),
        cp.asarray(people["x"]),
    )
    expected = totals(edges, lambda s, d: key[s], lambda s, d, w: w * x[d])
    np.testing.assert_allclose(sums["total"], expected[:1000].get(), rtol=1e-9)
    out, rank = totals(edges, lambda s, d: s, lambda s, d, w: w), cp.full(1 << SCALE, 2.0**-SCALE)
    for _ in range(SWEEPS):
        share = cp.where(out > 0, rank / out, 0)
        inflow = totals(edges, lambda s, d: d, lambda s, d, w, share=share: w * share[s])
        rank = 0.85 * inflow + (0.15 + 0.85 * rank[out == 0].sum()) / len(rank)
    distance = np.abs(ranks["pagerank"] - rank.get()).sum()
    assert distance < 1e-6
    print(f"the sums match to 1e-9, and the ranks to {distance:.1e} in L1")


if __name__ == "__main__":
    main()
