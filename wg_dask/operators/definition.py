"""All that a worker needs to run an operator: its body, prototype and hooks."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wg_dask.operators.kernels import UserKernel
from wg_dask.operators.prototype import Hook, Prototype
from wg_dask.ops.counts import whole_number
from wg_dask.ops.tensor_spec import TensorSpec
from wg_dask.runtime.errors import ArgumentError, DTypeError

UFUNCS = {"sum": "add", "min": "minimum", "max": "maximum"}
LANES = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Tile:
    """What a ``tiling`` hook says of a tile with the specs that it was given.

    Parameters
    ----------
    workspace
        The most bytes that the operator allocates at once, besides its outputs.
    rows
        The most rows that it can take. By default the budget decides.
    variant
        Any value, for a function that has a ``variant`` keyword.
    lanes
        For a kernel: the GPU threads that share a row, a power of two up to 32. The grid follows from it.
    """

    workspace: int = 0
    rows: int | None = None
    variant: Any = None
    lanes: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "workspace", whole_number(self.workspace, "a tile's workspace"))
        if self.rows is not None:
            whole_number(self.rows, "a tile's rows", 1)
        if self.lanes not in LANES:
            raise ArgumentError(f"a tile's lanes must be one of {LANES}, not {self.lanes!r}")


@dataclass(frozen=True, eq=False)
class Definition:
    prototype: Prototype
    body: Callable[..., Any]
    infer: Hook | str
    verify: Hook | None
    tiling: Hook | None
    ufuncs: tuple[str, ...] | None
    """If results merge by key: how each output after the keys does."""
    host_only: bool

    @classmethod
    def of(
        cls, body: Any, name: str | None, infer: Any, verify: Any, tiling: Any, combine: Any, whole: Any, placement: Any
    ) -> "Definition":
        if not callable(body):
            raise DTypeError(f"an operator is made of a function or a kernel, not {body!r}")
        name = name or getattr(body, "__name__", "")
        if not (isinstance(name, str) and name.isidentifier()):
            raise ArgumentError(f"an operator's name= must be an identifier, not {name!r}")
        is_kernel = isinstance(body, UserKernel)
        parameters = body.as_operator() if is_kernel else inspect.signature(body, eval_str=True).parameters.values()
        prototype = Prototype.of(name, list(parameters), [whole] if isinstance(whole, str) else whole)
        if isinstance(infer, str) and infer not in RULES:
            raise ArgumentError(f"{name}: infer must be a function or one of {[*RULES]}, not {infer!r}")
        if placement not in (None, "host"):
            raise ArgumentError(f"{name}: placement must be 'host' or None, not {placement!r}")
        return cls(
            prototype,
            body,
            infer if isinstance(infer, str) else prototype.hook("infer", infer),
            verify and prototype.hook("verify", verify),
            tiling and prototype.hook("tiling", tiling, ("budget", "device")),
            _ufuncs(name, combine),
            placement == "host",
        )

    @property
    def name(self) -> str:
        return self.prototype.name


def _ufuncs(name: str, combine: Any) -> tuple[str, ...] | None:
    if combine == "concatenate":
        return None
    if not isinstance(combine, tuple | list) or [*combine[:1]] != ["key"] or not {*combine[1:]} <= UFUNCS.keys():
        raise ArgumentError(
            f"{name}: combine must be 'concatenate', or a tuple of 'key' and then one of {[*UFUNCS]} "
            f"for each other output, not {combine!r}"
        )
    return tuple(UFUNCS[how] for how in combine[1:])


def _broadcast(cut: Mapping[str, TensorSpec], whole: Sequence[TensorSpec]) -> TensorSpec:
    (first, spec), *others = cut.items()
    for name, other in others:
        if other.ndim != spec.ndim:
            raise ArgumentError(f"{first} is {spec} and {name} is {other}, so their rows would not line up")
    try:
        return TensorSpec.broadcast(*cut.values(), *whole)
    except ArgumentError as error:
        raise ArgumentError(f"{', '.join(cut)}: {error}") from None


def _like(cut: Mapping[str, TensorSpec], whole: Sequence[TensorSpec]) -> TensorSpec:
    return next(iter(cut.values()))


RULES = {"broadcast": _broadcast, "like": _like}
"""Each takes the specs of the inputs that are cut into tiles, by name, and of the rest."""


class Parcel:
    """A definition as it is at one call, with the globals that it uses. A worker unpacks it once."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    @functools.cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(self.definition)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self._packed,)


@functools.lru_cache(maxsize=16)
def _unpacked(packed: bytes) -> Parcel:
    import cloudpickle

    return Parcel(cloudpickle.loads(packed))
