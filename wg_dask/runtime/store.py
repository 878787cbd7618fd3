"""This process's memory: which blocks are on the device and the host, and which tasks may run.

A task states its bound before it runs, and waits until the bounds of all running tasks fit the
budget. Blocks fill the room that is left, and move down a tier when it is needed.
"""

import contextlib
import ctypes
import functools
import itertools
import sys
import threading
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

DEVICE, HOST, DISK = "device", "host", "disk"
CANDIDATES = 8
LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


class Resident(Protocol):
    """What the store needs to know of a block."""

    pins: int
    used_at: int
    interval: int
    """The time between its last two uses."""

    def has_copy_below(self, tier: str) -> bool: ...

    def evict(self, tier: str) -> None: ...


class ByRecency:
    """Blocks in the order of their last use, weakly held."""

    def __init__(self) -> None:
        self._order: OrderedDict[weakref.ref[Resident], None] = OrderedDict()
        # A block may die on any thread at any time, so it is only noted then.
        self._dead: list[weakref.ref[Resident]] = []

    def add(self, block: Resident) -> None:
        while self._dead:
            self._order.pop(self._dead.pop(), None)
        self._order[weakref.ref(block, self._dead.append)] = None

    def remove(self, block: Resident) -> None:
        del self._order[weakref.ref(block)]

    def renew(self, block: Resident) -> None:
        if (reference := weakref.ref(block)) in self._order:
            self._order.move_to_end(reference)

    def ends(self) -> list[Resident]:
        """A few unpinned blocks from each end. The one needed last is stale, or has just been swept."""

        def few(references: Iterator[weakref.ref[Resident]]) -> list[Resident]:
            blocks = (block for reference in references if (block := reference()) is not None and not block.pins)
            return list(itertools.islice(blocks, CANDIDATES))

        return few(iter(self._order)) + few(reversed(self._order))


@dataclass
class Tier:
    name: str
    budget: int = sys.maxsize
    held: int = 0
    """Bytes in blocks. The device's allocator counts scratch here too."""
    reserved: int = 0
    """Scratch that running tasks may use, where no allocator counts it."""
    promised: int = 0
    """The bounds of the running tasks."""
    fixed: int = 0
    """The part of ``held`` that belongs to tensors, and so never moves."""
    peak: int = 0
    strict: bool = False
    """Whether the user set the budget."""
    buffers: int = 0
    """Fixed buffers, whose size was taken off the budget beforehand."""
    blocks: ByRecency = field(default_factory=ByRecency)


