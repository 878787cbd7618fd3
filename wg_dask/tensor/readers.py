"""Each worker's own way into a tensor that the cluster holds: the shards that it has mapped, and any cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from wg_dask.runtime import machine
from wg_dask.runtime.errors import ArgumentError
from wg_dask.runtime.remote import Held, Request
from wg_dask.runtime.store import DISK, HOST, store
from wg_dask.tensor.backing import Backing
from wg_dask.tensor.shard import Shard
from wg_dask.tensor.sharing import Export, attach, counted, share
from wg_dask.tensor.spread import Spread
from wg_dask.tensor.workspace import FIXED_SHARE, allocating
from wg_kernels.targets import get_target

if TYPE_CHECKING:
    from wg_dask.tensor.whole import Whole


@dataclass
class Reader:
    whole: "Whole"
    owned: dict[Any, Any] = field(default_factory=dict)
    """The memory that this worker has offered, by its handle."""
    direct: Backing | None = None
    shard: Shard | None = None
    """What gathers here, if anything does better than asking the owners."""

    def use(self, direct: bool, wrap: Callable[[Shard, Backing], Backing] | None = None) -> None:
        """Read what has been mapped, or else ask the owners for all; and through ``wrap``, if given."""
        whole, old = self.whole, self.shard
        asking = Spread(whole.homes, [None] * len(whole.homes), whole.location, whole.description.row_bytes, whole.ask)
        backing, self.shard = (direct and self.direct) or (wrap and asking), None
        if old:
            old.use(None)
        if backing:
            shard = Shard(whole.description, whole.settings, whole.location, lambda _: backing)
            shard.use(wrap(shard, backing) if wrap else backing)
            self.shard = shard

    def close(self) -> None:
        self.direct = None
        self.use(False)


def allocate_shared(whole: "Whole") -> tuple[list[Callable[[Shard], Backing]], Callable[[], bool]]:
    """How each home makes its backing, and then a call that maps them all and says if any worker reached another's."""
    by_address, is_one = {slot.address: slot for slot in whole.readers}, whole.sharing == "continuous"
    spans = [(0, whole.description.rows, whole.homes[0].shard)] if is_one else whole.homes
    exports = whole.ask([Request(_offer, (by_address[shard.address], stop - start)) for start, stop, shard in spans])
    own = [exports[0].between(*home[:2]) for home in whole.homes] if is_one else exports
    makers: list[Any] = [
        _Owner(by_address[home.shard.address], export) for home, export in zip(whole.homes, own, strict=True)
    ]
    return makers, lambda: any(whole.ask([Request(_map, (slot, exports)) for slot in whole.readers]))


@dataclass(frozen=True)
class _Owner:
    reader: Held
    export: Export

    def __call__(self, shard: Shard) -> Backing:
        backing = counted(attach(shard.target, self.export, self.reader.get().owned.get(self.export.handle)))
        if backing is None:
            raise ArgumentError(f"sharing='continuous' needs one host, but {self.reader.address} cannot reach the rows")
        return backing


def _target(whole: "Whole") -> Any:
    return get_target("gpu") if whole.settings.device_memory else machine.cpu()


def _offer(reader: Reader, rows: int) -> Export:
    whole, target = reader.whole, _target(reader.whole)
    with target.selected(), allocating(whole.settings, target):
        memory, export = share(target, whole.location, rows, whole.description.row_bytes)
        target.wait()
    reader.owned[export.handle] = memory
    return export


def _map(reader: Reader, exports: Sequence[Export]) -> bool:
    whole, target = reader.whole, _target(reader.whole)
    nbytes = whole.description.rows * whole.description.row_bytes
    # Half of what tables may take, so that a mapping does not push a later table down a tier.
    may_map = (
        whole.location != DISK and store.tiers[HOST].fixed + nbytes <= FIXED_SHARE / 2 * whole.settings.host_memory
    )
    with target.selected():
        parts = [attach(target, export, reader.owned.get(export.handle), may_map) for export in exports]
    if whole.location == HOST:
        parts = [*map(counted, parts)]
    is_one = whole.sharing == "continuous"
    reader.direct = (
        parts[0] if is_one else Spread(whole.homes, parts, whole.location, whole.description.row_bytes, whole.ask)
    )
    reader.use(True)
    return any(part and export.handle not in reader.owned for part, export in zip(parts, exports, strict=True))
