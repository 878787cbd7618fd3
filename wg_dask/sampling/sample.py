"""The result of sampling one batch of seeds."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wg_dask.ops.interchange import take
from wg_dask.sampling.vertices import Vertices
from wg_kernels.sampling.tally import EDGES, NODES, OFFSETS, STRIDE
from wg_kernels.targets.base import to_numpy


class Layer(NamedTuple):
    """One hop's edges, grouped by centre. Vertices are given by their index in the sample's ``nodes``."""

    edge_index: Any
    """Two rows: each edge's neighbour, and its centre."""
    edge_ids: Any
    """Each edge's row of the graph's ``edges``."""
    offsets: Any
    """The edges of the hop's centre number ``i`` run from ``offsets[i]`` up to ``offsets[i + 1]``."""

    @property
    def neighbors(self) -> Any:
        return self.edge_index[0]

    @property
    def centers(self) -> Any:
        return self.edge_index[1]


class Sample:
    """Its arrays are int64, of the same kind as the seeds.

    Attributes
    ----------
    positions
        The position of each vertex: the seeds as given, and then the others as they were first reached.
    nodes
        Their ids.
    layers
        A `Layer` for each hop, that of the seeds first.
    edge_index, edge_ids
        Those of all the layers, end to end.
    node_counts
        How many vertices there are before the first hop, and after each.
    """

    def __init__(self, data: Any, tally: Sequence[int], vertices: Vertices, inward: bool) -> None:
        self._data, self._vertices, self._inward = data, vertices, inward
        self.node_counts, self._edges, self._offsets = (tally[at::STRIDE] for at in (NODES, EDGES, OFFSETS))
        count = self.node_counts[-1]
        self.positions, self._start = data[:count], count * (1 + has_ids(vertices))

    @functools.cached_property
    def nodes(self) -> Any:
        if has_ids(self._vertices):
            return self._data[self.node_counts[-1] : self._start]
        return self.positions if self._vertices.are_positions else self._vertices.ids(_on_host(self.positions))

    @functools.cached_property
    def edge_index(self) -> Any:
        return self._data[self._start : self._start + 2 * self._edges[-1]].reshape(2, self._edges[-1])

    @functools.cached_property
    def edge_ids(self) -> Any:
        return self._data[self._start + 2 * self._edges[-1] : self._start + 3 * self._edges[-1]]

    @functools.cached_property
    def layers(self) -> list[Layer]:
        at, edges, offsets = self._start + 3 * self._edges[-1], self._edges, self._offsets
        return [
            Layer(self.edge_index[:, a:b], self.edge_ids[a:b], self._data[at + c : at + d])
            for a, b, c, d in zip(edges, edges[1:], offsets, offsets[1:], strict=False)
        ]

    def to_frame(self) -> Any:
        """A pandas frame of ``hop``, ``src`` and ``dst``, in the graph's ids, indexed by the edges' ids."""
        import pandas as pd

        nodes = _on_host(self.nodes)
        neighbors, centres = nodes[_on_host(self.edge_index)]
        ends = (neighbors, centres) if self._inward else (centres, neighbors)
        hops = np.arange(len(self._edges) - 1).repeat(np.diff(self._edges))
        frame = pd.DataFrame({"hop": hops, "src": ends[0], "dst": ends[1]}, index=_on_host(self.edge_ids))
        return frame.astype({"src": "string", "dst": "string"}) if nodes.dtype == object else frame

    def __repr__(self) -> str:
        edges = " + ".join(f"{count:,}" for count in np.diff(self._edges)) or 0
        return f"<Sample: {self.node_counts[0]:,} seeds, {self.node_counts[-1]:,} vertices, {edges} edges>"

    def __getstate__(self) -> dict[str, Any]:
        """Only the ids that it uses go with it."""
        return {**vars(self), "nodes": self.nodes, "_vertices": None}


def has_ids(vertices: Vertices) -> bool:
    """Whether the kernels write the ids beside the positions."""
    return vertices.fit_int64 and not vertices.are_positions


def _on_host(array: Any) -> Any:
    return to_numpy(take(array))
