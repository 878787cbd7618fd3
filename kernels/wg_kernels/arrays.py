"""Small whole-array steps that the larger kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wg_kernels.compiler.kernel import kernel
from wg_kernels.compiler.recording import Fixed
from wg_kernels.language import Array, In, Out, item_count, items
from wg_kernels.targets import Target

CLEARED_AT_ONCE = 4


@kernel
def _take(source: In[Any], order: In[np.integer[Any]], out: Out[Any]) -> None:
    for i in items():
        out[i] = source[np.uint64(order[i])]


@kernel
def _take_or_zero(source: In[Any], order: In[np.integer[Any]], out: Out[Any]) -> None:
    for i in items():
        place = np.int64(order[i])
        out[i] = source[np.uint64(place if place > 0 else 0)] * (place >= 0)


def take(target: Target, source: Array, order: Array, partial: bool = False) -> Array:
    """``source[order]`` on every core, for indices known to be in range. If ``partial``, -1 gives a zero."""
    out = target.xp.empty(len(order), source.dtype)
    # Moving bits needs one kernel per width, not one per dtype.
    bits = f"u{source.dtype.itemsize}"
    (_take_or_zero if partial else _take)(target, len(order), source.view(bits), order, out.view(bits))
    return out


@kernel
def _clear(out: Out[Any], count: int) -> None:
    for i in items():
        # A GPU takes longer to start a thread than that does to write one element.
        for j in range(CLEARED_AT_ONCE):
            if i + j * item_count() < count:
                out[i + j * item_count()] = False


def clear(target: Target, array: Array, count: int) -> None:
    """Zero the first ``count`` elements with a kernel, which a recording takes in as it would no other call."""
    _clear(target, Fixed(-(-count // CLEARED_AT_ONCE)), array, count, like=array.dtype)


def differs(target: Target, values: Array) -> Array:
    """Whether each element differs from the one before it; the first does."""
    flags = target.xp.ones(len(values), np.bool_)
    target.xp.not_equal(values[1:], values[:-1], out=flags[1:])
    return flags


def run_offsets(target: Target, first_of_run: Array) -> Array:
    """The offsets of the runs that start where the flags are set."""
    starts = target.xp.flatnonzero(first_of_run)
    offsets = target.xp.full(len(starts) + 1, len(first_of_run), np.int64)
    offsets[:-1] = starts
    return offsets


def map_arrays(function: Callable[[Array], Any], value: Any) -> Any:
    """``value``, an array or nested tuples that hold arrays, with each array passed through ``function``."""
    if isinstance(value, tuple):
        members = (map_arrays(function, member) for member in value)
        return type(value)(*members) if hasattr(value, "_fields") else tuple(members)
    return function(value) if getattr(value, "ndim", 0) else value


def arrays_in(value: Any) -> list[Array]:
    """The arrays that ``map_arrays`` visits, in order."""
    if isinstance(value, tuple):
        return [array for member in value for array in arrays_in(member)]
    return [value] if getattr(value, "ndim", 0) else []


def map_together(function: Callable[[list[Array]], list[Array]], value: Any) -> Any:
    """``map_arrays`` for a function that takes all the arrays at once."""
    moved = iter(function(arrays_in(value)))
    return map_arrays(lambda array: next(moved), value)


def bits_for(count: int) -> int:
    """The bits that numbers below ``count`` need."""
    return max(count - 1, 1).bit_length()
