"""What every target provides."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wg_kernels.compiler.source import Dialect
from wg_kernels.language import Array

STAGING_BYTES = 1 << 27
"""The pinned host memory through which arrays go to a GPU."""
NO_CONTEXT = contextlib.nullcontext()


class Parameter(NamedTuple):
    dtype: np.dtype[Any]
    is_array: bool
    written: bool


Launch = Callable[[Any, int, tuple[Any, ...], int, int, int], None]
"""Called with the target, item count, arguments, lanes, replicas and work."""


class Variable(NamedTuple):
    place: int
    dtype: np.dtype[Any]


class Recorded(NamedTuple):
    launch: Launch
    fixed_count: int | None
    arguments: tuple[Any, ...]
    lanes: int
    work_per_item: int


class Tape(abc.ABC):
    """Recorded launches. Their ``variables`` are the arrays, each as its address if on a GPU, and then the scalars."""

    @abc.abstractmethod
    def __call__(self, count: int, variables: Sequence[Any], stream: int) -> bool:
        """Play the launches on a CUDA stream, wait for them, and say if they ran."""

    def start(self, count: int, variables: Sequence[Any], stream: int) -> bool:
        """The same, but they may still be running until `wait` returns."""
        return self(count, variables, stream)

    def wait(self) -> None:  # noqa: B027
        """Return when the launches last started have ended, whatever has been queued behind them."""


class Target(abc.ABC):
    name: str
    xp: Any
    """NumPy or CuPy."""
    array_type: type[Any]
    dialect: Dialect
    device = -1
    """The number of its GPU."""

    @abc.abstractmethod
    def compile(self, name: str, text: str, parameters: tuple[Parameter, ...]) -> Launch:
        """Compile the ``entry`` of a generated module, or load it from the disk cache."""

    @abc.abstractmethod
    def asarray(self, array: Array) -> Array:
        """A NumPy or CuPy array as a contiguous array of this target, copied only if it must be."""

    def asarrays(self, arrays: Sequence[Array]) -> list[Array]:
        """``asarray`` of several 1-D arrays that are used, and dropped, together."""
        return [self.asarray(array) for array in arrays]

    @abc.abstractmethod
    def copy_to_host(self, array: Array) -> NDArray[Any]:
        """A new NumPy array, which the caller may change."""

    @abc.abstractmethod
    def replicas(self, slots: int) -> int:
        """How many copies of a table of this size keep atomic updates from queueing."""

    @abc.abstractmethod
    def sort(self, keys: Array) -> None:
        """Sort in place."""

    @abc.abstractmethod
    def sort_with_order(self, keys: Array, bits: int) -> tuple[Array, Array]:
        """Stably sort uint64 keys below ``2**bits``: the sorted keys, and where each one came from."""

    @abc.abstractmethod
    def flags(self, count: int) -> tuple[Array, NDArray[np.int32]]:
        """Zeroed int32 memory as kernels see it, and as the host does once it has waited for them."""

    @abc.abstractmethod
    def tape(self, launches: Sequence[Recorded], arrays: int, scalars: Sequence[np.dtype[Any]]) -> Tape:
        """What plays these launches, whose variables are so many arrays and then scalars of these dtypes."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Return when this thread's kernels have ended."""

    def selected(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which work goes to this device, on the caller's own stream."""
        return NO_CONTEXT

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which work is ordered with that of every other thread."""
        return NO_CONTEXT


def to_numpy(array: Array) -> NDArray[Any]:
    """A NumPy or CuPy array on the host, copied only if it must be."""
    return array if isinstance(array, np.ndarray) else array.get()


def address_of(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def index_dtype(count: int) -> type[np.signedinteger[Any]]:
    """The narrowest dtype that kernels use for indexing ``count`` elements."""
    return np.int32 if count < 2**31 else np.int64
