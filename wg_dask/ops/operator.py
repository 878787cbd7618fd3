"""Operators: a function of tables, with hooks that say what it returns and how much memory it needs."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dask.utils import format_bytes

from wg_dask.ops.spec import TableSpec
from wg_dask.ops.table import Table, register_with_dask_cuda
from wg_dask.runtime import machine
from wg_dask.runtime.config import Settings, settings
from wg_dask.runtime.errors import BudgetError
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch
from wg_dask.runtime.store import DEVICE, HOST, store
from wg_kernels.targets import Target, get_target

FIXED_WORKSPACE = 1 << 15
"""Allowed to every operator, for plans, flags and the rounding up of small arrays."""
DEVICE_JOBS = 2
"""More threads than this feeding one GPU only queue for the GIL."""
_turns: dict[str, Any] = {DEVICE: threading.Semaphore(DEVICE_JOBS), HOST: contextlib.nullcontext()}


@dataclass(frozen=True)
class Call:
    """What a tiling hook gets to see."""

    inputs: tuple[Any, ...]
    attrs: Mapping[str, Any]
    output: Any
    budget: int
    """The bytes that the task should aim to stay within."""
    on_gpu: bool
    """Whether to count as the GPU does, whose sorts and scans need more scratch."""

    @property
    def input_bytes(self) -> int:
        return sum(spec.max_nbytes for spec in self.inputs if isinstance(spec, TableSpec))

    @property
    def rows(self) -> int:
        """The rows of the first input."""
        return self.inputs[0].rows.hi


@dataclass(frozen=True)
class Tiling:
    reads: int
    """Bytes of blocks that are fetched."""
    workspace: int
    """Bytes that are allocated, the output among them."""
    tile: int | None = None
    """If set, it is passed to the operator as ``tile``."""
    host_only: bool = False

    @property
    def bound(self) -> int:
        return self.reads + self.workspace


def one_at_a_time(each: Sequence[Tiling], workspace: int) -> Tiling:
    """The tiling of doing work with these tilings ``in_turn``, and allocating ``workspace`` besides."""
    return Tiling(max(tiling.reads for tiling in each), workspace + max(tiling.workspace for tiling in each))


def scratch(per_row: int = 0, outputs: int = 1) -> Callable[[Call], Tiling]:
    """The tiling that reads all inputs, and allocates so many bytes per input row and copies of the output."""

    def tiling(call: Call) -> Tiling:
        rows = sum(spec.rows.hi for spec in call.inputs if isinstance(spec, TableSpec))
        return Tiling(call.input_bytes, per_row * rows + outputs * call.output.max_nbytes)

    return tiling


registry: dict[str, "Operator"] = {}


@dataclass(frozen=True)
class Operator:
    """Called with nodes and attributes, it checks them and returns the node of its result.

    ``verify`` and ``infer`` take the inputs' specs and the attributes; ``run`` takes a target first,
    and the inputs themselves.
    """

    name: str
    run: Callable[..., Any]
    infer: Callable[..., Any]
    tiling: Callable[[Call], Tiling]
    verify: Callable[..., None] | None = None

    def __call__(self, *inputs: Node, **attrs: Any) -> Node:
        specs = [node.spec for node in inputs]
        if self.verify:
            self.verify(*specs, **attrs)
        task = self.plan(specs, attrs, settings())
        if all(s.rows.lo == s.rows.hi for s in specs if isinstance(s, TableSpec)):
            task.check_fits()
        return Node(self.name, task.output, task, inputs, inputs[0].home if inputs else None)

    def call(self, specs: Sequence[Any], attrs: Mapping[str, Any], where: Settings) -> Call:
        return Call(tuple(specs), attrs, self.infer(*specs, **attrs), where.tile_memory, bool(where.device_memory))

    def plan(self, specs: Sequence[Any], attrs: Mapping[str, Any], where: Settings) -> "Planned":
        tiling = self.tiling(call := self.call(specs, attrs, where))
        if where.device_memory and (tiling.host_only or tiling.bound + FIXED_WORKSPACE > where.device_memory):
            # Only vertex data can be too large for the device. Its step runs on the CPU, beside that data.
            tiling = replace(self.tiling(replace(call, on_gpu=False)), host_only=True)
        return Planned(self, attrs, call.output, replace(tiling, workspace=tiling.workspace + FIXED_WORKSPACE), where)

    def __reduce__(self) -> tuple[Any, ...]:
        if registry.get(self.name) is self:
            return _import_operator, (self.run.__module__, self.name)
        return Operator, (self.name, self.run, self.infer, self.tiling, self.verify)


def _import_operator(module: str, name: str) -> Operator:
    __import__(module)
    return registry[name]


def operator(
    infer: Callable[..., Any], tiling: Callable[[Call], Tiling], verify: Callable[..., None] | None = None
) -> Callable[[Callable[..., Any]], Operator]:
    """Register a function as an operator."""

    def register(run: Callable[..., Any]) -> Operator:
        name = run.__name__.strip("_").replace("_", "-")
        if name in registry and registry[name].run.__module__ != run.__module__:
            raise ValueError(f"an operator called {name!r} exists already")
        registry[name] = Operator(name, run, infer, tiling, verify)
        return registry[name]

    return register


@dataclass(frozen=True)
class Planned:
    """The function of an operator's task."""

    operator: Operator
    attrs: Mapping[str, Any]
    output: Any
    tiling: Tiling
    settings: Settings

    @property
    def tier(self) -> str:
        return DEVICE if self.settings.device_memory and not self.tiling.host_only else HOST

    def check_fits(self) -> None:
        if self.tier == HOST and self.tiling.bound > self.settings.host_memory:
            raise BudgetError(
                f"the step {self.operator.name!r} needs {format_bytes(self.tiling.bound)} at once, but the host "
                f"budget is {format_bytes(self.settings.host_memory)}: raise wg-dask.host-memory (--host-memory)"
            )

    def __call__(self, *inputs: Any) -> Any:
        task = self
        if self.tier == HOST and (self.settings.device_memory or self.tiling.bound > self.settings.host_memory):
            # The plan was made from bounds. The inputs' real sizes may allow better.
            specs = [value.spec if isinstance(value, Table) else None for value in inputs]
            task = self.operator.plan(specs, self.attrs, self.settings)
            task.check_fits()
        adopt(self.settings)
        if task.tier == DEVICE:
            # Out of device memory, as when another program has taken it: the CPU gives the same answer.
            with contextlib.suppress(MemoryError):
                return task._run(DEVICE, inputs)
        return task._run(HOST, inputs)

    def _run(self, tier: str, inputs: Sequence[Any]) -> Any:
        tile = {} if self.tiling.tile is None else {"tile": self.tiling.tile}
        with _turns[tier], store.admit(tier, self.tiling.reads, self.tiling.workspace), computing_on(tier) as target:
            work = functools.partial(self.operator.run, target, *inputs, **self.attrs, **tile)
            return watch(self, tier, work) if (watch := watching.get()) else work()