class Store:
    def __init__(self) -> None:
        self.lock = threading.Condition(threading.RLock())
        self.tiers = {name: Tier(name) for name in (DEVICE, HOST, DISK)}
        self.moved: Counter[str] = Counter()
        self.directory: str | None = None
        self.allocator = "cupy"
        """Whose pool device memory comes from."""
        self._clock = itertools.count(1)
        self._thread = threading.local()

    def count(self, tier: str, nbytes: int) -> None:
        with self.lock:
            self.tiers[tier].held += nbytes
            self.tiers[tier].peak = max(self.tiers[tier].peak, self.tiers[tier].held)

    def touch(self, block: Resident) -> None:
        with self.lock:
            now = next(self._clock)
            block.used_at, block.interval = now, now - (block.used_at or now)
            for name in (DEVICE, HOST):
                self.tiers[name].blocks.renew(block)

    def pin(self, block: Resident) -> None:
        """Keep ``block`` where it is until this thread leaves ``holding``."""
        if block not in self._thread.pinned:
            self._thread.pinned.add(block)
            with self.lock:
                self.touch(block)
                block.pins += 1

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        outer, self._thread.pinned = getattr(self._thread, "pinned", None), set()
        try:
            yield
        finally:
            with self.lock:
                for block in self._thread.pinned:
                    block.pins -= 1
            self._thread.pinned = outer

    def is_holding(self) -> bool:
        return getattr(self._thread, "pinned", None) is not None

    def is_in_task(self) -> bool:
        return getattr(self._thread, "workspace", None) is not None

    def has_room(self, name: str, nbytes: int) -> bool:
        tier = self.tiers[name]
        return tier.held + tier.reserved + nbytes <= tier.budget

    def make_room(self, name: str, nbytes: int) -> bool:
        """Evict blocks until ``nbytes`` more fit the tier, and say whether they do."""
        with self.lock:
            while not self.has_room(name, nbytes):
                rank = functools.partial(_time_to_next_use, tier=name, now=next(self._clock))
                victim = max(self.tiers[name].blocks.ends(), key=rank, default=None)
                if victim is None:
                    return False
                victim.evict(name)
            return True

    @contextlib.contextmanager
    def admit(self, name: str, inputs: int, workspace: int) -> Iterator[None]:
        """Run a task that reads ``inputs`` bytes of blocks and allocates ``workspace`` more."""
        tier, bound = self.tiers[name], inputs + workspace
        uncounted = workspace if name == HOST else 0
        with self.lock:
            # The promises alone do not tell: tensors take room too, and so do blocks that running tasks have made.
            while tier.promised and not (tier.promised + bound <= tier.budget and self.make_room(name, uncounted)):
                self.lock.wait()
            self.make_room(name, uncounted)
            tier.promised += bound
            tier.reserved += uncounted
            tier.peak = max(tier.peak, tier.held + tier.reserved)
        self._thread.workspace = uncounted
        try:
            with self.holding():
                yield
        finally:
            self._thread.workspace = None
            with self.lock:
                tier.promised -= bound
                tier.reserved -= uncounted
                self.lock.notify_all()
            if uncounted > tier.budget // 64 and self.tiers[DISK].held:
                _return_freed_memory()

    def fix(self, owner: object, name: str, nbytes: int) -> None:
        """Count memory that stays in its tier for as long as ``owner`` lives."""
        self._fix(name, nbytes)
        weakref.finalize(owner, self._fix, name, -nbytes).atexit = False

    def _fix(self, name: str, nbytes: int) -> None:
        with self.lock:
            self.tiers[name].fixed += nbytes
            if name == HOST:
                self.count(HOST, nbytes)

    @contextlib.contextmanager
    def scratch(self, nbytes: int) -> Iterator[None]:
        """Count host scratch for work that is no task, and must not wait for those that are."""
        # Within a task, it comes out of the workspace that is counted already.
        tier, nbytes = self.tiers[HOST], max(0, nbytes - self._thread.workspace) if self.is_in_task() else nbytes
        with self.lock:
            self.make_room(HOST, nbytes)
            tier.reserved += nbytes
            tier.peak = max(tier.peak, tier.held + tier.reserved)
        try:
            yield
        finally:
            with self.lock:
                tier.reserved -= nbytes

    def stats(self, reset: bool) -> dict[str, dict[str, int]]:
        with self.lock:
            stats = {
                name: {"current": tier.held + tier.buffers, "peak": tier.peak + tier.buffers}
                for name, tier in self.tiers.items()
            }
            routes = ("host_to_device", "device_to_host", "host_to_disk", "disk_to_host")
            stats["moved"] = {route: self.moved[route] for route in routes}
            if reset:
                self.moved.clear()
                for tier in self.tiers.values():
                    tier.peak = tier.held
        return stats


def _time_to_next_use(block: Resident, tier: str, now: int) -> float:
    """A guess, by which the block needed last is evicted first.

    Sweeps are cyclic, so evicting the least recently used would keep nothing. A block is expected to keep
    its rhythm; one that is overdue, to stay idle as long again. One that must first be written counts half.
    """
    idle = now - block.used_at
    wait = block.interval - idle if idle <= block.interval else idle
    return wait if block.has_copy_below(tier) else wait / 2


def _return_freed_memory() -> None:
    """Allocators keep what is freed, for each thread, which can double a process that is short of memory."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(LIBC, "malloc_trim", None):
        trim(0)


store = Store()


class Lease:
    """Counts bytes in a tier, and keeps any ``memory`` alive, until it is dropped.

    It takes no weak references: through one, another thread could revive it while it waits for the lock to die.
    """

    __slots__ = ("memory", "nbytes", "tier")

    def __init__(self, tier: str, nbytes: int, memory: Any = None) -> None:
        self.tier, self.nbytes, self.memory = tier, nbytes, memory
        store.count(tier, nbytes)

    def __del__(self, count: Callable[[str, int], None] = store.count) -> None:
        # The default outlives the module's globals at exit.
        self.memory = None
        count(self.tier, -self.nbytes)
