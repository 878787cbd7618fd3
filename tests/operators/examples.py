"""Operators of each kind."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

import wg_dask as wg
from wg_dask.kernels import In, Out, exchange, helper, items, kernel, lane, lane_bits

type Floats = np.float32 | np.float64


@wg.operator
def blend[Float: (np.float32, np.float64)](
    x: NDArray[Float], y: NDArray[Float] | None = None, *rest: NDArray[np.integer], share: float = 0.5
):
    return sum(rest, x * share if y is None else x * share + y * (1 - share))


def same_width(x, centres):
    if x.shape[1:] != centres.shape[1:]:
        raise ValueError(f"centres must be as wide as x, {x}, not {centres}")


def infer_near(x):
    found = wg.Range(0, x.rows)
    return wg.TensorSpec((found,), np.int64), x.replace(rows=found)


@wg.operator(infer=infer_near, verify=same_width, whole="centres")
def near(x: NDArray[np.floating], centres, *, radius: float, norm: Literal["l1", "max"] = "l1", first_row, xp):
    close = xp.zeros(len(x), bool)
    for centre in centres:
        gaps = xp.abs(x - centre)
        close |= (gaps.sum(axis=1) if norm == "l1" else gaps.max(axis=1)) < radius
    return first_row + xp.flatnonzero(close), x[close]


@wg.operator(infer=lambda keys, x: (keys, x, x, wg.TensorSpec((x.rows,), bool)), combine=("key", "sum", "min", "sum"))
def by_key(keys, x, *, xp):
    return keys, x, x, xp.ones(len(x), bool)


@wg.operator(infer=lambda lists: wg.Ragged.spec(lists.rows, lists.values.replace(rows=wg.Range(0, lists.values.rows))))
def evens(lists: wg.Ragged, *, xp):
    keep = lists.values % 2 == 0
    before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(keep)])
    return wg.Ragged(before[lists.offsets], lists.values[keep])


FLOOR = 0.25


@helper
def squared(value):
    return np.float64(value) * np.float64(value)


@wg.operator(
    infer=lambda x: wg.TensorSpec((x.rows,), np.float64), tiling=lambda x: wg.Tile(lanes=32 if x.shape[1] > 8 else 1)
)
@kernel
def energy[Float: Floats](x: In[Float], x_width: int, out: Out[np.float64], scale: float = 1.0):
    for i in items():
        total = 0.0
        for j in range(lane(), x_width, 1 << lane_bits()):
            total += squared(x[i * x_width + j])
        for bit in range(lane_bits()):
            total += exchange(total, 1 << bit)
        out[i] = FLOOR + scale * total


def points(rows, width=3, seed=0):
    return np.random.default_rng(seed).random((rows, width), np.float32)


def lists(rows, seed=0):
    """With empty rows, and one that holds a tenth of the values."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 5, rows)
    lengths[rows // 2 :][:1] = rows // 5
    offsets = np.r_[0, np.cumsum(lengths)]
    return wg.Ragged(offsets, rng.integers(100, size=offsets[-1]))
