"""Write out a sample: its positions, any ids, each edge's neighbour, centre and id, the offsets, and then zeros.

The room for it may be guessed while the sample is still being drawn. On a bad guess these kernels do nothing.
"""

from typing import Any

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, Int, Out, helper, item_count, items
from wg_kernels.sampling.numbering import UNSEEN
from wg_kernels.sampling.tally import EDGES, NODES, OFFSETS, STRIDE

ITEM_ROOM = 3
"""The room is so many values for each item of the launch."""


@helper
def items_needed(tally: Array, hops: int, has_ids: bool) -> Int:
    at = STRIDE * hops
    size = tally[NODES + at] * (2 if has_ids else 1) + 3 * tally[EDGES + at] + tally[OFFSETS + at]
    return (size + ITEM_ROOM - 1) // ITEM_ROOM


@helper
def suits(count: Int, needed: Int) -> bool:
    """Whether the room is enough, and wastes no more than it uses."""
    return needed <= count and count <= 2 * needed  # type: ignore[return-value]


@kernel
def emit(
    hops: int,
    has_ids: bool,
    nodes: In[np.int32],
    ids: In[np.integer[Any]],
    ends: In[np.int32],
    centres: In[np.int32],
    arcs: In[np.int64],
    edge_ids: In[np.integer[Any]],
    has_edge_ids: bool,
    offsets: In[np.int64],
    numbers: In[np.int32],
    tally: In[np.int64],
    out: Out[np.int64],
) -> None:
    for i in items():
        if suits(item_count(), items_needed(tally, hops, has_ids)):
            count = tally[NODES + STRIDE * hops]
            edges = tally[EDGES + STRIDE * hops]
            at = 2 * count if has_ids else count
            for j in range(i, count, item_count()):
                out[j] = nodes[j]
                if has_ids:
                    out[count + j] = np.int64(ids[nodes[j]])
            if i < edges:
                out[at + i] = numbers[ends[i]]
                out[at + edges + i] = centres[i]
                out[at + 2 * edges + i] = np.int64(edge_ids[arcs[i]]) if has_edge_ids else arcs[i]
            at += 3 * edges
            for j in range(i, ITEM_ROOM * item_count() - at, item_count()):
                out[at + j] = offsets[j] if j < tally[OFFSETS + STRIDE * hops] else 0


@kernel
def forget(hops: int, has_ids: bool, nodes: In[np.int32], tally: In[np.int64], numbers: Out[np.int32]) -> None:
    for i in items():
        if suits(item_count(), items_needed(tally, hops, has_ids)):
            for j in range(i, tally[NODES + STRIDE * hops], item_count()):
                numbers[nodes[j]] = UNSEEN
