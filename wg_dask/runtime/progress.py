"""One line of progress for each call, which appears only once the call has taken a while."""

import contextlib
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator

from wg_dask.runtime import machine
from wg_dask.runtime.config import option
from wg_dask.runtime.errors import ArgumentError
from wg_dask.runtime.phases import Phase, current

QUIET_SECONDS = 1.0
REDRAW_SECONDS = 0.2

Screen = Callable[[], contextlib.AbstractContextManager[Callable[[str], None]]]
"""Opens a place for one line of text, and clears it afterwards."""


@contextlib.contextmanager
def progress(label: str | None, total: int | None = None, unit: str | None = None) -> Iterator[Callable[..., None]]:
    """Name a phase of work, for the progress line and the dashboard. It also serves as a decorator.

    It yields a function to call after each ``unit`` or so many, with figures to show as keywords.
    """
    if label is None:
        yield lambda count=1, **figures: None
        return
    phase = Phase(label, current.get(), total, unit)
    line = _line.get() if phase.parent else _Line.if_wanted(phase)

    def step(count: int = 1, **figures: float) -> None:
        phase.done += count
        phase.figures = figures or phase.figures
        if line:
            line.draw(phase)

    tokens = current.set(phase), _line.set(line)
    try:
        if line:
            line.innermost = phase
        yield step
    finally:
        current.reset(tokens[0])
        _line.reset(tokens[1])
        if line and phase.parent:
            line.innermost = phase.parent
        elif line:
            line.close()


def describe(innermost: Phase) -> str:
    """The call's time so far, the rate of the outermost phase that counts, and what that is waiting for."""
    from tqdm import tqdm

    phases, now = innermost.lineage, time.monotonic()
    at = next((i for i, phase in enumerate(phases) if phase.unit), len(phases) - 1)
    counted, names = phases[at], list(dict.fromkeys(phase.name for phase in phases[: at + 1]))
    parts = [f"{names[0]}: {tqdm.format_interval(now - phases[0].began)}", *names[1:]]
    if counted.unit:
        parts.append(_count(counted))
        if counted.done:
            rate = counted.done / max(now - counted.began, 1e-9)
            parts.append(f"{tqdm.format_sizeof(rate)} {counted.unit}/s")
            if counted.total:
                parts.append(f"{tqdm.format_interval(max(counted.total - counted.done, 0) / rate)} left")
        parts += [f"{name} {x:,}" if isinstance(x, int) else f"{name} {x:.2g}" for name, x in counted.figures.items()]
    if innermost is not counted:
        parts.append(f"{innermost.name} {_count(innermost)}" if innermost.unit else innermost.name)
    return ", ".join(parts)


def _count(phase: Phase) -> str:
    return f"{phase.done:,}{f'/{phase.total:,}' if phase.total else ''} {phase.unit}"


class _Line:
    """Draws a call's phases after their steps and, since one step may take minutes, from a thread of its own."""

    def __init__(self, phase: Phase, screen: Screen) -> None:
        self.innermost, self._screen, self._due = phase, screen, phase.began + QUIET_SECONDS
        self._show: Callable[[str], None] | None = None
        self._open, self._lock, self._ended = contextlib.ExitStack(), threading.Lock(), threading.Event()
        # A kernel finds the cell that a thread's output belongs to in its context.
        threading.Thread(target=contextvars.copy_context().run, args=[self._keep_time], daemon=True).start()

    @classmethod
    def if_wanted(cls, phase: Phase) -> "_Line | None":
        screen = _screen()
        return cls(phase, screen) if screen and not machine.this_worker() else None

    def draw(self, phase: Phase) -> None:
        with self._lock:
            if time.monotonic() >= self._due and not self._ended.is_set():
                self._show = self._show or self._open.enter_context(self._screen())
                self._show(describe(phase))
                self._due = time.monotonic() + REDRAW_SECONDS

    def _keep_time(self) -> None:
        while not self._ended.wait(max(self._due - time.monotonic(), 0.01)):
            self.draw(self.innermost)

    def close(self) -> None:
        self._ended.set()
        with self._lock:
            self._open.close()


_line: contextvars.ContextVar[_Line | None] = contextvars.ContextVar("line", default=None)


def _screen() -> Screen | None:
    """Where progress goes, if anywhere: by default, only where somebody is watching."""
    wanted = option("progress")
    if wanted not in ("auto", True, False):
        raise ArgumentError(f"wg-dask.progress must be 'auto', True or False, not {wanted!r}")
    if not wanted:
        return None
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if kernel := getattr(shell, "kernel", None):
        # A front end with a person at it offers to answer input(). nbconvert and its kin do not.
        is_watched = kernel.get_parent().get("content", {}).get("allow_stdin")
        return _cell if is_watched or wanted != "auto" else None
    if sys.stderr is None or sys.stderr.closed:
        return None
    return _terminal if wanted != "auto" or sys.stderr.isatty() else None


@contextlib.contextmanager
def _terminal() -> Iterator[Callable[[str], None]]:
    """tqdm cuts the line to the terminal's width, and keeps it clear of the user's own bars."""
    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True) as bar:
        yield bar.set_description_str


@contextlib.contextmanager
def _cell() -> Iterator[Callable[[str], None]]:
    handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda text: handle.update({"text/plain": text}, raw=True)
    finally:
        handle.update({"text/plain": ""}, raw=True)
