"""What the process that runs tasks has: cores, memory and perhaps a GPU. It may be a Dask worker."""

import functools
import importlib.metadata
import os
import socket
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import dask
from dask.system import CPU_COUNT

from wg_dask.runtime.store import LIBC
from wg_kernels.targets import get_target, has_gpu
from wg_kernels.targets.cpu import Cpu

HOST_SHARE = 0.5
"""Dask starts to spill at 0.6 of a worker's limit, and the interpreter needs room too."""
DEVICE_SHARE = 0.8
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, MOST_KEPT_BYTES = -1, -3, 1 << 26

serving: ContextVar[Any] = ContextVar("serving", default=None)
"""The worker for which this thread answers a call that is no task."""


@dataclass(frozen=True)
class Machine:
    host_memory: int
    device_memory: int
    """Zero with no GPU."""
    device_name: str
    """Equal for the workers that share one GPU."""


def version() -> str:
    try:
        return importlib.metadata.version("wg-dask")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def this_worker() -> Any:
    """The Dask worker running this task or call, if any."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_worker()
    except ValueError:
        return serving.get()


@functools.cache
def _free_device_memory() -> int:
    import cupy

    with get_target("gpu").active():
        return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def describe(want_gpu: bool, dask_worker: Any = None) -> Machine:
    """The default budgets: a share of the worker's own limits, or else of the machine's."""
    from distributed.system import MEMORY_LIMIT

    host = (dask_worker and dask_worker.memory_manager.memory_limit) or MEMORY_LIMIT
    device = 0
    if want_gpu and has_gpu():
        device = int(_free_device_memory() * DEVICE_SHARE)
        if dask_worker and hasattr(dask_worker.data, "device_buffer"):
            device = min(device, getattr(dask_worker.data.device_buffer, "n", device))
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return Machine(int(host * HOST_SHARE), int(device), f"{socket.gethostname()}:{gpu}")


def cpu() -> Cpu:
    """The CPU, with as many threads as Dask gives this process."""
    worker = this_worker()
    threads = worker.state.nthreads if worker else dask.config.get("num_workers", None) or CPU_COUNT
    if worker and hasattr(worker.data, "device_buffer"):
        # A dask-cuda worker has one thread to keep tasks off each other's GPU, not for lack of cores.
        threads = min(CPU_COUNT, 8)
    return cast(Cpu, get_target("cpu", threads))


def exempt_from_spilling(worker: Any, kind: type) -> None:
    """Stop the worker counting results of this type towards its own spill limits.

    The store already holds them to a budget, and the worker would count bytes that have long gone to
    disk. It can still spill them when the process itself grows too large.
    """
    if getattr(worker, "wg_dask_exempt", False):
        return
    worker.wg_dask_exempt = True
    data = worker.data
    for buffer in (data, getattr(data, "device_buffer", None), getattr(data, "host_buffer", None)):
        if buffer is not None and hasattr(buffer, "fast") and hasattr(buffer, "weight"):
            weigh = buffer.weight
            buffer.weight = buffer.fast.weight = functools.partial(_weight, weigh, kind)


@functools.lru_cache(1)
def reuse_freed_memory(budget: int) -> None:
    """Let the allocator keep a little of what is freed, as it does outside Dask.

    A nanny has its worker return all at once, so each sweep would fault in its vertex arrays anew, which takes
    half as long as the sweep itself.
    """
    if set_option := getattr(LIBC, "mallopt", None):
        kept = min(MOST_KEPT_BYTES, budget // 32)
        set_option(M_TRIM_THRESHOLD, kept)
        set_option(M_MMAP_THRESHOLD, kept // 2)


def _weight(weigh: Any, kind: type, key: Any, value: Any) -> int:
    return 0 if isinstance(value, kind) else weigh(key, value)
