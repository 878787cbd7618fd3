"""All the rows of a tensor: where they are put, and which process answers for each."""

import functools
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from wg_dask.runtime.config import Settings, current_client, settings
from wg_dask.runtime.errors import ArgumentError, BudgetError, ClosedError, LostError, ResourceError
from wg_dask.runtime.ranks import check_run
from wg_dask.runtime.remote import Held, Lease, Request, ask, ask_survivors, fill, open_slots
from wg_dask.runtime.store import DEVICE, DISK, HOST, store
from wg_dask.tensor.description import Description, Window, partition_plan
from wg_dask.tensor.readers import Reader, allocate_shared
from wg_dask.tensor.shard import CLOSED, Shard
from wg_dask.tensor.sharing import can_share
from wg_dask.tensor.values import check_ids
from wg_dask.tensor.workspace import FIXED_SHARE
from wg_kernels.language import Array
from wg_kernels.targets.base import to_numpy

LOCATIONS = ("auto", DEVICE, HOST, DISK)
SHARINGS = ("auto", "continuous", "chunked", "distributed")


class Home(NamedTuple):
    """The rows that one `Shard` holds. With no cluster, one holds those of all the plan's shards."""

    start: int
    stop: int
    shard: Any
    """The `Shard`, or the slot that it has on a worker."""


class Share(NamedTuple):
    """The part of a window that one home holds."""

    home: int
    window: Window
    """Counted from the home's first row."""
    start: int
    """Its first row, counted from that of the whole window."""


@dataclass(frozen=True)
class Placement:
    """The options that say where a tensor goes."""

    location: str = "auto"
    sharing: str = "auto"
    npartitions: Any = None

    def __post_init__(self) -> None:
        for name, value, choices in (("location", self.location, LOCATIONS), ("sharing", self.sharing, SHARINGS)):
            if value not in choices:
                raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


