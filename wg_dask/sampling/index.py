"""What sampling needs of a graph, built on first use and kept for as long as the graph is."""

import contextlib
import threading
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.state import GraphState
from wg_dask.runtime import machine
from wg_dask.runtime.config import Settings, current_client, settings
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_dask.runtime.node import same
from wg_dask.runtime.ranks import Lent
from wg_dask.runtime.schedule import fetch
from wg_dask.sampling.topology import Topology, build_topology
from wg_dask.sampling.vertices import Vertices
from wg_dask.tensor.workspace import allocating, workspace_of
from wg_kernels.targets import Target, get_target

VERTEX_BYTES = 24
"""What a GPU holds for each vertex in order to sample: its id, its place in the ids' directory, and its number."""


class Index:
    def __init__(self, topology: Topology, vertices: Vertices, where: Settings, name: str) -> None:
        self.topology, self.vertices, self.settings, self.name = topology, vertices, where, name
        fits = VERTEX_BYTES * vertices.count <= where.device_memory // 4
        self.target = get_target("gpu") if where.device_memory and fits else machine.cpu()
        self.workspace = workspace_of(where)
        self.lock = threading.RLock()
        self.kept: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.topology, self.vertices, self.settings, self.name)

    def __dask_tokenize__(self) -> str:
        return self.name

    @contextlib.contextmanager
    def working_on(self, target: Target) -> Iterator[None]:
        with target.selected(), allocating(self.settings, target):
            try:
                yield
            finally:
                target.wait()


_held: "weakref.WeakKeyDictionary[GraphState, tuple[Any, dict[Any, Any]]]" = weakref.WeakKeyDictionary()
_building = threading.RLock()


def _cache(g: GraphState) -> dict[Any, Any]:
    """What has been built for the graph under the present settings."""
    where = settings()
    client = current_client() if where.workers else None
    # The workers too: an index that has lost a shard is simply built again.
    now = where.device_memory, where.host_memory, where.workers, client and client.id
    made_under, cache = _held.get(g, (None, {}))
    if made_under != now:
        _, cache = _held[g] = now, {}
    return cache


def vertices_of(g: Graph | Lent) -> Vertices:
    if isinstance(g, Lent):
        return g.remembered(vertices_of)
    state = state_of(g)
    cache = _cache(state)
    if Vertices not in cache:
        cache[Vertices] = Vertices(*fetch([state.ids], same))
    return cache[Vertices]


def index_of(g: Graph | Lent, direction: str, weight: str | None) -> Index:
    if isinstance(g, Lent):
        return g.remembered(index_of, direction, weight)
    state = state_of(g)
    if direction not in ("out", "in"):
        raise ArgumentError(f"direction must be 'out' or 'in', not {direction!r}")
    if weight is not None and not isinstance(weight, str):
        raise DTypeError(f"weight must be the name of an edge attribute, or None, not {weight!r:.80}")
    cache, label = _cache(state), (direction == "in" and state.directed, weight)
    if label not in cache:
        with _building:
            if label not in cache:
                cache[label] = Index(build_topology(state, *label), vertices_of(g), settings(), uuid.uuid4().hex)
    return cache[label]
