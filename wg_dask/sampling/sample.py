"""The result of sampling one batch of seeds."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from wg_dask.ops.interchange import kind_of, take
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
        """It only makes views of ``data``, which kernels may still be writing."""
        self._vertices, self._inward, self._has_ids = vertices, inward, has_ids(vertices)
        self._cut(data, tally)

    def _cut(self, data: Any, tally: Sequence[int]) -> None:
        self._data, self._tally, self.node_counts = data, tally, tally[NODES::STRIDE]
        self._sizes, listed = ([b - a for a, b in pairwise(tally[at::STRIDE])] for at in (EDGES, OFFSETS))
        split, count, edges = kind_of(data).split, self.node_counts[-1], sum(self._sizes)
        sizes = [count, count * self._has_ids, 2 * edges, edges, *listed]
        self._used = sum(sizes)
        parts = split(data, [*sizes, data.shape[0] - self._used])
        self.positions, self._ids, pairs, self.edge_ids, *offsets, _ = parts
        self.edge_index = pairs.reshape(2, edges)
        by_hop = (split(array, self._sizes) if listed else () for array in (self.edge_index, self.edge_ids))
        self.layers = [*map(Layer, *by_hop, offsets)]

    @functools.cached_property
    def nodes(self) -> Any:
        if self._has_ids:
            return self._ids
        return self.positions if self._vertices.are_positions else self._vertices.ids(_on_host(self.positions))

    def to_frame(self) -> Any:
        """A pandas frame of ``hop``, ``src`` and ``dst``, in the graph's ids, indexed by the edges' ids."""
        import pandas as pd

        nodes = _on_host(self.nodes)
        neighbors, centres = nodes[_on_host(self.edge_index)]
        ends = (neighbors, centres) if self._inward else (centres, neighbors)
        hops = np.arange(len(self._sizes)).repeat(self._sizes)
        frame = pd.DataFrame({"hop": hops, "src": ends[0], "dst": ends[1]}, index=_on_host(self.edge_ids))
        return frame.astype({"src": "string", "dst": "string"}) if nodes.dtype == object else frame

    def __repr__(self) -> str:
        edges = " + ".join(f"{count:,}" for count in self._sizes) or 0
        return f"<Sample: {self.node_counts[0]:,} seeds, {self.node_counts[-1]:,} vertices, {edges} edges>"

    def __getstate__(self) -> tuple[Any, ...]:
        """Only the ids that it uses go with it, and its data but once."""
        own = {"_inward": self._inward, "_has_ids": self._has_ids} | ({} if self._has_ids else {"nodes": self.nodes})
        return own, self._data[: self._used], self._tally

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(state[0])
        self._cut(*state[1:])


def has_ids(vertices: Vertices) -> bool:
    """Whether the kernels write the ids beside the positions."""
    return vertices.fit_int64 and not vertices.are_positions


def _on_host(array: Any) -> Any:
    return to_numpy(take(array))
