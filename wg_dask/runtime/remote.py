"""Mutable objects that live on a worker, outside Dask's results, and calls to them that Dask never repeats."""

import asyncio
import contextlib
import pickle
import sys
import threading
import types
import uuid
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cloudpickle
from dask.delayed import Delayed

from wg_dask.runtime import machine
from wg_dask.runtime.errors import LostError, ResourceError

HANDLER = "wg_dask_call"
PATIENCE_SECONDS = 1
LINGER_SECONDS = 0.2

_writes = threading.local()
_slots: "weakref.WeakValueDictionary[str, _Slot]" = weakref.WeakValueDictionary()
# Calls have threads of their own, since the tasks that make them may fill the worker's. A call may wait
# for another, so none must ever wait for a thread; they are started only as they are needed.
_threads = ThreadPoolExecutor(1 << 20, thread_name_prefix="wg-call")


@dataclass(frozen=True)
class Held:
    """Names a slot on a worker. As the argument of a call, it stands for what the slot holds."""

    address: str
    key: str

    @property
    def is_here(self) -> bool:
        return self.key in _slots

    def get(self) -> Any:
        if (slot := _slots.get(self.key)) is None:
            raise LostError(f"worker {self.address} has lost its shard: it has restarted, or the client dropped it")
        return slot.value


class _Slot:
    """A Dask actor, since those are neither spilled nor moved, and go when their Future or their client does."""

    def __init__(self, key: str) -> None:
        self.value: Any = None
        _slots[key] = self
        self.worker = worker = machine.this_worker()
        worker.handlers[HANDLER] = types.MethodType(_answer, worker)


