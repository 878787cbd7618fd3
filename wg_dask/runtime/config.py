"""The settings under ``wg-dask`` in ``dask.config``, resolved against the machine or the cluster."""

import functools
import sys
import time
import weakref
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import dask
from dask.base import get_scheduler
from dask.utils import format_bytes, parse_bytes, parse_timedelta

from wg_dask.runtime import machine
from wg_dask.runtime.errors import ArgumentError, ResourceError
from wg_dask.runtime.pools import POOLS
from wg_kernels.targets.base import STAGING_BYTES

DEFAULTS = {
    "allocator": "cupy",
    "device": "auto",
    "device-memory": None,
    "host-memory": None,
    "progress": "auto",
    "worker-timeout": "10s",
}
SMALLEST_BUDGET = 1 << 18
DEVICE_TILE_SHARE = 0.7
WORKER_LIST_SECONDS = 0.5

dask.config.update_defaults({"wg-dask": DEFAULTS})


@dataclass(frozen=True)
class Settings:
    """Where tasks run. It travels with each task, since ``dask.config`` does not reach running workers."""

    host_memory: int
    """What is left for data, once a GPU's staging buffers are taken off."""
    device_memory: int
    """Zero when tasks run on the CPU."""
    device_memory_is_set: bool
    directory: str | None
    workers: tuple[str, ...] = ()
    allocator: str = "cupy"

    @property
    def target_name(self) -> str:
        return "gpu" if self.device_memory else "cpu"

    @property
    def tile_memory(self) -> int:
        """What one task should aim to use. On the CPU, another should be able to run beside it."""
        return min(self.host_memory // 2, int(self.device_memory * DEVICE_TILE_SHARE) or self.host_memory)


inherited: ContextVar[Settings | None] = ContextVar("inherited", default=None)
"""The client's settings, on a thread that runs as one of its ranks."""


def option(name: str) -> Any:
    return dask.config.get(f"wg-dask.{name}", DEFAULTS[name])


def current_client() -> Any:
    """The ``distributed.Client`` that Dask would compute with, if any."""
    # Asking Dask when there is none costs an exception.
    if "distributed" not in sys.modules or not sys.modules["distributed"].Client._instances:
        return None
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


_latest: tuple[Any, Settings] | None = None
"""What the settings for this process were last resolved from, and those. One call asks for them many times."""


def settings(here: bool = False) -> Settings:
    """The settings for a call made now; with ``here``, for one that stays in this process."""
    global _latest
    if given := inherited.get():
        return given
    if client := None if here else current_client():
        return _resolve(client)
    latest, now = _latest, (dict(dask.config.get("wg-dask", None) or {}), dask.config.get("temporary-directory", None))
    if latest is None or latest[0] != now:
        _latest = latest = now, _resolve(None)
    return latest[1]


def _resolve(client: Any) -> Settings:
    device = option("device")
    if device not in ("auto", "cpu", "gpu"):
        raise ArgumentError(f"wg-dask.device must be 'auto', 'cpu' or 'gpu', not {device!r}")
    if (allocator := option("allocator")) not in POOLS:
        raise ArgumentError(f"wg-dask.allocator must be one of {[*POOLS]}, not {allocator!r}")
    machines = _cluster(client, device != "cpu") if client else {"": _local(device != "cpu")}
    sharers = Counter(m.device_name for m in machines.values())
    device_memory = min(m.device_memory // sharers[m.device_name] for m in machines.values())
    if device == "gpu" and not device_memory:
        where = "some workers have" if client else "this machine has"
        raise ResourceError(f"wg-dask.device is 'gpu', but {where} no GPU that CuPy can use")
    asked = _budget("device-memory")
    host_memory = _budget("host-memory") or min(m.host_memory for m in machines.values())
    if device_memory and host_memory < 2 * STAGING_BYTES:
        raise ArgumentError(
            f"wg-dask.host-memory must be at least 256 MiB beside a GPU, not {format_bytes(host_memory)}"
        )
    return Settings(
        host_memory - STAGING_BYTES * bool(device_memory),
        device_memory and (asked or device_memory),
        asked is not None,
        dask.config.get("temporary-directory", None),
        tuple(sorted(machines)) if client else (),
        allocator,
    )


def worker_machines(client: Any) -> dict[str, machine.Machine]:
    return _cluster(client, option("device") != "cpu")


def _budget(name: str) -> int | None:
    value = option(name)
    if value is None:
        return None
    try:
        nbytes = parse_bytes(value)
    except (ValueError, TypeError, AttributeError):
        nbytes = 0
    if nbytes < SMALLEST_BUDGET:
        raise ArgumentError(f"wg-dask.{name} must be a size of at least 256 KiB, such as '8GB', not {value!r}")
    return nbytes


_local = functools.cache(machine.describe)


@dataclass
class _Survey:
    taken_at: float
    machines: dict[str, machine.Machine]


_surveys: "weakref.WeakKeyDictionary[Any, dict[bool, _Survey]]" = weakref.WeakKeyDictionary()


def _cluster(client: Any, want_gpu: bool) -> dict[str, machine.Machine]:
    """Each worker's machine. A worker is asked once; the list of workers is renewed as it ages."""
    survey = _surveys.setdefault(client, {}).setdefault(want_gpu, _Survey(0, {}))
    if not survey.machines or time.monotonic() - survey.taken_at > WORKER_LIST_SECONDS:
        workers = _workers(client)
        new = [address for address in workers if address not in survey.machines]
        known = survey.machines | (_ask(client, new, want_gpu) if new else {})
        survey.machines = {address: known[address] for address in workers}
        survey.taken_at = time.monotonic()
    return survey.machines


def _workers(client: Any) -> list[str]:
    if not (workers := client.nthreads()):
        try:
            client.wait_for_workers(1, timeout=parse_timedelta(option("worker-timeout")))
        except TimeoutError:
            raise ResourceError(
                f"the Dask cluster has no workers after {option('worker-timeout')} (wg-dask.worker-timeout)"
            ) from None
        workers = client.nthreads()
    return list(workers)


def _ask(client: Any, workers: list[str], want_gpu: bool) -> dict[str, machine.Machine]:
    # Nested, so that it is sent by value and runs on a worker that lacks this package too.
    def probe(dask_worker: Any) -> tuple[str, Any]:
        try:
            from wg_dask.runtime.machine import describe, version
        except ImportError:
            return "none", None
        return version(), describe(want_gpu, dask_worker)

    answers = client.run(probe, workers=workers)
    for address, (version, _) in answers.items():
        if version != machine.version():
            raise ResourceError(
                f"worker {address} has version {version} of wg-dask, but the client has {machine.version()}"
            )
    return {address: found for address, (_, found) in answers.items()}