watching: ContextVar[Callable[[Planned, str, Callable[[], Any]], Any] | None] = ContextVar("watching", default=None)
"""If set, it is given each task of this thread, its tier, and its work to call."""


@contextlib.contextmanager
def computing_on(tier: str) -> Iterator[Target]:
    if tier == HOST:
        yield machine.cpu()
        return
    from wg_dask.runtime.allocator import counted

    gpu = get_target("gpu")
    with gpu.active(), counted():
        yield gpu


def in_turn[T, U](work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """``work`` on each item, whose blocks stay put only while it runs."""
    results = []
    for item in items:
        with store.holding():
            results.append(work(item))
    return results


def adopt(where: Settings) -> None:
    """Make this process's store follow the settings of the call."""
    worker = machine.this_worker()
    store.tiers[HOST].budget = where.host_memory
    store.tiers[DEVICE].budget = where.device_memory or store.tiers[DEVICE].budget
    store.tiers[DEVICE].strict = where.device_memory_is_set
    store.allocator = where.allocator
    store.directory = where.directory or (str(Path(worker.local_directory).parent) if worker else None)
    if worker:
        machine.exempt_from_spilling(worker, Table)
        machine.reuse_freed_memory(where.host_memory)
    if "dask_cuda" in sys.modules:
        register_with_dask_cuda()


def _spec_of(table: Table) -> TableSpec:
    return table.spec


def persist(nodes: Sequence[Node], label: str | None = None) -> None:
    """Compute table nodes, wait for them, and replace their bounds with their real sizes."""
    for node, spec in zip(nodes, fetch(nodes, _spec_of, label), strict=True):
        node.spec = spec


def spread(nodes: Sequence[Node]) -> Sequence[Node]:
    """Deal the nodes out over the workers."""
    workers = settings().workers
    for i, node in enumerate(nodes if workers else ()):
        node.home = workers[i % len(workers)]
    return nodes


def kept(node: Node) -> Node:
    """Have the node hold on to its result when it is first computed."""
    node.keep = True
    return node


def tile_rows(row_bytes: int) -> int:
    """How many rows a task should take on, if each costs it this many bytes."""
    return max(1, settings().tile_memory // row_bytes)