@dataclass(frozen=True)
class Request:
    """``function(*arguments)``, where the first argument lives."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def run(self) -> Any:
        return self.function(*(value.get() if isinstance(value, Held) else value for value in self.arguments))


@dataclass(frozen=True)
class _Reply:
    value: Any = None
    error: Exception | None = None


class Lease:
    """Keeps slots on the workers: while it lives, and then while any task waits for its `token`."""

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.client, self._futures, self._token = client, futures, None

    def token(self) -> Any:
        """A delayed value, for a task that uses the slots to take as an argument."""
        if self._token is None:
            self._token = future = self.client.submit(bool, pure=False)
            future.result()
            weakref.finalize(self, _linger, self.client, future.key, self._futures).atexit = False
        return Delayed(self._token.key, {self._token.key: self._token})


def _linger(client: Any, token: str, futures: list[Any]) -> None:
    async def hold() -> None:
        with contextlib.suppress(OSError):
            while client.status == "running" and any((await client.scheduler.who_has(keys=[token])).values()):
                await asyncio.sleep(LINGER_SECONDS)
        futures.clear()

    if client.status == "running":
        client.loop.add_callback(hold)


def open_slots(client: Any, addresses: Sequence[str]) -> tuple[list[Held], Lease]:
    """An empty slot at each address."""
    from distributed import wait

    slots = [Held(address, f"shard-{uuid.uuid4().hex}") for address in addresses]
    futures = [client.submit(_Slot, s.key, key=s.key, workers=[s.address], actor=True) for s in slots]
    while True:
        with contextlib.suppress(TimeoutError):
            wait(futures, PATIENCE_SECONDS)
            return slots, Lease(client, futures)
        if gone := set(addresses) - set(client.nthreads()):
            raise ResourceError(f"worker {gone.pop()} left the cluster while it was being given a shard")


def fill(slots: Sequence[Held], make: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Request]:
    """Requests that put ``make(*arguments[i])`` in each slot."""
    return [Request(_fill, (slot, slot.key, make, own)) for slot, own in zip(slots, arguments, strict=True)]


def _fill(nothing: None, key: str, make: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    _slots[key].value = make(*arguments)


def ask_survivors(requests: Sequence[Request]) -> list[Any]:
    """`ask`, with None for each request whose worker is lost."""
    replies = _replies(requests)
    if error := next((r.error for r in replies if r.error and not isinstance(r.error, LostError)), None):
        raise error
    return [reply.value for reply in replies]


def ask(requests: Sequence[Request]) -> list[Any]:
    """Run the requests, side by side where they go to other processes. All have ended when this returns or raises."""
    if not any(map(_is_away, requests)):
        return [request.run() for request in requests]
    replies = _replies(requests)
    if error := next((reply.error for reply in replies if reply.error), None):
        raise error
    return [reply.value for reply in replies]


def _is_away(request: Request) -> bool:
    return isinstance(request.arguments[0], Held) and not request.arguments[0].is_here


def _replies(requests: Sequence[Request]) -> list[_Reply]:
    if not requests:
        return []
    from distributed.utils import sync

    # A thread that a task or a rank has started knows of no worker, but its process has one.
    worker = machine.this_worker() or next((slot.worker for slot in list(_slots.values())), None)
    caller = worker or _client()

    async def everywhere() -> list[_Reply]:
        return await asyncio.gather(*(_send(caller, r) if _is_away(r) else _reply(worker, r) for r in requests))

    return sync(caller.loop, everywhere)


def write_id() -> tuple[str, int] | None:
    """Within a Dask task: its stamp, and how many writes it has made. Should Dask run it again, these repeat."""
    state = getattr(sys.modules.get("distributed.utils"), "thread_state", None)
    if state is None or getattr(state, "key", None) is None or getattr(state, "actor", False):
        return None
    if getattr(_writes, "run", None) != (run := (state.key, getattr(state, "start_time", None))):
        _writes.stamp, _writes.count, _writes.run = _stamp(state.key), 0, run
    _writes.count += 1
    return _writes.stamp, _writes.count


def _stamp(key: Any) -> str:
    """A name that the scheduler keeps with the task. Its key would not do, as a later submission may have it too."""
    from distributed.utils import sync

    worker, fresh = machine.this_worker(), uuid.uuid4().hex

    # Nested, so that it is sent by value to a scheduler that lacks this package.
    def stamp(dask_scheduler: Any) -> str:
        if (task := dask_scheduler.tasks.get(key)) is None:
            return fresh
        task.metadata = task.metadata or {}
        return task.metadata.setdefault("wg-dask-stamp", fresh)

    call = {"function": cloudpickle.dumps(stamp), "args": pickle.dumps(()), "kwargs": pickle.dumps({})}
    return sync(worker.loop, worker.scheduler.run_function, **call)["result"]


def _client() -> Any:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()
    raise ResourceError("this is held by a Dask cluster that is closed or not in use: while connected, save it")


async def _send(caller: Any, request: Request) -> _Reply:
    """Dask would try for half a minute to reach a worker that has died, so a slow call asks if it is still there."""
    call, address = asyncio.ensure_future(_exchange(caller, request)), request.arguments[0].address
    while not (await asyncio.wait([call], timeout=PATIENCE_SECONDS))[0]:
        with contextlib.suppress(OSError):
            if not await caller.scheduler.ncores(workers=[address]):
                call.cancel()
                return _Reply(error=LostError(f"worker {address}, which holds a shard, has left the cluster"))
    return call.result()


async def _exchange(caller: Any, request: Request) -> _Reply:
    from distributed.protocol import to_serialize

    address, message = request.arguments[0].address, {"request": to_serialize(request)}
    try:
        if getattr(caller, "direct_to_workers", True):
            answer = await getattr(caller.rpc(address), HANDLER)(**message)
        else:
            # A client may have no route to the workers.
            answer = await caller.scheduler.proxy(worker=address, msg={"op": HANDLER, **message})
    except OSError as error:
        return _Reply(error=LostError(f"worker {address}, which holds a shard, cannot be reached: {error}"))
    return answer["reply"] if answer else _Reply(error=LostError(f"worker {address} has restarted, and lost its shard"))


async def _answer(worker: Any, request: Request) -> dict[str, Any]:
    from distributed.protocol import to_serialize

    return {"reply": to_serialize(await _reply(worker, request))}


async def _reply(worker: Any, request: Request) -> _Reply:
    def run() -> _Reply:
        machine.serving.set(worker)
        try:
            return _Reply(request.run())
        except Exception as error:
            return _Reply(error=error)

    return await asyncio.get_running_loop().run_in_executor(_threads, run)
