"""Sort packed arcs on the CPU by dealing them into buckets first.

Keys in one bucket share their high bits, so the rest fit 32 bits and a core's cache, and sort three times as fast.
"""

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, Out, item_count, items
from wg_kernels.targets import Target
from wg_kernels.targets.threads import share_out

FEWEST_BITS = 8
BUCKET_KEYS = 1 << 12
"""Buckets that hold fewer on average would not repay a call for each."""
STRETCHES = 16
"""Each stretch of the keys has its own place in every bucket, so threads share no counter."""


@kernel
def _deal(
    keys: In[np.uint64],
    count: int,
    shift: np.uint64,
    buckets: int,
    counting: bool,
    places: Out[np.int64],
    low: Out[np.uint32],
) -> None:
    for i in items():
        for at in range(count * i // item_count(), count * (i + 1) // item_count()):
            key = keys[np.uint64(at)]
            bucket = np.uint64(i * buckets) + (key >> shift)
            if not counting:
                low[np.uint64(places[bucket])] = np.uint32(key)
            places[bucket] += 1


def sorted_copy(target: Target, keys: Array, bits: int) -> Array:
    """The uint64 keys, which are below ``2**bits``, in order. On the CPU its scratch is 4 bytes for each."""
    shift = min(max(bits - FEWEST_BITS, 0), 32)
    buckets = 1 << (bits - shift)
    if target.name != "cpu" or buckets * BUCKET_KEYS > len(keys):
        target.sort(keys := keys.copy())
        return keys
    places, low = np.zeros((STRETCHES, buckets), np.int64), np.empty(len(keys), np.uint32)
    arguments = target, STRETCHES, keys, len(keys), np.uint64(shift), buckets
    _deal(*arguments, True, places.ravel(), low, work=len(keys))
    ends = places.T.cumsum().reshape(buckets, STRETCHES).T
    _deal(*arguments, False, (ends - places).ravel(), low, work=len(keys))
    marks, out = [0, *ends[-1].tolist()], np.empty(len(keys), np.uint64)

    def finish(bucket: int, thread: int) -> None:
        span = slice(marks[bucket], marks[bucket + 1])
        low[span].sort()
        np.bitwise_or(low[span], np.uint64(bucket << shift), out=out[span])

    share_out(buckets, target.replicas(1), finish)
    return out
