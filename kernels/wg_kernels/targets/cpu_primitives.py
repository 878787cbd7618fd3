"""The primitives of ``wg_kernels.language`` in Numba, and the call that compiles a kernel."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic

from wg_kernels.language import Array
from wg_kernels.targets.base import Parameter

__all__ = [
    "atomic_add",
    "atomic_claim",
    "atomic_maximum",
    "atomic_minimum",
    "exchange",
    "inner",
    "loose_add",
    "stream",
]

# Kernels allocate nothing, so Numba's reference counting would only slow their loops.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
INNER_OPTIONS: dict[str, Any] = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
inner = numba.njit(**INNER_OPTIONS)


def compile_entry(entry: Callable[..., None], parameters: tuple[Parameter, ...]) -> Callable[..., None]:
    """Compile for one signature. The result checks no types: the launcher has done that."""
    types = tuple(
        numba.types.Array(numba.from_dtype(p.dtype), 1, "C", readonly=not p.written)
        if p.is_array
        else numba.from_dtype(p.dtype)
        for p in parameters
    )
    return numba.njit(cache=True, **OPTIONS)(entry).compile(types)


@intrinsic
def exchange(context: Any, value: Any, distance: Any) -> Any:
    return value(value, distance), lambda context, builder, signature, args: args[0]


@intrinsic
def stream(context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return context.unpack_value(builder, array.dtype, builder.gep(data, [args[1]]))

    return array.dtype(array, numba.int64), emit


@intrinsic
def loose_add(context: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda context, builder, signature, args: builder.fadd(*args, flags=["reassoc"])


@inner
def atomic_add(array: Array, index: int, value: Any) -> None:
    array[index] += value


@inner
def atomic_minimum(array: Array, index: int, value: Any) -> None:
    if value < array[index] or value != value:
        array[index] = value


@inner
def atomic_maximum(array: Array, index: int, value: Any) -> None:
    if value > array[index] or value != value:
        array[index] = value


@inner
def atomic_claim(array: Array, index: int, value: int) -> int:
    if array[index] == -1:
        array[index] = value
    return array[index]
