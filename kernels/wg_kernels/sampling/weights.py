"""Turn positive float weights into whole numbers whose total, in any row, stays under 2**62."""

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, Out, bits_of, fetch_max, fresh, items
from wg_kernels.sampling.subsets import stretch_holding
from wg_kernels.targets import Target


@kernel
def _top_exponents(weights: In[np.float64], offsets: In[np.int64], rows: int, tops: Out[np.int32]) -> None:
    for i in items():
        row = stretch_holding(offsets, 0, rows, i)
        exponent = np.int64(bits_of(weights[i])) >> 52
        if fresh(tops, row) < exponent:
            fetch_max(tops, row, exponent)


def top_exponents(target: Target, weights: Array, offsets: Array) -> Array:
    """The biased binary exponent of each row's largest weight."""
    tops = target.xp.ones(len(offsets) - 1, np.int32)
    _top_exponents(target, len(weights), weights, offsets, len(tops), tops, work=16 * len(weights))
    return tops


@kernel
def _whole_weights(
    weights: In[np.float64], offsets: In[np.int64], rows: int, scales: In[np.int32], out: Out[np.uint64]
) -> None:
    for i in items():
        word = np.int64(bits_of(weights[i]))
        exponent = word >> 52
        mantissa = (word & 0xFFFFFFFFFFFFF) | (np.int64(exponent > 0) << 52)
        drop = np.int64(scales[stretch_holding(offsets, 0, rows, i)]) - (exponent if exponent > 0 else 1)
        units = (mantissa << 9) >> (drop if drop < 63 else 63)
        # However light, an arc must still be drawn when no other is left.
        out[i] = np.uint64(units if units > 0 else 1)


def running_weights(target: Target, weights: Array, offsets: Array, scales: Array) -> Array:
    """The running sum of whole weights. A row's scale is its top exponent plus the bits of its whole degree."""
    out = target.xp.empty(len(weights), np.uint64)
    _whole_weights(target, len(out), weights, offsets, len(scales), scales, out, work=16 * len(out))
    return out.cumsum(out=out)
