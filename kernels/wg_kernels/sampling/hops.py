"""The steps of a sample, hop after hop.

Every count stays on the device, and kernels are launched for bounds on them. So a whole sample can be recorded,
and needs the host only at its end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_kernels.compiler.recording import Fixed
from wg_kernels.language import Array
from wg_kernels.lookup import Directory
from wg_kernels.prefix import LANES, Totals
from wg_kernels.rows.move import lanes_for, unused
from wg_kernels.sampling import draws, numbering, result
from wg_kernels.sampling.draws import CENTRE_BLOCK
from wg_kernels.sampling.numbering import EDGE_BLOCK
from wg_kernels.sampling.tally import NODES, STRIDE
from wg_kernels.targets import Target

BUFFERS = {
    "nodes": np.int32,
    "spans": np.int64,
    "offsets": np.int64,
    "arcs": np.int64,
    "centres": np.int32,
    "ends": np.int32,
    "times": np.float64,
}


class Hops:
    """One sample's scratch, and its steps. ``numbers`` has ``UNSEEN`` for each vertex before and after it.

    A step that takes ``staged`` reads, in the place of a whole array of the graph's, just what it needs of it.
    """

    nodes: Array
    spans: Array
    """For each centre of the current hop, its first arc and its degree."""
    offsets: Array
    arcs: Array
    centres: Array
    ends: Array
    times: Array

    def __init__(self, target: Target, numbers: Array, fanouts: tuple[int, ...], only_new: bool) -> None:
        self.target, self.numbers, self.fanouts, self.only_new = target, numbers, fanouts, only_new
        self.tally = target.xp.zeros(NODES + STRIDE * (len(fanouts) + 1), np.int64)
        self._seen, self.seen = target.flags(len(self.tally))
        self._totals: list[Totals] = []
        for name, dtype in BUFFERS.items():
            setattr(self, name, unused(target, dtype))

    def reserve(self, **sizes: int) -> None:
        """Make these buffers at least so long."""
        for name, size in sizes.items():
            if size > len(old := getattr(self, name)):
                setattr(self, name, self.target.xp.empty(size, old.dtype))
                getattr(self, name)[: len(old)] = old

    def begin(self, seeds: Array, most: int, scalars: Sequence[Any], ids: Array, directory: Directory | None) -> None:
        """The ``scalars`` are the seeds' count, the key and the origin. With no directory the seeds are positions."""
        nothing, zero = unused(self.target, np.int32), np.uint64(0)
        finding = (True, ids, *directory) if directory else (False, nothing, zero, zero, zero, nothing)
        arguments = seeds, *scalars, len(self.numbers), *finding, self.nodes, self.numbers, self.tally, self._seen
        numbering.begin(self.target, Fixed(max(most, 1)), *arguments, like=(seeds.dtype, finding[1].dtype))

    def expect(self, bounds: Sequence[tuple[int, int]]) -> None:
        """Given the centres and the edges that each hop will be run for, zero all their totals at once."""
        shapes = [shape for pair in bounds for shape in zip(pair, (CENTRE_BLOCK, EDGE_BLOCK), strict=True)]
        self._totals = Totals.together(self.target, shapes)[::-1]

    def _next_totals(self, count: int, block: int) -> Totals:
        return self._totals.pop() if self._totals else Totals.zeroed(self.target, count, block)

    def _which(self, hop: int) -> tuple[int, bool, int]:
        return hop, self.only_new, self.fanouts[hop]

    def measure(self, hop: int, centres: int, indptr: Array, staged: bool) -> Totals:
        totals = self._next_totals(centres, CENTRE_BLOCK)
        arguments = *self._which(hop), indptr, staged, self.nodes, self.tally, self.spans, *totals[1:]
        draws.measure(self.target, totals.blocks, *arguments, lanes=LANES, work=8 * centres, like=())
        return totals

    def place(self, hop: int, totals: Totals, edges: int, weighted: bool) -> None:
        """Find each centre's offset, and make the draws with no weights. To take all, ``edges`` must be exact."""
        lists = self.offsets, self.arcs, self.centres, self.tally
        arguments = *self._which(hop), weighted, self.spans, *totals[1:], *lists, self._seen
        draws.place(self.target, totals.blocks, *arguments, lanes=LANES, work=8 * edges, like=())
        if self.fanouts[hop] < 0:
            arrays = self.spans, self.offsets, self.tally, self.arcs, self.centres
            draws.take_all(self.target, edges, hop, self.only_new, *arrays, work=16 * edges, like=())

    def draw_weighted(self, hop: int, centres: int, running: Array, chosen: Array = None, places: Array = None) -> None:
        """If ``running`` is staged, it holds the rows of the ``chosen`` centres, from these ``places`` on."""
        k, nothing = self.fanouts[hop], unused(self.target, np.int64)
        staging = (False, nothing, nothing) if chosen is None else (True, chosen, places)
        arguments = *self._which(hop), running, *staging, self.spans, self.offsets, self.tally, self.arcs, self.times
        lanes = 1 if k > draws.MOST_IN_ROUNDS else lanes_for(2 * k - 1)
        draws.draw_weighted(self.target, Fixed(centres), *arguments, lanes=lanes, work=32 * k * centres, like=())

    def number(self, hop: int, edges: int, indices: Array, staged: bool) -> None:
        target, totals = self.target, self._next_totals(edges, EDGE_BLOCK)
        options: dict[str, Any] = {"work": 8 * edges, "like": ()}
        numbering.visit(
            target, Fixed(edges), hop, indices, staged, self.arcs, self.tally, self.ends, self.numbers, **options
        )
        numbering.count_new(
            target, totals.blocks, hop, self.ends, self.numbers, self.tally, *totals[1:], lanes=LANES, **options
        )
        arguments = hop, self.ends, *totals[1:], self.numbers, self.nodes, self.tally, self._seen
        numbering.number_new(target, totals.blocks, *arguments, lanes=LANES, **options)

    def finish(self, ids: Array, edge_ids: Array, out: Array) -> None:
        """Write the `result`, and leave the numbers as they were found."""
        count, nothing = len(out) // result.ITEM_ROOM, unused(self.target, np.int64)
        nodes = len(self.fanouts), ids is not None, self.nodes
        edges = self.ends, self.centres, self.arcs, nothing if edge_ids is None else edge_ids, edge_ids is not None
        rest = self.offsets, self.numbers, self.tally, out
        result.emit(self.target, count, *nodes, nothing if ids is None else ids, *edges, *rest, work=8 * count)
        result.forget(self.target, count, *nodes, self.tally, self.numbers, work=4 * count, like=())
