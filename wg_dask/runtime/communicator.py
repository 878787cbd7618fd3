"""Run one function on every worker of a group, as the ranks of a data-parallel job."""

import functools
import itertools
import os
import pickle
import socket
import threading
import uuid
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any, Self

import cloudpickle
from dask.base import is_dask_collection

from wg_dask.runtime import machine
from wg_dask.runtime.config import current_client, settings, worker_machines
from wg_dask.runtime.errors import ArgumentError, ClosedError, LostError, RankError, ResourceError
from wg_dask.runtime.ranks import Event, Run, pack
from wg_dask.runtime.remote import Held, Lease, Request, ask, ask_survivors, fill, open_slots

STOPPING_SECONDS = 30


@dataclass(frozen=True)
class _Member:
    slot: Held
    number: int
    """Its rank in the group that the run began with."""
    device: str | None
    """The name of its GPU."""


class Communicator:
    """A group of a cluster's workers. `run` calls a function on each, and hands it that worker's own side of this.

    Parameters
    ----------
    client
        By default the one in use.
    workers
        The addresses of the ranks, in order. By default every worker.

    Attributes
    ----------
    id, size
        The group's unique name, and its number of ranks.
    rank
        This worker's place in the group; None on the client.
    device_count
        How many distinct GPUs the ranks compute on.
    """

    rank: int | None = None
    _lease: Lease | None = None

    def __init__(self, client: Any = None, workers: Sequence[str] | None = None) -> None:
        if (current := current_client()) is None or client not in (None, current):
            raise ResourceError("a Communicator needs the distributed.Client that Dask is computing with")
        on_gpu, machines = bool(settings().device_memory), worker_machines(current)
        chosen = sorted(machines) if workers is None else list(workers)
        if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(machines):
            raise ArgumentError(f"workers must be distinct addresses among {sorted(machines)}, not {workers!r}")
        slots, self._lease = open_slots(current, chosen)
        ask(fill(slots, dict, [()] * len(slots)))
        devices = [machines[address].device_name if on_gpu else None for address in chosen]
        self.id, self._members = uuid.uuid4().hex, [*map(_Member, slots, itertools.count(), devices)]

    @classmethod
    def _of_rank(cls, name: str, members: list[_Member], rank: int, run_id: str, run: Run) -> Self:
        own = cls.__new__(cls)
        own.id, own._members, own.rank = name, members, rank
        own._run_id, own._run, own._meetings = run_id, run, itertools.count()
        return own

    _run_id: str
    _run: Run
    _meetings: "itertools.count[int]"

    @property
    def size(self) -> int:
        return len(self._members)

    @property
    def device_count(self) -> int:
        return len({member.device for member in self._members} - {None})

    def run(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
        """Call ``function(comm, *arguments, **options)`` once on each rank, and return the results in rank order.

        Tensors and embeddings of the cluster, and graphs, reach the ranks as handles. If a rank raises or dies,
        the others raise when they next wait for it, write to a table or take a batch, and this raises the first error.
        """
        if self.rank is not None:
            raise ArgumentError("run is for the client: a rank already runs")
        if self._lease is None:
            raise ClosedError("the communicator is closed")
        call, lent = pack((function, arguments, options))
        return _Watch(self._members, lent).run(self.id, call)

    def all_gather(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order. Each rank must call it, and waits for the others."""
        return self._meet("all_gather", value)

    def barrier(self) -> None:
        """Wait until every rank has called this."""
        self._meet("barrier", None)

    def _meet(self, purpose: str, value: Any) -> list[Any]:
        if self.rank is None:
            raise ArgumentError("only ranks can wait for each other: call this in a function given to run")
        self._run.check()
        own, numbers = self._members[self.rank].number, [member.number for member in self._members]
        # Pickled now, since the caller may change the value as soon as this returns.
        meeting = self._run_id, (self.id, next(self._meetings)), own, numbers, (purpose, cloudpickle.dumps(value))
        try:
            purposes, values = zip(*ask([Request(_meet, (self._members[0].slot, *meeting))])[0], strict=True)
        except LostError as error:
            raise RankError(f"rank 0 is gone: {error}") from None
        if len(set(purposes)) > 1:
            raise RankError(f"the ranks are out of step: they wait for {', '.join(purposes)}")
        return [*map(pickle.loads, values)]

    def split(self, color: Hashable, key: int = 0) -> "Communicator":
        """The sub-group of the ranks that give the same ``color``, ordered by ``key`` and then as here."""
        asked = self.all_gather((color, key, uuid.uuid4().hex))
        ranks = sorted((rank for rank in range(self.size) if asked[rank][0] == color), key=lambda rank: asked[rank][1])
        members = [self._members[rank] for rank in ranks]
        return self._of_rank(asked[ranks[0]][2], members, ranks.index(self.rank or 0), self._run_id, self._run)

    def init_torch(self, backend: str | None = None) -> None:
        """Set up ``torch.distributed`` until the run ends: with NCCL if each rank has its own GPU, else Gloo."""
        import torch.distributed as dist

        self.barrier()
        host, store = machine.this_worker().ip, None
        if self.rank == 0:
            # PyTorch's own socket would listen on every interface.
            listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            port = listener.getsockname()[1]
            options: dict[str, Any] = {
                "is_master": True,
                "wait_for_workers": False,
                "master_listen_fd": listener.detach(),
            }
            store = dist.TCPStore(host_name=host, port=port, world_size=self.size, **options)
        address = self.all_gather(store and (host, store.port))[0]
        if host == "127.0.0.1":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
        backend = backend or ("nccl" if self.device_count == self.size else "gloo")
        store = store or dist.TCPStore(address[0], address[1], self.size)
        dist.init_process_group(backend, store=store, rank=self.rank or 0, world_size=self.size)
        self._run.cleanup.callback(lambda: dist.destroy_process_group() if dist.is_initialized() else None)

    def close(self) -> None:
        """Free the little that the group holds on its workers. Dropping it does the same."""
        self._lease = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a Communicator cannot be sent: each rank's function is given its own as first argument")

    def __repr__(self) -> str:
        return f"<Communicator: {'' if self.rank is None else f'rank {self.rank} of '}{self.size} ranks>"


class _Watch:
    """The client's side of one run. It follows each rank, answers its requests, and tells the others when it ends."""

    def __init__(self, members: list[_Member], lent: list[Any]) -> None:
        self._members, self._lent, self._id = members, lent, uuid.uuid4().hex
        self._errors: list[BaseException] = []
        self._gone: set[int] = set()
        self._lending = threading.Lock()

    def run(self, name: str, call: bytes) -> list[Any]:
        where, pool = replace(settings(), workers=()), ThreadPoolExecutor(len(self._members), "wg-watch")
        following = []
        try:
            # Every rank must be able to host a meeting before any can ask for one.
            ask(
                [
                    Request(_prepare, (member.slot, self._id, member.slot.address, member.slot.key))
                    for member in self._members
                ]
            )
            start = name, self._members, self._id, call, where
            following = [pool.submit(self._follow, start, member) for member in self._members]
            results = [future.result() for future in following]
        except LostError as error:
            raise RankError(f"a rank is gone, so make a new Communicator: {error}") from None
        except BaseException:
            self._tell(_hear, -1, "the client was interrupted")
            # So that a step that is under way is whole before the caller saves the table.
            wait(following, STOPPING_SECONDS)
            raise
        finally:
            pool.shutdown(wait=False)
            self._tell(_forget)
        if self._errors:
            # The others' errors only follow from it.
            raise min(self._errors, key=lambda error: isinstance(error, RankError))
        return [pickle.loads(result) for result in results]

    def _follow(self, start: tuple[Any, ...], member: _Member) -> Any:
        try:
            (event,) = ask([Request(_start, (member.slot, member.number, *start))])
            while event.kind == "asks":
                (event,) = ask([Request(_go_on, (member.slot, self._id, self._answer(*event.content)))])
        except LostError as error:
            self._gone.add(member.number)
            event = Event("failed", LostError(f"rank {member.number} died: {error}"))
        failure = None
        if event.kind == "failed":
            failure = f"rank {member.number} failed: {event.content!r}"
            event.content.add_note(f"It was raised on rank {member.number}.")
            self._errors.append(event.content)
        self._tell(_hear, member.number, failure)
        return event.content

    def _answer(self, number: int, function: Callable[..., Any], arguments: Any, options: Any) -> tuple[Any, Any]:
        try:
            with self._lending:
                value = function(self._lent[number], *arguments, **options)
            if any(map(is_dask_collection, value if isinstance(value, tuple) else [value])):
                raise ArgumentError(
                    "a rank can sample a graph and look up its ids: derive graphs and frames on the client"
                )
            return cloudpickle.dumps(value), None
        except Exception as error:
            return None, error

    def _tell(self, function: Callable[..., None], *news: Any) -> None:
        ask_survivors(
            [Request(function, (m.slot, self._id, *news)) for m in self._members if m.number not in self._gone]
        )


Runs = dict[str, Run]


def _prepare(runs: Runs, run_id: str, address: str, key: str) -> None:
    runs[run_id] = Run(Held(address, key))


def _start(runs: Runs, rank: int, name: str, members: list[_Member], run_id: str, call: bytes, where: Any) -> Event:
    run = runs[run_id]
    run.start(rank, call, functools.partial(Communicator._of_rank, name, members, rank, run_id), where)
    return run.events.get()


def _go_on(runs: Runs, run_id: str, answer: tuple[Any, Any]) -> Event:
    runs[run_id].answers.put(answer)
    return runs[run_id].events.get()


def _meet(runs: Runs, run_id: str, *meeting: Any) -> list[Any]:
    if run_id not in runs:
        raise RankError("the run has been given up")
    return runs[run_id].meet(*meeting)


def _hear(runs: Runs, run_id: str, rank: int, failure: str | None) -> None:
    if run_id in runs:
        runs[run_id].hear(rank, failure)


def _forget(runs: Runs, run_id: str) -> None:
    if run := runs.pop(run_id, None):
        run.join()
