"""Run nodes now, on the cluster if there is one and on Dask's local scheduler if not."""

import functools
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef

from wg_dask.runtime.config import current_client
from wg_dask.runtime.errors import ResourceError
from wg_dask.runtime.node import CLUSTER_GONE, Node, Step, ancestry, lower, same, steps
from wg_dask.runtime.phases import in_span, task_name
from wg_dask.runtime.progress import progress


def start(nodes: Sequence[Node], label: str | None = None) -> None:
    """Compute the nodes and keep their results. On a cluster this returns without waiting."""
    nodes = [node for node in nodes if node.pending]
    if client := _client_for(nodes):
        with progress(label), in_span():
            _submit(client, nodes)
    elif nodes:
        for node, value in zip(nodes, _compute_here(nodes, label), strict=True):
            node.settle(value)


def start_as_one_task(node: Node) -> None:
    """On a cluster, start the node and all that it needs in turn on one worker, for the cost of one task."""
    client, plan = _client_for([node]), steps([node])
    if not plan or any(other.pending and (other.keep or other.foreign is not None) for other in ancestry([node])):
        return start([node])
    made = [step.node for step in plan]
    given = [*dict.fromkeys(other for step in plan for other in step.inputs if other not in made)]
    places = {other: i for i, other in enumerate([*given, *made])}
    calls = [(step.function, [places[other] for other in step.inputs]) for step in plan]
    with in_span():
        future = client.submit(functools.partial(_in_turn, calls), *(other.value for other in given), key=node.key)
    node.settle(future)


def _in_turn(calls: Sequence[tuple[Callable[..., Any], Sequence[int]]], *given: Any) -> Any:
    """Each call takes some of the values that were given or made before it. Each goes after its last use."""
    values, last_use = list(given), {place: i for i, (_, places) in enumerate(calls) for place in places}
    for i, (function, places) in enumerate(calls):
        values.append(function(*(values[place] for place in places)))
        for place in places:
            values[place] = None if last_use[place] == i else values[place]
    return values[-1]


def fetch(nodes: Sequence[Node], read: Callable[[Any], Any], label: str | None = None) -> list[Any]:
    """Compute the nodes, and bring ``read(result)`` of each, which should be small, to the caller."""
    client = current_client()
    if client is None or not any(node.pending or isinstance(node.value, TaskRef) for node in nodes):
        start(nodes, label)
        return [read(node.value) for node in nodes]
    from distributed import as_completed

    with progress(label, len(nodes), "tasks") as step:
        start(nodes)
        with in_span():
            futures = [client.submit(read, n.value, key=f"{task_name('report')}-{uuid.uuid4().hex}") for n in nodes]
        for future in as_completed(futures):
            if future.status != "finished":
                future.result()
            step()
    return list(client.gather(futures))


def start_kept(roots: Sequence[Node]) -> None:
    """On a cluster, start what the roots need that is to be kept: only a Future can hold a result there."""
    if _client_for(roots):
        start([node for node in ancestry(roots) if node.keep])


def _client_for(nodes: Sequence[Node]) -> Any:
    client = current_client()
    if client is None and any(isinstance(node.value, TaskRef) for node in ancestry(nodes)):
        raise ResourceError(CLUSTER_GONE)
    return client


def on_cluster(node: Node) -> Node:
    """The node or, if there is a cluster and the value is in this process, one that sends it there."""
    is_here = current_client() and not node.pending and not isinstance(node.value, TaskRef)
    return Node("partition", node.spec, same, [node]) if is_here else node


def send_home(nodes: Sequence[Node]) -> None:
    """Move finished results that an idle worker stole to the workers that were meant to hold them."""
    client = current_client()
    remote = [node for node in nodes if node.home and isinstance(node.value, TaskRef)]
    holders = client.who_has([node.value for node in remote]) if client and remote else {}
    for node in remote if holders else ():
        if node.home not in holders[node.key]:
            # One at a time, since only a task that is left waiting can be stolen.
            moved = Node("partition", node.spec, same, [node], node.home)
            fetch([moved], bool)
            node.key, node.value = moved.key, moved.value


def value_without_scheduler(nodes: Sequence[Node]) -> list[Any] | None:
    """The nodes' values, computed on this thread, if they are a plain chain of tasks that nobody is watching."""
    plan = steps(nodes)
    if not _is_chain(plan) or Callback.active or dask.config.get("scheduler", None) or current_client():
        return None
    values: dict[Node, Any] = {}
    for step in plan:
        values[step.node] = step.function(*(values.get(node, node.value) for node in step.inputs))
    return [values[node] for node in nodes]


def _compute_here(nodes: Sequence[Node], label: str | None) -> Sequence[Any]:
    with progress(label, len(steps(nodes)) if label else 0, "tasks") as tick:
        # Handing a lone task to a thread costs more than a small graph's whole sweep.
        if values := value_without_scheduler(nodes):
            return values
        callbacks = [*Callback.active, (None, None, None, lambda *_: tick(), None)]
        # A pool of our own, so that after an error no task is still running when the caller cleans up.
        with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
            get = get_scheduler() or functools.partial(dask.threaded.get, pool=pool)
            return get(lower(nodes), [node.key for node in nodes], callbacks=callbacks)


def _is_chain(plan: Sequence[Step]) -> bool:
    """Whether the plan is all our own, and has nothing that could run side by side."""
    ours = bool(plan) and all(
        node.foreign is None and not isinstance(node.value, TaskRef) for step in plan for node in step.inputs
    )
    return ours and all(a.node in b.inputs for a, b in pairwise(plan))


def _submit(client: Any, nodes: Sequence[Node]) -> None:
    family = ancestry(nodes)
    foreign = [node for node in family if node.foreign is not None]
    futures: dict[Node, Any] = {}
    if foreign:
        futures.update(zip(foreign, client.get(lower(foreign), [n.key for n in foreign], sync=False), strict=True))
    for step in steps(nodes):
        inputs = [futures.get(node, node.value) for node in step.inputs]
        # Loosely pinned: a strict pin would wait for ever if its worker died.
        where = {"workers": [step.node.home], "allow_other_workers": True} if step.node.home else {}
        futures[step.node] = client.submit(step.function, *inputs, key=step.node.key, **where)
    for node in {*nodes, *(node for node in family if node.keep and node.pending)}:
        node.settle(futures[node])
