"""Lazy values, and their lowering to Dask tasks."""

import functools
import itertools
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from wg_dask.runtime.config import Settings, current_client, settings
from wg_dask.runtime.errors import ResourceError
from wg_dask.runtime.phases import task_name

PENDING: Any = object()

CLUSTER_GONE = (
    "this is held by a Dask cluster that is closed or not in use: while connected, "
    "bring it here with .compute(), or write it out"
)
_settling = threading.RLock()
"""A task on one thread may settle a node while another thread is planning through it."""
_process, _serial = uuid.uuid4().hex[:20], itertools.count()


class Node:
    """``function(*inputs)``, or once that has run its ``value``: the result itself, or a Future."""

    def __init__(
        self,
        name: str,
        spec: Any,
        function: Callable[..., Any] | None = None,
        inputs: Sequence["Node"] = (),
        home: str | None = None,
    ) -> None:
        self.name = name
        self.key: Any = f"{task_name(name)}-{_process}{next(_serial):012x}"
        self.spec, self.function, self.inputs, self.value = spec, function, tuple(inputs), PENDING
        self.home = home
        """The worker that should run it."""
        self.keep = False
        """Whether to hold on to the result when a computation passes through here."""
        self.foreign: Mapping[Any, Any] | None = None
        """For a partition of someone else's Dask collection: that collection's tasks."""
        self.notes: dict[Any, Any] = {}
        self._derived: dict[str | None, tuple[Settings, dict[Any, Any]]] = {}

    @property
    def derived(self) -> dict[Any, Any]:
        """Nodes made from this one that are worth keeping as long as it is. Each cluster has its own.

        Those not yet computed are forgotten when the settings change, since they were planned under the old.
        """
        cluster, now = getattr(current_client(), "id", None), settings()
        planned_under, held = self._derived.get(cluster, (now, {}))
        if planned_under != now:
            held = {label: value for label, value in held.items() if not _has_pending(value)}
        self._derived[cluster] = now, held
        return held

    @classmethod
    def holding(cls, value: Any, spec: Any = None, key: Any = None) -> "Node":
        node = cls("data", spec)
        node.key, node.value = key or node.key, value
        return node

    @property
    def pending(self) -> bool:
        return self.value is PENDING

    def settle(self, value: Any) -> None:
        """Take the result, and let go of all that it was made from."""
        with _settling:
            self.value, self.function, self.inputs, self.foreign = value, None, (), None


def _has_pending(value: Any) -> bool:
    if isinstance(value, Node):
        return value.pending
    members = vars(value) if is_dataclass(value) else value
    members = list(members.values()) if isinstance(members, Mapping) else members
    return isinstance(members, list | tuple) and any(map(_has_pending, members))


@dataclass(frozen=True)
class Step:
    """One Dask task: the work of a node, and of any nodes fused into it."""

    node: Node
    function: Callable[..., Any]
    inputs: tuple[Node, ...]


def _unchanging[T](plan: Callable[[Sequence[Node]], T]) -> Callable[[Sequence[Node]], T]:
    @functools.wraps(plan)
    def locked(roots: Sequence[Node]) -> T:
        with _settling:
            return plan(roots)

    return locked


def ancestry(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they still need, each after its inputs."""
    order: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order[node] = None
        elif node not in order:
            stack += [(node, True), *((parent, False) for parent in reversed(node.inputs))]
    return list(order)


@_unchanging
def steps(roots: Sequence[Node]) -> list[Step]:
    """The tasks that compute ``roots``, in order. A plain chain of nodes is one task."""
    nodes = ancestry(roots)
    users = Counter([*roots, *(parent for node in nodes for parent in node.inputs)])
    found: dict[Node, Step] = {}
    for node in nodes:
        if node.function is None:
            continue
        function, inputs = _Keeper(node) if node.keep else node.function, node.inputs
        waits_for = [i for i, parent in enumerate(inputs) if parent in found]
        if len(waits_for) == 1:
            at = waits_for[0]
            parent = inputs[at]
            if users[parent] == 1 and not parent.keep and parent.home == node.home:
                inner = found.pop(parent)
                function = _Fused(function, inner.function, at, len(inner.inputs))
                inputs = (*inputs[:at], *inner.inputs, *inputs[at + 1 :])
        found[node] = Step(node, function, inputs)
    return list(found.values())


@_unchanging
def lower(roots: Sequence[Node]) -> dict[Any, Any]:
    """A Dask graph in which each root's key names its value."""
    graph: dict[Any, Any] = {}
    merged: set[int] = set()

    def refer(node: Node) -> TaskRef:
        if node.foreign is not None and id(node.foreign) not in merged:
            merged.add(id(node.foreign))
            graph.update(node.foreign)
        elif not node.pending:
            if isinstance(node.value, TaskRef) and node.value.client.status != "running":  # type: ignore[attr-defined]
                raise ResourceError(CLUSTER_GONE)
            # A Future is a reference to its own key.
            graph[node.key] = node.value if isinstance(node.value, TaskRef) else DataNode(node.key, node.value)
        return TaskRef(node.key)

    for step in steps(roots):
        graph[step.node.key] = Task(step.node.key, step.function, *map(refer, step.inputs))
    for root in roots:
        refer(root)
    return graph


@dataclass(frozen=True)
class _Fused:
    outer: Callable[..., Any]
    inner: Callable[..., Any]
    at: int
    count: int

    def __call__(self, *values: Any) -> Any:
        end = self.at + self.count
        return self.outer(*values[: self.at], self.inner(*values[self.at : end]), *values[end:])


class _Keeper:
    """Runs a node and hands it the result. Sent to another process, it is just the node's function."""

    def __init__(self, node: Node) -> None:
        assert node.function is not None
        self.node, self.function = weakref.ref(node), node.function

    def __call__(self, *values: Any) -> Any:
        value, node = self.function(*values), self.node()
        if node is not None and node.pending:
            node.settle(value)
            # Later plans can use its real size.
            node.spec = value.spec
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return same, (self.function,)


def same(value: Any) -> Any:
    return value
