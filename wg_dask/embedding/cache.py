"""Keep the rows that are asked for most in the fastest tier, in front of a table in a slower one."""

import contextlib
import functools
import numbers
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from wg_dask.runtime.errors import ArgumentError
from wg_dask.runtime.remote import Held, Request, ask_survivors
from wg_dask.runtime.store import DEVICE, HOST, store
from wg_dask.tensor.backing import Backing
from wg_dask.tensor.readers import Reader
from wg_dask.tensor.shard import Shard
from wg_dask.tensor.whole import Whole
from wg_kernels.language import Array
from wg_kernels.rows.cache import LINE_OVERHEAD, WAYS, Lines
from wg_kernels.rows.move import PADDING, Rows
from wg_kernels.targets import Target

ACCESSES = ("readonly", "readwrite")


@dataclass(frozen=True)
class Cache:
    """How much of an embedding, and of its optimizer's states, to keep on the device or, with no GPU, in RAM.

    A cache never changes a result. A table that is in the fastest tier already gets none.

    Parameters
    ----------
    ratio
        The share of the rows, above 0 and up to 1.
    access
        With ``"readwrite"``, a write to a cached row reaches the table only when it must.
        With ``"readonly"`` it goes straight through.
    scope
        On a cluster, ``"host"``: the workers share one cache, of which each holds the part for its own shards.
        ``"device"``: each has a whole one, to which no write is held back.

    Examples
    --------
    >>> import wg_dask as wg
    >>> e = wg.Embedding((1000, 8), cache=wg.Cache(ratio=0.1), location="disk")
    >>> rows = e.gather([1, 2]), e.gather([2, 1])
    >>> e.cache_stats().hit_rate
    0.5
    """

    ratio: float = 0.1
    access: str = "readwrite"
    scope: str = "host"

    def __post_init__(self) -> None:
        if not isinstance(self.ratio, numbers.Real) or not 0 < self.ratio <= 1:
            raise ArgumentError(f"ratio must be above 0 and at most 1, not {self.ratio!r}")
        if self.access not in ACCESSES:
            raise ArgumentError(f"access must be 'readonly' or 'readwrite', not {self.access!r}")
        if self.scope not in ("host", "device"):
            raise ArgumentError(f"scope must be 'host' or 'device', not {self.scope!r}")


class CacheStats(NamedTuple):
    capacity: int
    """The rows that the cache can hold."""
    hits: int
    misses: int

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.hits + self.misses, 1)


class Cached(Backing):
    """Another backing, with the same interface. It stands empty while a caller holds that one's own memory."""

    def __init__(self, shard: Shard, inner: Backing, cache: Cache) -> None:
        self.location, self.count, self.row_bytes = inner.location, inner.count, inner.row_bytes
        self.inner, self.read_only, self.counted_from = inner, inner.read_only, (0, 0)
        self._shard, self._writes_through = weakref.proxy(shard), cache.access == "readonly"
        self._has_changes = False
        sets, tier = max(1, round(cache.ratio * inner.count / WAYS)), fastest_tier(shard.settings.device_memory)
        nbytes = sets * WAYS * (self.row_bytes + LINE_OVERHEAD)
        with shard.allocating(shard.target, nbytes * (tier == HOST)):
            self.lines = Lines(shard.target, sets, inner.count, self.row_bytes)
        store.fix(self, tier, nbytes)

    def suits(self, target: Target) -> bool:
        return target.name == self.lines.target.name

    def reads_by_kernels(self, target: Target) -> bool:
        return not self._shard.is_exposed() and self.inner.reads_by_kernels(target)

    def read(self, target: Target, ids: Array, out: Rows, writes: Array = None, fault: Array = None) -> None:
        assert writes is None
        if self._shard.is_exposed():
            return self.inner.read(target, ids, out)
        lines, absent = self.lines.find(ids, is_use=True)
        self.inner.read_past(target, ids, out, self.lines.rows, lines, fault)
        lines, evicted = self.lines.choose(absent)
        if self._has_changes:
            self.inner.write(target, evicted, self.lines.rows, lines)
        self.lines.store(absent, lines, out, changed=False)

    def write(self, target: Target, ids: Array, source: Rows, reads: Array = None) -> None:
        assert reads is None
        lines, absent = self.lines.find(ids, is_use=False)
        self.inner.write(target, absent, source)
        had_changes, self._has_changes = self._has_changes, True
        try:
            self.lines.store(ids, lines, source, changed=True)
            if self._writes_through:
                self._write_back(lines)
                self._has_changes = had_changes
        finally:
            if self._has_changes and not had_changes:
                # Reads that were recorded till now write nothing back.
                self._shard.use(self)

    def _write_back(self, lines: Array) -> None:
        """Write those of these lines that have changed to the table."""
        lines = lines[(lines >= 0) & self.lines.dirty[lines]]
        if len(lines):
            self.inner.write(self.lines.target, self.lines.tags[lines], self.lines.rows, lines)
            self.lines.dirty[lines] = False

    def flush(self) -> None:
        target = self.lines.target
        for start, stop in self._shard.tiles(target, len(self.lines.tags) * self._has_changes):
            self._write_back(target.xp.arange(start, stop))
        target.wait()
        self._has_changes = False

    def forget(self, ids: Array) -> None:
        with self._shard.allocating(self.lines.target):
            lines, _ = self.lines.find(self.lines.target.asarray(ids), is_use=False)
            self.lines.tags[lines[lines >= 0]] = PADDING

    def drop(self) -> None:
        self.flush()
        self.lines.forget()

    def span(self, start: int, stop: int) -> Rows:
        self.flush()
        return self.inner.span(start, stop)

    @contextlib.contextmanager
    def editing(self, start: int, stop: int, keep: bool) -> Iterator[Rows]:
        self.drop()
        with self.inner.editing(start, stop, keep) as rows:
            yield rows

    def expose(self) -> Array:
        self.drop()
        self._shard.use(self)
        return self.inner.expose()

    def overlaps(self, array: Array) -> bool:
        return self.inner.overlaps(array)


