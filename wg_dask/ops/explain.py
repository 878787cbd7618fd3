"""Say what a lazy result will do, and in how much memory, before any of it runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes

from wg_dask.ops.frames import Tasks
from wg_dask.ops.operator import Planned
from wg_dask.ops.spec import TableSpec
from wg_dask.runtime.config import settings
from wg_dask.runtime.errors import DTypeError
from wg_dask.runtime.node import Node, ancestry
from wg_dask.runtime.store import DEVICE


@dataclass(frozen=True)
class Step:
    """The tasks of one operator. The figures are those of the largest."""

    name: str
    tasks: int
    device: str
    tile_rows: int
    """The rows or arcs that one task takes on."""
    bound: int
    """The bytes that one task needs, its inputs among them."""


@dataclass(frozen=True, repr=False)
class Explanation:
    steps: tuple[Step, ...]
    device: str
    budget: int
    workers: int
    data: int
    """The bytes of graph data that the steps read or keep, at most."""
    resident: int
    """How many of those can stay in the fastest tier. The rest are streamed on each pass."""

    @property
    def streamed(self) -> int:
        return self.data - self.resident

    def __repr__(self) -> str:
        rows = [("step", "tasks", "on", "tile rows", "bound")]
        rows += [(s.name, str(s.tasks), s.device, f"{s.tile_rows:,}", format_bytes(s.bound)) for s in self.steps]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        each = f" on each of {self.workers} workers" if self.workers > 1 else ""
        return "\n".join(
            [
                *(lines if self.steps else ["Nothing is left to run."]),
                f"budget: {format_bytes(self.budget)} of {self.device} memory{each}",
                *[f"data: {format_bytes(self.resident)} resident, {format_bytes(self.streamed)} streamed"]
                * bool(self.data),
            ]
        )


def explain(result: Any) -> Explanation:
    """The steps behind a lazy result, their memory bounds, and how much data stays resident. Nothing runs.

    Parameters
    ----------
    result
        A Dask frame or an operator's array that this package returned, one derived from it, or a graph.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3]})
    >>> plan = wg.explain(g.edges)
    >>> [step.name for step in plan.steps], plan.streamed
    (['list-arcs', 'to-frame'], 0)
    """
    nodes, where = ancestry(_roots(result)), settings()
    planned: dict[tuple[str, str], list[tuple[Node, Planned]]] = defaultdict(list)
    for node in nodes:
        if isinstance(node.function, Planned):
            planned[node.function.operator.name, "gpu" if node.function.tier == DEVICE else "cpu"].append(
                (node, node.function)
            )
    steps = tuple(
        Step(name, len(tasks), device, max(_rows(node) for node, _ in tasks), max(t.tiling.bound for _, t in tasks))
        for (name, device), tasks in planned.items()
    )
    budget, workers = where.device_memory or where.host_memory, max(len(where.workers), 1)
    data = sum(n.spec.max_nbytes for n in nodes if isinstance(n.spec, TableSpec) and (n.keep or not n.pending))
    scratch = max((step.bound for step in steps if step.device == where.target_name), default=0)
    return Explanation(steps, where.target_name, budget, workers, data, min(data, max(budget - scratch, 0) * workers))


def _rows(node: Node) -> int:
    """The rows of the largest table like the step's first or, if the step takes only slices, of its result."""
    if isinstance(node.function, Planned) and "job" in node.function.attrs:
        return node.function.attrs["job"].rows
    specs = [parent.spec for parent in node.inputs if isinstance(parent.spec, TableSpec)]
    if not specs or (isinstance(node.function, Planned) and not node.function.tiling.reads):
        return node.spec.rows.hi if isinstance(node.spec, TableSpec) else 0
    return max(spec.rows.hi for spec in specs if spec.fields.keys() == specs[0].fields.keys())


def _roots(result: Any) -> Sequence[Node]:
    if hasattr(result, "_nodes"):
        return result._nodes
    parts = result.expr.walk() if hasattr(result, "expr") else ()
    found = [x for part in parts for x in part.operands]
    if hasattr(result, "chunks") and hasattr(result, "dask"):
        found = [getattr(layer, "mapping", None) for layer in result.dask.layers.values()]
    roots = [root for x in found if isinstance(x, Tasks) for root in x.roots]
    if not roots:
        raise DTypeError(f"explain takes a graph or a lazy result of this package, not {type(result).__name__}")
    return roots
