"""What a kernel body may say, beyond arithmetic, indexing, ``if``, ``while`` and ``range``.

A kernel is one loop, ``for i in items():``. Each item is worked by a group of lanes: up to a warp
on the GPU, and always one lane on the CPU. These stubs give the primitives their types; each target
supplies the code. Integer literals are int64 and float literals float64 on both.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

S = TypeVar("S", bound=np.generic)

Array = Any
"""A contiguous 1-D NumPy or CuPy array."""

Int = int | np.signedinteger[Any]
"""An int64 in a kernel, however it came to be."""

In = Annotated[NDArray[S], "read"]
Out = Annotated[NDArray[S], "written"]


def helper[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that kernels may call."""
    function.is_kernel_helper = True  # type: ignore[attr-defined]
    return function


def _only_in_kernels() -> Any:
    raise RuntimeError("kernel primitives can only be called from a compiled kernel")


def items() -> Iterable[int]:
    """The launch's items that fall to this group of lanes."""
    return _only_in_kernels()


def item_count() -> int:
    """How many items the launch has. A helper cannot call it."""
    return _only_in_kernels()


def is_serial() -> bool:
    """Whether a thread has one lane and takes item after item, so that it must look ahead to hide a wait for memory."""
    return _only_in_kernels()


def steps(count: int) -> Iterable[int]:
    """``range(count)`` for a kernel's hot loop, unrolled as suits the target."""
    return _only_in_kernels()


def lane() -> int:
    """This lane's rank in its group."""
    return _only_in_kernels()


def lane_bits() -> int:
    """The group has ``1 << lane_bits()`` lanes."""
    return _only_in_kernels()


def replica() -> int:
    """Which of the launch's ``replicas`` copies of a shared table this group updates."""
    return _only_in_kernels()


def exchange[T](value: T, distance: int) -> T:
    """The value held by lane ``lane() ^ distance``. Every lane of the group must call it."""
    return _only_in_kernels()


def ballot(flag: Any) -> int:
    """A bit for each lane of the group, set where its ``flag`` holds. Every lane must call it; a helper cannot."""
    return _only_in_kernels()


def broadcast[T](value: T, source: int) -> T:
    """The value held by lane ``source``. Every lane of the group must call it; a helper cannot."""
    return _only_in_kernels()


def sync_lanes() -> None:
    """Wait for the group's other lanes, and see what they wrote."""
    _only_in_kernels()


def from_lanes(array: NDArray[np.int64], index: Any) -> Any:
    """Read an element that another lane of the group may have written before `sync_lanes`."""
    return _only_in_kernels()


def popcount(bits: Any) -> int:
    """How many bits of a 64-bit integer are set."""
    return _only_in_kernels()


def leading_zeros(bits: Any) -> int:
    """How many bits of a 64-bit integer come before the first that is set."""
    return _only_in_kernels()


def high_product(left: np.uint64, right: np.uint64) -> np.uint64:
    """The upper half of the 128-bit product."""
    return _only_in_kernels()


def bits_of(value: Any) -> Any:
    """A float32 or float64 as the unsigned integer with its bits."""
    return _only_in_kernels()


def float_of(bits: Any) -> Any:
    """A uint32 or uint64 as the float with its bits."""
    return _only_in_kernels()


def half_to_float(bits: np.uint16) -> np.float32:
    """The float16 with these bits."""
    return _only_in_kernels()


def float_to_half(value: np.float32) -> np.uint16:
    """The bits of the nearest float16."""
    return _only_in_kernels()


def stream(array: NDArray[Any], index: int) -> Any:
    """``array[index]``, for data that is read once and should not push other data out of cache."""
    return _only_in_kernels()


def prefetch(array: NDArray[Any], index: Int) -> None:
    """Start fetching the cache line that holds an element."""
    _only_in_kernels()


def copy_bytes(out: Array, at: Int, source: Array, start: Int, count: Int, rank: int, lanes: int) -> None:
    """``out[at:at + count] = source[start:start + count]`` for uint8 arrays: the share of one of ``lanes`` lanes."""
    _only_in_kernels()


def read_at(descriptor: int, array: Array, start: int, count: int, offset: int) -> int:
    """POSIX ``pread`` into a uint8 array. Only the CPU has it."""
    return _only_in_kernels()


def write_at(descriptor: int, array: Array, start: int, count: int, offset: int) -> int:
    """POSIX ``pwrite`` from a uint8 array. Only the CPU has it."""
    return _only_in_kernels()


def loose_add[T](left: T, right: T) -> T:
    """A float sum that the compiler may regroup with its neighbours."""
    return _only_in_kernels()


# CPU threads never share a replica, so there these four are plain updates.


def atomic_add(array: NDArray[Any], index: int, value: Any) -> None:
    """Add to a 64-bit element."""
    _only_in_kernels()


def atomic_minimum(array: NDArray[Any], index: int, value: Any) -> None:
    """Lower a 64-bit element; NaN wins."""
    _only_in_kernels()


def atomic_maximum(array: NDArray[Any], index: int, value: Any) -> None:
    """Raise a 64-bit element; NaN wins."""
    _only_in_kernels()


def atomic_claim(array: NDArray[np.int64], index: int, value: int) -> int:
    """Write ``value`` if the element is -1, and return what the element then holds."""
    return _only_in_kernels()


# These are atomic among all threads of either target, on 32- and 64-bit integers. Each returns the old element.


def fetch_add(array: NDArray[Any], index: Any, value: Any) -> Any:
    """Add to an element, which may be a float too."""
    return _only_in_kernels()


def fetch_min(array: NDArray[Any], index: Any, value: Any) -> Any:
    """Lower an element."""
    return _only_in_kernels()


def fetch_max(array: NDArray[Any], index: Any, value: Any) -> Any:
    """Raise an element."""
    return _only_in_kernels()


def fetch_swap(array: NDArray[Any], index: Any, value: Any) -> Any:
    """Replace an element."""
    return _only_in_kernels()


def compare_swap(array: NDArray[Any], index: Any, expected: Any, value: Any) -> Any:
    """Replace an element if it is ``expected``."""
    return _only_in_kernels()


def fresh(array: NDArray[Any], index: Any) -> Any:
    """Read an element that other threads may be writing."""
    return _only_in_kernels()
