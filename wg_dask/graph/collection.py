"""Dask's collection protocol for a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import dask.threaded
from dask.base import DaskMethodsMixin, dont_optimize
from dask.task_spec import DataNode

from wg_dask.graph.state import GraphState
from wg_dask.ops.spec import TableSpec
from wg_dask.runtime.node import Node, lower


class GraphCollection(DaskMethodsMixin):
    """Its keys are the partitions, then the vertex tables. Computing it gives a graph held in this process."""

    __dask_scheduler__ = staticmethod(dask.threaded.get)
    __dask_optimize__ = staticmethod(dont_optimize)

    stays_with_client = True
    """The ranks of a `Communicator` get a handle, not a copy."""

    def __init__(self, state: GraphState) -> None:
        self._state = state

    @property
    def _nodes(self) -> list[Node]:
        return [*self._state.parts, *self._state.tables.values()]

    def __dask_graph__(self) -> dict[Any, Any]:
        return lower(self._nodes)

    def __dask_keys__(self) -> list[Any]:
        return [node.key for node in self._nodes]

    def __dask_tokenize__(self) -> Any:
        state = self._state
        mask = None if state.mask is None else state.mask.__dask_tokenize__()
        return tuple(self.__dask_keys__()), state.directed, tuple(state.properties.values()), mask

    def __dask_postcompute__(self) -> tuple[Any, tuple[Any, ...]]:
        return type(self)._from_values, self._outline()

    def __dask_postpersist__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._from_tasks, ()

    def _outline(self) -> tuple[Any, ...]:
        """All of the graph but its data."""
        state = self._state
        specs = [node.spec for node in self._nodes]
        return replace(state, parts=(), tables={}), list(state.tables), specs, dict(state.parts[0].notes)

    @classmethod
    def _from_values(
        cls, values: Sequence[Any], state: GraphState, tables: Sequence[Any], specs: Sequence[TableSpec], notes: Any
    ) -> Self:
        nodes = [Node.holding(v, s, getattr(v, "key", None)) for v, s in zip(values, specs, strict=True)]
        parts = nodes[: -len(tables)]
        parts[0].notes |= notes
        return cls(replace(state, parts=tuple(parts), tables=dict(zip(tables, nodes[len(parts) :], strict=True))))

    def _from_tasks(self, tasks: Mapping[Any, Any], *, rename: Mapping[str, str] | None = None) -> Self:
        values = [tasks[key] for key in self.__dask_keys__()]
        values = [value.value if isinstance(value, DataNode) else value for value in values]
        if any(callable(value) for value in values):
            # Not results but tasks, as from `dask.optimize`; ours have nothing to optimise.
            return self
        if all(value is node.value for value, node in zip(values, self._nodes, strict=True)):
            return self
        return self._from_values(values, *self._outline())

    def __reduce__(self) -> tuple[Any, ...]:
        here = self.compute() if any(not hasattr(node.value, "columns") for node in self._nodes) else self
        return type(self)._from_values, ([node.value for node in here._nodes], *here._outline())
