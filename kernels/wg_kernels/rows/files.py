"""Read and write scattered extents of files, on every core. Unlike a mapping, this leaves no pages in the process."""

import numpy as np
from numpy.typing import NDArray

from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import In, Out, items, read_at, write_at
from wg_kernels.targets import Target

CALL_COST = 256
"""A system call takes about as long as touching this many elements."""


@kernel
def _transfer(
    descriptors: In[np.int32],
    offsets: In[np.int64],
    bounds: In[np.int64],
    writing: bool,
    buffer: Out[np.uint8],
    fault: Out[np.int32],
) -> None:
    for i in items():
        at = bounds[i]
        while at < bounds[i + 1]:
            count, offset = bounds[i + 1] - at, offsets[i] + at - bounds[i]
            if writing:
                done = write_at(descriptors[i], buffer, at, count, offset)
            else:
                done = read_at(descriptors[i], buffer, at, count, offset)
            if done <= 0:
                fault[0] = 1
                break
            at += done


def transfer_extents(
    cpu: Target,
    descriptors: NDArray[np.int32],
    offsets: NDArray[np.int64],
    bounds: NDArray[np.int64],
    buffer: NDArray[np.uint8],
    writing: bool,
) -> bool:
    """Move ``buffer[bounds[i]:bounds[i + 1]]`` from or to each file and offset, and say whether all went well."""
    fault, count = np.zeros(1, np.int32), len(offsets)
    _transfer(
        cpu, count, descriptors, offsets, bounds, writing, buffer, fault, work=count * CALL_COST + len(buffer) // 16
    )
    return not fault[0]
