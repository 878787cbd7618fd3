"""Neighbour sampling, for one batch of seeds now or for a Dask array of them lazily."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_dask.graph.graph import Graph
from wg_dask.ops.counts import seed_of
from wg_dask.sampling.index import index_of
from wg_dask.sampling.lazy import LazySamples
from wg_dask.sampling.sample import Sample
from wg_dask.sampling.sampler import Recipe, sample


def sample_neighbors(
    g: Graph,
    seeds: Any,
    fanouts: Sequence[int] = (15, 10),
    weight: str | None = None,
    direction: str = "out",
    expand: str = "all",
    seed: int | None = None,
) -> Sample | LazySamples:
    """Draw up to ``fanouts[h]`` edges of each vertex in hop ``h``, without replacement.

    Parameters
    ----------
    g
        The graph. Its first sample in each direction builds an index, which lasts as long as it does.
    seeds
        The ids to start from: a list, or a NumPy, CuPy or PyTorch array, in whose kind the result comes.
        A Dask array or series gives a lazy result, with one sample for each chunk.
    fanouts
        For each hop. -1 takes every edge, and 0 none.
    weight
        The edge attribute in proportion to which edges are drawn, one by one. By default all are alike.
    direction
        Follow ``"out"`` or ``"in"`` edges.
    expand
        Each hop samples ``"all"`` the vertices reached so far, or only the ``"new"`` ones.
    seed
        Decides the sample, whatever the device, partitions, workers or budget. By default each call differs.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [10, 10, 20], "dst": [20, 30, 40]})
    >>> s = wg.sample_neighbors(g, [10], [2, 1], expand="new")
    >>> s.nodes, s.layers[1].edge_index.tolist()
    (array([10, 20, 30, 40]), [[3], [1]])
    >>> s.to_frame()
       hop  src  dst
    0    0   10   20
    1    0   10   30
    2    1   20   40
    """
    recipe, key = Recipe.check(fanouts, expand, direction), np.uint64(seed_of(seed))
    index = index_of(g, direction, weight)
    if hasattr(seeds, "__dask_graph__"):
        return LazySamples.of(index, seeds, recipe, key)
    return sample(index, seeds, recipe, key)
