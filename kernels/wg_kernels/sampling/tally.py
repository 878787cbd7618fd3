"""The counts of a sample, which stay on the device. ``seen`` is their copy in memory that the host can read."""

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.language import (
    Array,
    Int,
    helper,
)

KEY = 0
ORIGIN = 1
FAULT = 2
NODES = 3
EDGES = 4
OFFSETS = 5
STRIDE = 3
"""``tally[NODES + STRIDE * h]`` counts the vertices before hop ``h``; the edges and offsets likewise."""


@helper
def first_centre(tally: Array, hop: int, only_new: bool) -> Int:
    return tally[NODES + STRIDE * (hop - 1)] if only_new and hop > 0 else 0


@helper
def stream_of(tally: Array, hop: int, centre: Int) -> np.uint64:
    """A seed's own hop depends on its place among all the seeds alone, however they are cut into batches."""
    batch = draw(np.uint64(tally[KEY]), tally[ORIGIN] + 1 if hop > 0 else 0)
    return draw(draw(batch, hop), tally[ORIGIN] + centre)
