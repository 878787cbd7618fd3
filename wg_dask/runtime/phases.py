"""The phase of work that a call is in, and the names under which the Dask dashboard shows it."""

import contextlib
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import dask


@dataclass(eq=False)
class Phase:
    name: str
    parent: "Phase | None"
    total: int | None
    unit: str | None
    """What it counts, if anything."""
    done: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)
    span: dict[str, Any] | None = None
    """The annotations that put a task in its span, once one has needed them."""

    @property
    def lineage(self) -> list["Phase"]:
        """The outermost phase, and so on down to this one."""
        return [*self.parent.lineage, self] if self.parent else [self]


current: ContextVar[Phase | None] = ContextVar("phase", default=None)


def task_name(step: str) -> str:
    """The dashboard groups tasks by name, and a group has one span, so each call needs names of its own."""
    phase = current.get()
    if phase is None:
        return step
    # Dask may take a word after a hyphen for a hash, and end the name there.
    return f"{phase.lineage[0].name.replace(' ', '_').replace('-', '_')}.{step}"


def in_span() -> contextlib.AbstractContextManager[Any]:
    """A context in which tasks are submitted under the present phase's span, within any of the user's."""
    return _in_span(current.get())


def _in_span(phase: Phase | None) -> contextlib.AbstractContextManager[Any]:
    if phase is None:
        return contextlib.nullcontext()
    if phase.parent and phase.parent.name == phase.name:
        return _in_span(phase.parent)
    if phase.span is None:
        from distributed import span

        with _in_span(phase.parent), span(phase.name):
            phase.span = {"span": dask.get_annotations()["span"]}
    return dask.annotate(**phase.span)
