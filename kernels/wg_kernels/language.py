"""What a kernel body may say, beyond arithmetic, indexing, ``if``, ``while`` and ``range``.

A kernel is one loop, ``for i in items():``. Each item is worked by a group of lanes: up to a warp
on the GPU, and always one lane on the CPU. These stubs give the primitives their types; each target
supplies the code. Integer literals are int64 and float literals float64 on both.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=np.generic)

Array = Any
"""A contiguous 1-D NumPy or CuPy array."""

In = Annotated[NDArray[S], "read"]
Out = Annotated[NDArray[S], "written"]


def helper(function: F) -> F:
    """Mark a function that kernels may call."""
    function.is_kernel_helper = True  # type: ignore[attr-defined]
    return function


def _only_in_kernels() -> Any:
    raise RuntimeError("kernel primitives can only be called from a compiled kernel")


def items() -> Iterable[int]:
    """The launch's items that fall to this group of lanes."""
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


def exchange(value: T, distance: int) -> T:
    """The value held by lane ``lane() ^ distance``. Every lane of the group must call it."""
    return _only_in_kernels()


def stream(array: NDArray[Any], index: int) -> Any:
    """``array[index]``, for data that is read once and should not push other data out of cache."""
    return _only_in_kernels()


def loose_add(left: T, right: T) -> T:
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
