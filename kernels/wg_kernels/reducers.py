"""Reducers: how two partial results, each a tuple of terms, become one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wg_kernels.language import Array
from wg_kernels.targets import Target
from wg_kernels.terms import Term, apply, where

State = Sequence[Term]
Combine = Callable[[State, State], State]


@dataclass(frozen=True, eq=False)
class Reducer:
    identity: tuple[np.generic, ...]
    """The state before any element; it also gives the dtypes."""
    combine: Combine
    ufuncs: tuple[str, ...] | None = None
    """Set when each component combines on its own, which lets it be updated atomically."""

    def blank(self, target: Target, count: int) -> list[Array]:
        """``count`` states that have seen no element, as one array per component."""
        # Not zeros: pages that are mapped lazily fault twice when they are read before they are written.
        return [target.xp.full(count, value, value.dtype) for value in self.identity]

    def empty(self, target: Target, count: int) -> list[Array]:
        """Room for states that are all to be overwritten."""
        return [target.xp.empty(count, value.dtype) for value in self.identity]


def wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The 64-bit dtype in which values of ``dtype`` accumulate."""
    return np.dtype({"f": np.float64, "u": np.uint64}.get(dtype.kind, np.int64))


def componentwise(ufuncs: Sequence[str], dtypes: Sequence[np.dtype[Any]]) -> Reducer:
    """Reduce each 64-bit component with its own ``add``, ``minimum`` or ``maximum``."""
    return _componentwise(tuple(ufuncs), tuple(dtypes))


@functools.cache
def _componentwise(ufuncs: tuple[str, ...], dtypes: tuple[np.dtype[Any], ...]) -> Reducer:
    def combine(left: State, right: State) -> State:
        return [
            Term("loose_add", a.dtype, (a, b)) if ufunc == "add" and a.dtype.kind == "f" else apply(ufunc, a, b)
            for ufunc, a, b in zip(ufuncs, left, right, strict=True)
        ]

    return Reducer(tuple(map(_identity, ufuncs, dtypes)), combine, tuple(ufuncs))


def _identity(ufunc: str, dtype: np.dtype[Any]) -> np.generic:
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type({"add": 0, "minimum": high, "maximum": low}[ufunc])


def without_identity(combine: Combine, dtypes: Sequence[np.dtype[Any]]) -> Reducer:
    """Make a reducer of any ``combine``, by ending the state with a flag: has it seen an element?"""

    def flagged(left: State, right: State) -> State:
        (*a, seen_a), (*b, seen_b) = left, right
        both = combine(a, b)
        values = [where(seen_a, where(seen_b, z, x), y) for x, y, z in zip(a, b, both, strict=True)]
        return [*values, apply("bitwise_or", seen_a, seen_b)]

    return Reducer((*(dtype.type(0) for dtype in dtypes), np.False_), flagged)


def lexicographic(ufunc: str) -> Combine:
    """Keep the ``minimum`` or ``maximum`` of two tuples. As in NumPy, NaN beats every number."""
    beats = "less" if ufunc == "minimum" else "greater"

    def wins(a: Term, b: Term) -> Term:
        only_a_is_nan = apply("greater", apply("isnan", a), apply("isnan", b))
        return apply("bitwise_or", apply(beats, a, b), only_a_is_nan)

    def combine(left: State, right: State) -> State:
        take_left = wins(left[-1], right[-1])
        for a, b in zip(left[-2::-1], right[-2::-1], strict=True):
            take_left = apply("bitwise_or", wins(a, b), apply("greater", take_left, wins(b, a)))
        return [where(take_left, a, b) for a, b in zip(left, right, strict=True)]

    return combine
