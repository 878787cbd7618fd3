"""Reduce runs of a table's rows to one row each."""

import functools
from typing import Any

import numpy as np

from wg_kernels.arrays import differs
from wg_kernels.compiler.kernel import Kernel, kernel
from wg_kernels.language import Array, In, Out, helper, items, lane, lane_bits
from wg_kernels.rows.codecs import CODECS, Codec, decode
from wg_kernels.rows.move import Rows, lanes_for, unused
from wg_kernels.targets import Target

LONGEST_PIECE = 128
"""Runs are cut into pieces, reduced side by side, so that a hub holds up nothing and float32 sums stay close."""
IDENTITIES = {"add": 0.0, "maximum": -np.inf, "minimum": np.inf}


@helper
def combine(total: Any, value: Any) -> Any:
    return total + value


@helper
def _larger(total: Any, value: Any) -> Any:
    return np.maximum(total, value)


@helper
def _smaller(total: Any, value: Any) -> Any:
    return np.minimum(total, value)


@kernel
def _reduce_runs(
    source: In[Any],
    stride: int,
    column: int,
    picks: In[np.int64],
    listed: bool,
    bounds: In[np.int64],
    width: int,
    out: Out[np.floating[Any]],
) -> None:
    for i in items():
        for at in range(bounds[i], bounds[i + 1]):
            row = (picks[at] if listed else at) * stride
            for j in range(lane(), width, 1 << lane_bits()):
                place = np.uint64(i * width + j)
                out[place] = combine(out[place], decode(source, row, column + j))


@functools.cache
def _reducer(codec: Codec, ufunc: str) -> Kernel:
    return _reduce_runs.using(
        decode=codec.decode, combine={"maximum": _larger, "minimum": _smaller}.get(ufunc, combine)
    )


def _reduce(target: Target, source: Rows, picks: Array, bounds: Array, ufunc: str, out: Array, rows: int) -> None:
    element, width = source.codec.element, source.width
    listing = (unused(target, np.int64), False) if picks is None else (picks, True)
    arguments = source.data.view(element), source.stride // element.itemsize, source.column, *listing, bounds, width
    reducer, work = _reducer(source.codec, ufunc), rows * (8 + width // 8)
    reducer(target, len(bounds) - 1, *arguments, out.reshape(-1), lanes=lanes_for(width), work=work)


def reduce_runs(target: Target, source: Rows, picks: Array, offsets: Array, ufunc: str, out: Array) -> None:
    """Fold the rows ``picks[offsets[i]:offsets[i + 1]]`` of ``source`` into the float64 row ``out[i]``."""
    xp, name = target.xp, "float64" if source.codec.bits == 64 else "float32"
    bounds = xp.concatenate([offsets, xp.arange(0, len(picks), LONGEST_PIECE)])
    target.sort(bounds)
    bounds = bounds[differs(target, bounds)]
    pieces = xp.full((len(bounds) - 1, source.width), IDENTITIES[ufunc], name)
    _reduce(target, source, picks, bounds, ufunc, pieces, len(picks))
    partial = Rows(
        pieces.reshape(-1).view(np.uint8), len(pieces), pieces.itemsize * source.width, CODECS[name], source.width
    )
    _reduce(target, partial, None, xp.searchsorted(bounds, offsets), ufunc, out, len(pieces))