@dataclass(eq=False)
class Whole:
    description: Description
    plan: tuple[int, ...]
    sharing: str
    settings: Settings
    homes: list[Home]
    lease: Lease | None = None
    """What keeps the workers' slots, in the process that made them."""
    readers: list[Held] = field(default_factory=list)
    """A slot on each worker for its `Reader`."""
    location: str = "auto"
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    checkpoint: str | None = None
    """Where it was last saved or opened."""

    @classmethod
    def reserve(
        cls,
        description: Description,
        placement: Placement,
        where: Settings | None = None,
        addresses: Sequence[str] = (),
    ) -> "Whole":
        """A tensor whose homes are chosen, by default in turn among the workers, but have no rows yet."""
        where = where or settings()
        count = max(len(where.workers), 1) if placement.npartitions is None else placement.npartitions
        plan = partition_plan(description.rows, count)
        if not where.workers:
            sharing = "continuous" if placement.sharing == "auto" else placement.sharing
            return cls(description, plan, sharing, where, [Home(0, description.rows, None)])
        addresses = addresses or [where.workers[i % len(where.workers)] for i in range(len(plan) - 1)]
        slots, lease = open_slots(current_client(), [*addresses, *where.workers])
        homes = [Home(*rows, slot) for rows, slot in zip(pairwise(plan), slots, strict=False)]
        return cls(description, plan, placement.sharing, where, homes, lease, slots[len(homes) :])

    @functools.cached_property
    def is_local(self) -> bool:
        return not self.settings.workers

    def budget(self, tier: str) -> int:
        return self.settings.device_memory if tier == DEVICE else self.settings.host_memory

    def lacks(self, tier: str, row_bytes: float) -> int:
        """By how many bytes the fullest worker would pass its share of a budget, given so many for each row."""
        held = ask([Request(_fixed, (home.shard, tier)) for home in self.homes])
        needs: Counter[Any] = Counter()
        for home, nbytes in zip(self.homes, held, strict=True):
            worker = getattr(home.shard, "address", None)
            needs[worker] = needs.get(worker, nbytes) + int((home.stop - home.start) * row_bytes)
        return max(0, max(needs.values()) - int(FIXED_SHARE * self.budget(tier)))

    def choose_location(self, wanted: str, row_bytes: int, fastest: str = DEVICE) -> str:
        """The tier for so many bytes a row. With no GPU, the device is the host."""
        tiers = [DEVICE, HOST][not self.settings.device_memory or fastest != DEVICE :]
        if wanted == "auto" and fastest != DISK:
            return next((tier for tier in tiers if not self.lacks(tier, row_bytes)), DISK)
        if wanted in ("auto", DISK):
            return DISK
        self.check_room(tier := wanted if wanted in tiers else HOST, row_bytes, "the rows")
        return tier

    def check_room(self, tier: str, row_bytes: float, what: str) -> None:
        if lack := self.lacks(tier, row_bytes):
            raise BudgetError(
                f"{what} would take {format_bytes(int(self.description.rows * row_bytes))}, which is "
                f"{format_bytes(lack)} too much for the {tier} budget of {format_bytes(self.budget(tier))}, of which "
                f"tables may take {FIXED_SHARE:.0%}: raise wg-dask.{tier}-memory, or ask for less there"
            )

    def allocate(self, location: str, content: Callable[[int, int], Any] | None = None) -> None:
        """Make the shards, each with the ``content`` of its rows, as `Shard` takes it, or else zeros."""
        self.location, asked = location, self.sharing
        contents: list[Any] = [content(start, stop) if content else () for start, stop, _ in self.homes]
        if self.is_local:
            self.homes = [self.homes[0]._replace(shard=Shard(self.description, self.settings, location, *contents))]
            return
        hosts = [address.rpartition(":")[0] for address in self.settings.workers]
        if asked == "auto":
            self.sharing = "chunked" if len(set(hosts)) < len(hosts) and can_share() and not content else "distributed"
        elif asked != "distributed" and not can_share():
            raise ArgumentError(f"sharing={asked!r} needs Linux")
        elif asked == "continuous" and location == DEVICE:
            self.sharing = "chunked"
        self.ask(fill(self.readers, Reader, [(self,)] * len(self.readers)))
        contents, connect = (contents, None) if self.sharing == "distributed" else allocate_shared(self)
        recipes = []
        for (start, stop, _), own in zip(self.homes, contents, strict=True):
            description = replace(self.description, shape=(stop - start, *self.description.shape[1:]))
            recipes.append((description, self.settings, location, own))
        self.ask(fill([home.shard for home in self.homes], Shard, recipes))
        if connect and not connect() and asked == "auto":
            self.sharing = "distributed"

    def reader(self) -> Shard | None:
        """What gathers in this process, if anything does."""
        if self.is_local:
            return self.shard(0)
        return next((slot.get().shard for slot in self.readers if slot.is_here), None) if self.homes else None

    def shard(self, home: int) -> Any:
        if not self.homes:
            raise ClosedError(CLOSED)
        return self.homes[home].shard

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        try:
            return ask(requests)
        except LostError as error:
            # It may have been saved through another handle, as by a rank.
            known = ask_survivors([Request(_checkpoint, (slot, None)) for slot in self.readers])
            last = next(filter(None, known), self.checkpoint)
            saved = f"The last checkpoint is {last}" if last else "It was never saved"
            raise LostError(f"{error}. {saved}") from None

    def saved_at(self, place: Any) -> None:
        self.checkpoint = str(place)
        ask_survivors([Request(_checkpoint, (slot, self.checkpoint)) for slot in self.readers])

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """``function(shard, *arguments)`` at each home."""
        return self.ask([Request(function, (self.shard(i), *arguments)) for i in range(max(len(self.homes), 1))])

    def versions(self) -> tuple[int, ...]:
        return tuple(self.everywhere(_version))

    def tokens(self) -> list[Any]:
        """What a lazy task must take as arguments, so that the shards outlast it."""
        return [self.lease.token()] if self.lease else []

    def shares(self, window: Window) -> Iterator[Share]:
        self.shard(0)
        for i, (first, last, _) in enumerate(self.homes):
            start, stop = max(first, window.start), min(last, window.stop)
            if start < stop:
                yield Share(i, window._replace(start=start - first, stop=stop - first), start - window.start)

    def route(self, window: Window, ids: Array) -> Iterator[tuple[Share, Array, Array]]:
        """For each home that has some of these ids: its share, their indices, and their rows in that share."""
        check_run()
        ids = to_numpy(ids).astype(np.int64, copy=False)
        check_ids(ids, window.rows)
        for share in self.shares(window):
            picks = np.flatnonzero((ids >= share.start) & (ids < share.start + share.window.rows))
            if len(picks):
                yield share, picks, ids[picks] - share.start

    def close(self) -> None:
        try:
            if self.homes and (not self.lease or self.lease.client.status == "running"):
                # The readers first, since they have the shards mapped.
                for call in (Reader.close, _close_shard, _release) if self.readers else (_close_shard,):
                    slots = [home.shard for home in self.homes] if call is _close_shard else self.readers
                    (ask if self.is_local else ask_survivors)([Request(call, (slot,)) for slot in slots])
        finally:
            self.homes, self.lease = [], None

    def __getstate__(self) -> dict[str, Any]:
        if self.is_local:
            raise ResourceError("rows that this process holds cannot be sent to another: use threads, or a cluster")
        return {**vars(self), "lease": None}


def _close_shard(shard: Shard) -> None:
    shard.use(None)


def _release(reader: Reader) -> None:
    reader.owned.clear()


def _fixed(shard: Any, tier: str) -> int:
    return store.tiers[tier].fixed


def _version(shard: Shard) -> int:
    with shard:
        return shard.version


def _checkpoint(reader: Reader | None, place: str | None) -> str | None:
    if reader and place:
        reader.whole.checkpoint = place
    return reader.whole.checkpoint if reader else None
