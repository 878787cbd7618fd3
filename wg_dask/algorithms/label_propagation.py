"""Synchronous label propagation, as Graphalytics defines it."""

import sys
from itertools import islice
from typing import Any

import numpy as np

from wg_dask.algorithms.turns import take_turns
from wg_dask.graph.expressions import position, vertex, where
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.iteration import sweeps
from wg_dask.graph.look_up import as_ids
from wg_dask.graph.neighbor_keys import best_neighbor_key
from wg_dask.graph.state import GraphState
from wg_dask.graph.symmetric import both_ways
from wg_dask.graph.vertex_maps import assign, finished_frame, read_total
from wg_dask.ops.counts import whole_number
from wg_dask.runtime.progress import progress


@progress("label-propagation")
def label_propagation(g: Graph, max_iter: int = 10) -> Any:
    """Communities, by having every vertex at once take its neighbours' commonest label. It runs when called.

    Each vertex starts with its own id. Every edge in or out is a vote, loops apart, and ties go to the smallest.

    Parameters
    ----------
    g
        The graph.
    max_iter
        The number of rounds, unless one changes nothing. Labels may swap for ever, so running out is no error.

    Returns
    -------
    dask.dataframe.DataFrame
        ``vertex``, and ``community``: its label, which is an id.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 2, 3, 4, 5, 6], "dst": [2, 3, 1, 5, 6, 4]})
    >>> wg.label_propagation(g).compute()["community"].tolist()
    [1, 1, 1, 4, 4, 4]
    """
    whole_number(max_iter, "max_iter", 1)
    state = state_of(g).keeping([])
    state, votes = both_ways(state, state.weight(None))

    def vote(state: GraphState) -> GraphState:
        label = where(vertex("best") < 0, vertex("community"), vertex("best"))
        state = best_neighbor_key(state, "community", votes, capped=True)
        return assign(state, community=label, changed=(label != vertex("community")).sum())

    rounds = islice(sweeps(assign(state, community=position().astype(np.int32)), vote), max_iter)
    with progress("label-propagation", max_iter, "rounds") as step:
        for state in rounds:
            step(changed=(changed := read_total(state, "changed")))
            if not changed:
                break
    return finished_frame(as_ids(state, "community"), "label-propagation", ["community"])


def stable_labels(g: GraphState) -> GraphState:
    """Add ``community`` such that every vertex has one of its neighbours' commonest labels. They go in turns."""
    g, votes = both_ways(g, g.weight(None))

    def vote(g: GraphState) -> GraphState:
        g, moves = best_neighbor_key(g, "community", votes, active="active", capped=True), vertex("margin") > 0
        return assign(g, community=where(moves, vertex("best"), vertex("community")), gained=moves.sum())

    return take_turns(assign(g, community=position().astype(np.int32)), vote, seed="", least=0, most=sys.maxsize)
