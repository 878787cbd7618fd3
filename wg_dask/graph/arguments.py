"""Checks of the plain arguments that primitives and algorithms share."""

import contextlib
import numbers
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wg_dask.ops.counts import whole_number
from wg_dask.runtime.errors import ArgumentError, DTypeError


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ArgumentError(f"{name} must be a number from 0 to 1, not {value!r}")


def check_iterations(tol: Any, max_iter: Any) -> None:
    if not isinstance(tol, numbers.Real) or not float(tol) >= 0:
        raise ArgumentError(f"tol must be a number of 0 or more, not {tol!r}")
    whole_number(max_iter, "max_iter", 1)


def check_number(name: str, value: Any, least: float = -np.inf) -> None:
    if not isinstance(value, numbers.Real) or not least <= float(value) or abs(float(value)) == np.inf:
        bound = "" if least == -np.inf else f" of {least} or more"
        raise ArgumentError(f"{name} must be a finite number{bound}, not {value!r}")


def origin_side(direction: Any) -> str:
    """The end of an arc at which a walk in this direction enters it."""
    if direction not in ("out", "in"):
        raise ArgumentError(f"direction must be 'out' or 'in', not {direction!r}")
    return "src" if direction == "out" else "dst"


def check_float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    with contextlib.suppress(TypeError):
        if dtype is not None and np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise DTypeError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