def fastest_tier(device_memory: int) -> str:
    return DEVICE if device_memory else HOST


def install(wholes: list[Whole], cache: Cache | None) -> None:
    """Give the tensors this cache, or none, in the place of any that they have."""
    for whole in wholes:
        _install_in(whole, None)
    tier, first = fastest_tier(wholes[0].settings.device_memory), wholes[0]
    if cache and cache.scope == "device" and not first.is_local:
        # The states are read only by their owners, and a row from another worker is slow even from its fastest tier.
        first.check_room(
            tier, cache.ratio * (first.description.row_bytes + LINE_OVERHEAD) * len(first.readers), f"{cache}"
        )
        _install_in(first, cache)
    elif cache and (slower := [whole for whole in wholes if whole.location != tier]):
        row_bytes = sum(whole.description.row_bytes + LINE_OVERHEAD for whole in slower)
        first.check_room(tier, cache.ratio * row_bytes, f"a cache with ratio={cache.ratio}")
        for whole in slower:
            _install_in(whole, cache)


def _install_in(whole: Whole, cache: Cache | None) -> None:
    """In such an order that no worker ever reads past a cache that holds changes, or keeps one that is not told."""
    is_own = cache is not None and cache.scope == "device" and not whole.is_local
    ask_survivors([Request(Reader.use, (slot, False)) for slot in whole.readers])
    whole.everywhere(_install, None if is_own else cache, whole.readers if is_own else ())
    if is_own or not cache:
        wrap = cache and functools.partial(Cached, cache=cache)
        ask_survivors([Request(Reader.use, (slot, True, wrap)) for slot in whole.readers])


def everywhere(whole: Whole, function: Callable[[Shard, bool], Any], flag: bool) -> list[Any]:
    """``function`` on every shard that may have a cache."""
    on_readers = ask_survivors([Request(_on_reader, (slot, function, flag)) for slot in whole.readers])
    return [*whole.everywhere(function, flag), *filter(None, on_readers)]


def _on_reader(reader: Reader, function: Callable[[Shard, bool], Any], flag: bool) -> Any:
    return reader.shard and function(reader.shard, flag)


def _install(shard: Shard, cache: Cache | None, listeners: Sequence[Held]) -> None:
    with shard as backing:
        shard.listeners = listeners
        if isinstance(backing, Cached):
            backing.flush()
            backing = backing.inner
        if cache and shard.is_borrowed and not backing.read_only:
            raise ArgumentError(
                "a cache cannot follow an array that its owner may write to: copy it, or make it read-only"
            )
        shard.use(Cached(shard, backing, cache) if cache else backing)


def flush(shard: Shard, drop: bool) -> None:
    with shard as backing:
        if isinstance(backing, Cached):
            (backing.drop if drop else backing.flush)()


def stats(shard: Shard, reset: bool) -> CacheStats:
    with shard as backing:
        if not isinstance(backing, Cached):
            return CacheStats(0, 0, 0)
        now, before = backing.lines.hits_and_misses(), backing.counted_from
        backing.counted_from = now if reset else before
        return CacheStats(len(backing.lines.tags), now[0] - before[0], now[1] - before[1])
