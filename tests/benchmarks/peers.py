"""GraphBLAS on the CPU. Each function builds its matrix, and returns the call to time."""

import graphblas as gb
import numpy as np
import pandas as pd


def pagerank(src, dst, vertices, sweeps):
    ones = np.ones(len(src), np.float32)
    incoming = gb.Matrix.from_coo(dst, src, ones, nrows=vertices, ncols=vertices, dup_op="plus")
    out = np.bincount(src, minlength=vertices)
    scale, dangling = np.divide(1, out, where=out > 0, out=np.zeros(vertices, np.float32)), np.flatnonzero(out == 0)

    def run(alpha):
        rank = np.full(vertices, 1 / vertices, np.float32)
        for _ in range(sweeps):
            base = np.float32((1 - alpha + alpha * rank[dangling].sum(dtype=float)) / vertices)
            share = gb.Vector.ss.import_full(rank * scale * np.float32(alpha), take_ownership=True)
            inflow = gb.Vector.ss.import_full(np.full(vertices, base), take_ownership=True)
            inflow("plus") << incoming.mxv(share, "plus_times")
            rank = inflow.ss.unpack("full")["values"]
        return pd.DataFrame({"vertex": np.arange(vertices), "pagerank": rank}, copy=False)

    return run


def bfs(src, dst, vertices):
    matrix = gb.Matrix.from_coo(src, dst, True, nrows=vertices, ncols=vertices)

    def run(source):
        levels, frontier = gb.Vector(np.int32, vertices), gb.Vector.from_coo([source], True, size=vertices)
        for level in range(vertices):
            levels(frontier.S) << level
            frontier(~levels.S, replace=True) << frontier.vxm(matrix, "any_pair")
            if not frontier.nvals:
                break
        return levels.to_dense(-1)

    return run
