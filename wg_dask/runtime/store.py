"""This process's memory: which blocks are on the device and the host, and which tasks may run.

A task states its bound before it runs, and waits until the bounds of all running tasks fit the
budget. Blocks fill the room that is left, and move down a tier when it is needed.
"""

import contextlib
import itertools
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

DEVICE, HOST, DISK = "device", "host", "disk"


class Resident(Protocol):
    """What the store needs to know of a block."""

    pins: int
    used_at: int

    def has_copy_below(self, tier: str) -> bool: ...

    def evict(self, tier: str) -> None: ...


@dataclass
class Tier:
    name: str
    budget: int = sys.maxsize
    held: int = 0
    """Bytes in blocks and buffers. The device's allocator counts scratch here too."""
    reserved: int = 0
    """Scratch that running tasks may use, where no allocator counts it."""
    promised: int = 0
    """The bounds of the running tasks."""
    peak: int = 0
    blocks: "weakref.WeakSet[Resident]" = field(default_factory=weakref.WeakSet)


class Store:
    def __init__(self) -> None:
        self.lock = threading.Condition(threading.RLock())
        self.tiers = {name: Tier(name) for name in (DEVICE, HOST, DISK)}
        self.moved: Counter[str] = Counter()
        self.directory: str | None = None
        self.horizon = 0
        """When the block that last had to be fetched was used before. Blocks idle since then are stale."""
        self._clock = itertools.count(1)
        self._thread = threading.local()

    def count(self, tier: str, nbytes: int) -> None:
        with self.lock:
            self.tiers[tier].held += nbytes
            self.tiers[tier].peak = max(self.tiers[tier].peak, self.tiers[tier].held)

    def touch(self, block: Resident) -> None:
        block.used_at = next(self._clock)

    def pin(self, block: Resident) -> None:
        """Keep ``block`` where it is until this thread leaves ``holding``."""
        self.touch(block)
        with self.lock:
            block.pins += 1
        self._thread.pinned.append(block)

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        outer, self._thread.pinned = getattr(self._thread, "pinned", None), []
        try:
            yield
        finally:
            with self.lock:
                for block in self._thread.pinned:
                    block.pins -= 1
            self._thread.pinned = outer

    def is_holding(self) -> bool:
        return getattr(self._thread, "pinned", None) is not None

    def make_room(self, name: str, nbytes: int, budget: int | None = None) -> bool:
        """Evict blocks until ``nbytes`` more fit the tier, and say whether they do."""
        tier = self.tiers[name]
        limit = (tier.budget if budget is None else budget) - nbytes
        with self.lock:
            if tier.held + tier.reserved > limit:
                for block in sorted(tier.blocks, key=lambda block: self._eviction_rank(block, name)):
                    if not block.pins:
                        block.evict(name)
                    if tier.held + tier.reserved <= limit:
                        break
            return tier.held + tier.reserved <= limit

    def _eviction_rank(self, block: Resident, tier: str) -> tuple[int, int]:
        # Sweeps are cyclic, so the block used last is the one needed last: evicting the least recently
        # used would keep nothing. Stale blocks still go first, then those that need no writing.
        if block.used_at < self.horizon:
            return 0, block.used_at
        return 1 if block.has_copy_below(tier) else 2, -block.used_at

    @contextlib.contextmanager
    def admit(self, name: str, inputs: int, workspace: int) -> Iterator[None]:
        """Run a task that reads ``inputs`` bytes of blocks and allocates ``workspace`` more."""
        tier, bound = self.tiers[name], inputs + workspace
        uncounted = workspace if name == HOST else 0
        with self.lock:
            self.lock.wait_for(lambda: not tier.promised or tier.promised + bound <= tier.budget)
            self.make_room(name, uncounted)
            tier.promised += bound
            tier.reserved += uncounted
            tier.peak = max(tier.peak, tier.held + tier.reserved)
        try:
            with self.holding():
                yield
        finally:
            with self.lock:
                tier.promised -= bound
                tier.reserved -= uncounted
                self.lock.notify_all()

    def stats(self, reset: bool) -> dict[str, dict[str, int]]:
        with self.lock:
            stats = {name: {"current": tier.held, "peak": tier.peak} for name, tier in self.tiers.items()}
            routes = ("host_to_device", "device_to_host", "host_to_disk", "disk_to_host")
            stats["moved"] = {route: self.moved[route] for route in routes}
            if reset:
                self.moved.clear()
                for tier in self.tiers.values():
                    tier.peak = tier.held
        return stats


store = Store()
