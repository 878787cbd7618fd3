"""One rank's side of a run: its thread, its line to the client, and the meetings of the groups that it leads."""

import contextlib
import io
import pickle
import queue
import threading
import traceback
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import cloudpickle

from wg_dask.runtime import config, machine
from wg_dask.runtime.errors import RankError
from wg_dask.runtime.remote import PATIENCE_SECONDS, Held

_running: ContextVar["Run"] = ContextVar("run")


class Event(NamedTuple):
    """What a rank tells the client: that it has ``ended`` or ``failed``, or ``asks`` for something."""

    kind: str
    content: Any


class Run:
    def __init__(self, slot: Held) -> None:
        self.slot = slot
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()
        self.cleanup = contextlib.ExitStack()
        self.communicator: Any = None
        self._asking, self._changed = threading.Lock(), threading.Condition()
        self._meetings: dict[Any, dict[int, Any]] = {}
        self._ended: set[int] = set()
        self._failure: str | None = None
        self._thread: threading.Thread | None = None

    def start(self, rank: int, call: bytes, make_communicator: Callable[["Run"], Any], where: config.Settings) -> None:
        worker = machine.this_worker()

        def work() -> None:
            machine.serving.set(worker)
            config.inherited.set(where)
            _running.set(self)
            with self.cleanup:
                try:
                    self.communicator = make_communicator(self)
                    function, arguments, options = pickle.loads(call)
                    self.events.put(
                        Event("ended", cloudpickle.dumps(function(self.communicator, *arguments, **options)))
                    )
                except BaseException as error:
                    self.events.put(Event("failed", _portable(error)))
                self.communicator = None
                # Cleaning up makes any rank that waits in PyTorch fail too, so the client must know the cause first.
                with self._changed:
                    while not (rank in self._ended or self._failure) and self.slot.is_here:
                        self._changed.wait(PATIENCE_SECONDS)

        self._thread = threading.Thread(target=work, name="wg-rank", daemon=True)
        self._thread.start()

    def join(self) -> None:
        """Wait for a rank that has ended to clean up."""
        if self._thread and self.communicator is None:
            self._thread.join()

    def hear(self, rank: int, failure: str | None) -> None:
        """Learn that a rank has ended, or failed."""
        with self._changed:
            self._ended.add(rank)
            self._failure = self._failure or failure
            self._changed.notify_all()

    def check(self) -> None:
        if self._failure or not self.slot.is_here:
            raise RankError(self._failure or "the client has gone")

    def meet(self, name: Any, rank: int, members: Sequence[int], value: Any) -> list[Any]:
        """Wait for every member to come to this meeting, and return what each brought."""
        with self._changed:
            # Others may have left it on a failure, so nobody may complete it after one.
            self.check()
            present = self._meetings.setdefault(name, {})
            present[rank] = value
            self._changed.notify_all()
            while len(present) < len(members):
                self.check()
                if absent := self._ended & set(members) - set(present):
                    raise RankError(f"rank {min(absent)} has returned, while the others wait for it")
                self._changed.wait(PATIENCE_SECONDS)
            self._meetings.pop(name, None)
        return [present[member] for member in members]

    def ask_client(self, *request: Any) -> Any:
        with self._asking:
            self.events.put(Event("asks", request))
            while True:
                with contextlib.suppress(queue.Empty):
                    value, error = self.answers.get(timeout=PATIENCE_SECONDS)
                    break
                self.check()
        if error:
            raise error
        return pickle.loads(value)


def _portable(error: BaseException) -> Exception:
    """An error that the client can unpickle, and that says where it was raised."""
    where = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = None
    copy = copy if isinstance(copy, Exception) else RuntimeError(repr(error))
    copy.add_note(f"On the worker:\n{where}")
    return copy


def current_communicator() -> Any:
    """That of the run which this thread is a rank of, if any."""
    run = _running.get(None)
    return run and run.communicator


def check_run() -> None:
    """On a rank, raise if its run has failed."""
    if run := _running.get(None):
        run.check()


class Lent:
    """Stands, on a rank, for an object that stays with the client. Reading an attribute asks the client."""

    def __init__(self, number: int) -> None:
        self._number, self._run = number, _running.get()
        self._remembered: dict[Any, Any] = {}

    def remembered(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """``function(object, *arguments)``, which the client runs once."""
        if (key := (function, *arguments)) not in self._remembered:
            self._remembered[key] = self._run.ask_client(self._number, function, arguments, {})
        return self._remembered[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        is_method, value = self.remembered(_attribute, name)
        return (lambda *args, **kwargs: self._run.ask_client(self._number, value, args, kwargs)) if is_method else value


def _attribute(owner: Any, name: str) -> tuple[bool, Any]:
    value = getattr(owner, name)
    return (True, value.__func__) if hasattr(value, "__func__") else (False, value)


def pack(call: Any) -> tuple[bytes, list[Any]]:
    """A call as it goes to the ranks, and the objects in it that stay with the client."""
    lent: list[Any] = []

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if getattr(type(value), "stays_with_client", False):
                lent.append(value)
                return Lent, (len(lent) - 1,)
            return super().reducer_override(value)

    Packer(stream := io.BytesIO()).dump(call)
    return stream.getvalue(), lent
