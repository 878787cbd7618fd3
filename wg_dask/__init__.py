"""Graph analytics, neighbour sampling and embeddings on Dask, with the same kernels on GPUs and CPUs.

Names are imported on first use, so importing the package costs nothing and touches no GPU.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wg_dask import plot as plot
    from wg_dask import primitives as primitives
    from wg_dask.algorithms.bfs import bfs as bfs
    from wg_dask.algorithms.clustering import clustering as clustering
    from wg_dask.algorithms.connected_components import connected_components as connected_components
    from wg_dask.algorithms.core_number import core_number as core_number
    from wg_dask.algorithms.hits import hits as hits
    from wg_dask.algorithms.katz import katz as katz
    from wg_dask.algorithms.label_propagation import label_propagation as label_propagation
    from wg_dask.algorithms.leiden import leiden as leiden
    from wg_dask.algorithms.louvain import louvain as louvain
    from wg_dask.algorithms.modularity import modularity as modularity
    from wg_dask.algorithms.pagerank import pagerank as pagerank
    from wg_dask.algorithms.sssp import sssp as sssp
    from wg_dask.algorithms.triangles import triangles as triangles
    from wg_dask.embedding.cache import Cache as Cache
    from wg_dask.embedding.embedding import Embedding as Embedding
    from wg_dask.embedding.optimizers import SGD as SGD
    from wg_dask.embedding.optimizers import AdaGrad as AdaGrad
    from wg_dask.embedding.optimizers import Adam as Adam
    from wg_dask.embedding.optimizers import AdamW as AdamW
    from wg_dask.embedding.optimizers import RMSProp as RMSProp
    from wg_dask.graph.expressions import Expr as Expr
    from wg_dask.graph.expressions import count as count
    from wg_dask.graph.expressions import dst as dst
    from wg_dask.graph.expressions import edge as edge
    from wg_dask.graph.expressions import src as src
    from wg_dask.graph.expressions import where as where
    from wg_dask.graph.graph import Graph as Graph
    from wg_dask.graph.transform_reduce import transform_reduce_e_by_dst_key as transform_reduce_e_by_dst_key
    from wg_dask.graph.transform_reduce import transform_reduce_e_by_src_key as transform_reduce_e_by_src_key
    from wg_dask.io.read import read_edges as read_edges
    from wg_dask.operators.check import check_op as check_op
    from wg_dask.operators.definition import Tile as Tile
    from wg_dask.operators.operator import get_operator as get_operator
    from wg_dask.operators.operator import operator as operator
    from wg_dask.operators.ragged import Ragged as Ragged
    from wg_dask.ops.explain import explain as explain
    from wg_dask.ops.tensor_spec import Layout as Layout
    from wg_dask.ops.tensor_spec import Range as Range
    from wg_dask.ops.tensor_spec import TensorSpec as TensorSpec
    from wg_dask.runtime.communicator import Communicator as Communicator
    from wg_dask.runtime.errors import WgError as WgError
    from wg_dask.runtime.stats import memory_stats as memory_stats
    from wg_dask.sampling.aggregate import aggregate_neighbors as aggregate_neighbors
    from wg_dask.sampling.blocks import add_self_loops as add_self_loops
    from wg_dask.sampling.blocks import append_unique as append_unique
    from wg_dask.sampling.loader import NeighborLoader as NeighborLoader
    from wg_dask.sampling.neighbors import sample_neighbors as sample_neighbors
    from wg_dask.sampling.node2vec import node2vec as node2vec
    from wg_dask.sampling.walks import random_walks as random_walks
    from wg_dask.tensor.tensor import Tensor as Tensor

_MODULES = {
    "algorithms.bfs": ["bfs"],
    "algorithms.clustering": ["clustering"],
    "algorithms.connected_components": ["connected_components"],
    "algorithms.core_number": ["core_number"],
    "algorithms.hits": ["hits"],
    "algorithms.katz": ["katz"],
    "algorithms.label_propagation": ["label_propagation"],
    "algorithms.leiden": ["leiden"],
    "algorithms.louvain": ["louvain"],
    "algorithms.modularity": ["modularity"],
    "algorithms.pagerank": ["pagerank"],
    "algorithms.sssp": ["sssp"],
    "algorithms.triangles": ["triangles"],
    "embedding.cache": ["Cache"],
    "embedding.embedding": ["Embedding"],
    "embedding.optimizers": ["SGD", "AdaGrad", "Adam", "AdamW", "RMSProp"],
    "graph.expressions": ["Expr", "count", "dst", "edge", "src", "where"],
    "graph.graph": ["Graph"],
    "graph.transform_reduce": ["transform_reduce_e_by_dst_key", "transform_reduce_e_by_src_key"],
    "io.read": ["read_edges"],
    "operators.check": ["check_op"],
    "operators.definition": ["Tile"],
    "operators.operator": ["get_operator", "operator"],
    "operators.ragged": ["Ragged"],
    "ops.explain": ["explain"],
    "ops.tensor_spec": ["Layout", "Range", "TensorSpec"],
    "runtime.communicator": ["Communicator"],
    "runtime.errors": ["WgError"],
    "runtime.stats": ["memory_stats"],
    "sampling.aggregate": ["aggregate_neighbors"],
    "sampling.blocks": ["add_self_loops", "append_unique"],
    "sampling.loader": ["NeighborLoader"],
    "sampling.neighbors": ["sample_neighbors"],
    "sampling.node2vec": ["node2vec"],
    "sampling.walks": ["random_walks"],
    "tensor.tensor": ["Tensor"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("wg_dask.runtime.machine").version()
    if name in ("plot", "primitives"):
        return importlib.import_module(f"wg_dask.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'wg_dask' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"wg_dask.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
