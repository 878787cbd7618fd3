"""Gather quantised rows whose scales lie apart from their integers, and expand them on the way."""

import functools
from typing import Any

import numpy as np

from wg_kernels.compiler.kernel import Kernel, kernel
from wg_kernels.language import Array, In, Out, items, lane, lane_bits
from wg_kernels.rows.codecs import Codec, encode, signed_bits
from wg_kernels.rows.move import PADDING, Rows, lanes_for, unused
from wg_kernels.targets import Target

WORD_BITS = 32


@kernel
def _expand(
    words: In[np.uint32],
    stride: int,
    bits: int,
    scales: In[np.float32],
    rows: int,
    reads: In[np.integer[Any]],
    out: Out[Any],
    width: int,
    writes: In[np.int64],
    listed: bool,
    fault: Out[np.int32],
) -> None:
    for i in items():
        row = np.int64(reads[i])
        to = writes[i] if listed else i
        exists = row >= 0 and row < rows
        if to >= 0 and (exists or row == PADDING):
            scale = scales[row] if exists else np.float32(0)
            share = WORD_BITS >> (3 if bits == 8 else 2)
            # A word to a lane, so that a row crosses the link in whole lines.
            for w in range(lane(), stride, 1 << lane_bits()):
                word = np.int64(words[np.uint64(row * stride + w)]) if exists else 0
                for j in range(share):
                    if w * share + j < width:
                        out[np.uint64(to * width + w * share + j)] = encode(signed_bits(word, j * bits, bits) * scale)
        elif to >= 0:
            fault[0] = 1


@functools.cache
def _expander(codec: Codec) -> Kernel:
    return _expand.using(encode=codec.encode)


def expand(
    target: Target, integers: Rows, bits: int, scales: Rows, out: Rows, reads: Array, writes: Array, fault: Array
) -> None:
    """As `move` does, into whole rows of floats that lie end to end."""
    stride, into = integers.stride * 8 // WORD_BITS, out.data.view(out.codec.element)
    source = integers.data.view(np.uint32), stride, bits, scales.data.view(np.float32), integers.count, reads
    listing = (unused(target, np.int64), False) if writes is None else (writes, True)
    options: dict[str, Any] = {
        "lanes": lanes_for(stride),
        "work": len(reads) * out.width,
        "like": (reads.dtype, into.dtype),
    }
    _expander(out.codec)(target, len(reads), *source, into, out.width, *listing, fault, **options)
