"""Stores and a sampler through which PyG's own loaders read a graph and its features. A node is a vertex's position."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric import data
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NegativeSampling, NodeSamplerInput, SamplerOutput

from wg_dask.graph.graph import Graph
from wg_dask.ops.interchange import kind_named
from wg_dask.runtime.errors import ArgumentError
from wg_dask.sampling.features import Features
from wg_dask.sampling.index import index_of, vertices_of
from wg_dask.sampling.sampler import Recipe, sample

__all__ = ["FeatureStore", "GraphStore", "NeighborSampler"]


class FeatureStore(data.FeatureStore):
    """Tables with a row for each vertex, by name: `Tensor` s, `Embedding` s or arrays.

    ``ids`` says whose row is whose, as for `wg_dask.NeighborLoader`.

    Examples
    --------
    >>> import numpy as np, torch, wg_dask as wg
    >>> from torch_geometric.loader import NodeLoader
    >>> from wg_dask.interop.pyg import FeatureStore, GraphStore, NeighborSampler
    >>> g = wg.Graph.from_edges({"src": [0, 1], "dst": [1, 2]})
    >>> stores = FeatureStore(g, x=np.eye(3, dtype="float32")), GraphStore(g)
    >>> batch = next(iter(NodeLoader(stores, NeighborSampler(g, [5]), torch.tensor([2]))))
    >>> batch.x.tolist(), batch.edge_index.tolist()
    ([[0.0, 0.0, 1.0], [0.0, 1.0, 0.0]], [[1], [0]])
    """

    def __init__(self, g: Graph, ids: Any = None, **tables: Any) -> None:
        super().__init__()
        self._vertices, self._ids = vertices_of(g), ids
        self._tables = {name: Features(self._vertices, table, ids, name) for name, table in tables.items()}

    def _positions(self, index: Any) -> Any:
        if index is None or isinstance(index, slice):
            return torch.as_tensor(np.arange(*(index or slice(None)).indices(self._vertices.count)))
        index = torch.as_tensor(index)
        return index.nonzero().ravel() if index.dtype == torch.bool else index

    def _put_tensor(self, tensor: Any, attr: data.TensorAttr) -> bool:
        if attr.group_name is not None:
            raise ArgumentError(f"the graph has one type of node, so group_name must be None, not {attr.group_name!r}")
        if attr.index is None:
            self._tables[attr.attr_name] = Features(self._vertices, tensor, self._ids, attr.attr_name)
        elif table := self._tables.get(attr.attr_name):
            table.tensor.scatter(table.rows(self._positions(attr.index)), tensor)
        else:
            raise ArgumentError(f"there is no table {attr.attr_name!r}: put all its rows first, with index=None")
        return True

    def _get_tensor(self, attr: data.TensorAttr) -> Any:
        table = self._tables.get(attr.attr_name) if attr.group_name is None else None
        return table and table.gather(self._positions(attr.index))

    def _remove_tensor(self, attr: data.TensorAttr) -> bool:
        return self._tables.pop(attr.attr_name, None) is not None

    def _get_tensor_size(self, attr: data.TensorAttr) -> tuple[int, ...] | None:
        table = self._tables.get(attr.attr_name)
        rows = self._vertices.count if attr.index is None else len(self._positions(attr.index))
        return (rows, *table.tensor.shape[1:]) if table else None

    def get_all_tensor_attrs(self) -> list[data.TensorAttr]:
        return [data.TensorAttr(None, name) for name in self._tables]


class GraphStore(data.GraphStore):
    """A read-only view of a graph. The loaders never ask it for its edges, which it would have to copy whole."""

    def __init__(self, g: Graph) -> None:
        super().__init__()
        self._graph, self._size = g, (vertices_of(g).count,) * 2

    def _get_edge_index(self, edge_attr: data.EdgeAttr) -> Any:
        layout = edge_attr.layout.value
        topology = index_of(self._graph, "in" if layout == "csc" else "out", None).topology
        indptr, indices = (torch.from_numpy(view.read()).long() for view in (topology.indptr, topology.indices))
        if layout == "coo":
            return torch.arange(len(indptr) - 1).repeat_interleave(indptr.diff()), indices
        return (indptr, indices) if layout == "csr" else (indices, indptr)

    def _put_edge_index(self, edge_index: Any, edge_attr: data.EdgeAttr) -> bool:
        return False

    def _remove_edge_index(self, edge_attr: data.EdgeAttr) -> bool:
        return False

    def get_all_edge_attrs(self) -> list[data.EdgeAttr]:
        return [data.EdgeAttr(None, layout, size=self._size) for layout in ("coo", "csr", "csc")]


class NeighborSampler(BaseSampler):
    """Samples in-edges as PyG's own sampler does, for its ``NodeLoader`` and ``LinkLoader``.

    Batches come on the GPU if it computes. Their ``e_id`` are rows of the graph's ``edges``. PyTorch's random
    generator decides them, so ``torch.manual_seed`` repeats a run.
    """

    def __init__(self, g: Graph, fanouts: Sequence[int], weight: str | None = None, direction: str = "in") -> None:
        self._recipe, self._index = Recipe.check(fanouts, "new", direction), index_of(g, direction, weight)
        self._kind = kind_named("torch", bool(self._index.settings.device_memory))
        self._device = self._kind.empty((0,), np.dtype(np.int64))[0].device

    def _sample(self, nodes: torch.Tensor, time: Any, *metadata: Any) -> SamplerOutput:
        if time is not None:
            raise ArgumentError("the sampler takes no times: filter the graph instead")
        key = np.uint64(int(torch.randint(2**63 - 1, (), device="cpu")))
        found = sample(self._index, nodes.to(self._device, torch.int64), self._recipe, key, are_positions=True)
        counts = {
            "num_sampled_nodes": np.diff([0, *found.node_counts]).tolist(),
            "num_sampled_edges": [len(layer.edge_ids) for layer in found.layers],
        }
        return SamplerOutput(found.positions, *found.edge_index, found.edge_ids, metadata=metadata, **counts)

    def sample_from_nodes(self, index: NodeSamplerInput, **options: Any) -> SamplerOutput:
        return self._sample(index.node, index.time, index.input_id, index.time)

    def sample_from_edges(self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None) -> SamplerOutput:
        count, labels = len(index.row), index.label
        sources, targets = [index.row], [index.col]
        if neg_sampling:
            extra, vertices = math.ceil(count * neg_sampling.amount), self._index.vertices.count
            targets.append(neg_sampling.sample(extra, "dst", vertices))
            if neg_sampling.is_binary():
                sources.append(neg_sampling.sample(extra, "src", vertices))
                labels = torch.ones(count) if labels is None else labels
                labels = torch.cat([labels, labels.new_zeros(extra, *labels.shape[1:])])
        seeds, places = torch.cat([ends.to(self._device) for ends in sources + targets]).unique(return_inverse=True)
        if neg_sampling and neg_sampling.is_triplet():
            negatives = places[2 * count :].view(count, -1).squeeze(-1)
            return self._sample(
                seeds, index.time, index.input_id, places[:count], places[count : 2 * count], negatives, None
            )
        labels = None if labels is None else labels.to(self._device)
        return self._sample(seeds, index.time, index.input_id, places.view(2, -1), labels, None)
