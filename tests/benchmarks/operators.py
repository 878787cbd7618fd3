"""Users' operators.

Rows of 16 float32, beside the same function called plainly or through `map_blocks`, neither of which bounds its memory.
"""

import dask
import dask.array as da
import numpy as np
import pandas as pd

import wg_dask as wg
from tests.benchmarks.harness import Report, race
from wg_dask.kernels import In, Out, items, kernel
from wg_kernels.targets import get_target, has_gpu
from wg_kernels.targets.base import to_numpy


def formula(x):
    return np.sqrt(x * x + 1) * 0.5 - x


def keep(x):
    return x[(x * x).sum(axis=1) > 6]


@wg.operator
@kernel
def fused(x: In[np.float32], x_width: int, out: Out[np.float32]):
    for i in items():
        for j in range(i * x_width, (i + 1) * x_width):
            out[j] = np.sqrt(x[j] * x[j] + np.float32(1)) * np.float32(0.5) - x[j]


@wg.operator(infer=lambda keys, x: (keys.replace(values=wg.Range(0, 999)), x), combine=("key", "sum"))
def totals(keys, x):
    return keys, x


def agree(results):
    ours = to_numpy(results.pop("ours"))
    for theirs in results.values():
        np.testing.assert_allclose(ours, to_numpy(theirs), rtol=1e-3, atol=1e-5)


def main():
    target, report = get_target("gpu" if has_gpu() else "cpu"), Report()
    mapped = wg.operator(formula)
    kept = wg.operator(keep, infer=lambda x: x.replace(rows=wg.Range(0, x.rows)))
    for rows in (100, 100_000, 4_000_000):
        rng = np.random.default_rng(rows)
        x, keys = target.asarray(rng.random((rows, 16), np.float32)), target.asarray(rng.integers(1000, size=rows))
        lazy, frame = da.from_array(x, (500_000, -1), name=False), pd.DataFrame(to_numpy(x))
        for work, ours, peer, theirs in contests(mapped, kept, x, keys, lazy, frame):
            calls = {"ours": ours, peer: theirs}
            times, _ = race(lambda _, calls=calls: calls, agree, 5 if rows > 10**6 else 30, target.wait)
            report.row(f"{work}, {rows:,} rows", peer, times["ours"], times[peer])


def contests(mapped, kept, x, keys, lazy, frame):
    yield "a formula", lambda: mapped(x), "the function", lambda: formula(x)
    yield "the formula as a kernel", lambda: fused(x), "the function", lambda: formula(x)
    yield "a filter", lambda: kept(x), "the function", lambda: keep(x)
    yield "sums by key", lambda: totals(keys, x)[1], "pandas", lambda: frame.groupby(to_numpy(keys)).sum().to_numpy()
    for work, op, function in (("a lazy formula", mapped, formula), ("a lazy filter", kept, keep)):
        yield (
            work,
            lambda op=op: dask.compute(op(lazy).sum())[0][...],
            "map_blocks",
            lambda function=function: lazy.map_blocks(function, meta=lazy._meta).sum().compute()[...],
        )


if __name__ == "__main__":
    main()
