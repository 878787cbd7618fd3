"""The primitives of ``wg_kernels.language`` in Numba, and the call that compiles a kernel."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from wg_kernels.language import Array
from wg_kernels.targets.base import Parameter

__all__ = [
    "atomic_add",
    "atomic_claim",
    "atomic_maximum",
    "atomic_minimum",
    "bits_of",
    "compare_swap",
    "copy_bytes",
    "exchange",
    "fetch_add",
    "fetch_max",
    "fetch_min",
    "fetch_swap",
    "float_of",
    "float_to_half",
    "fresh",
    "from_lanes",
    "half_to_float",
    "high_product",
    "inner",
    "leading_zeros",
    "loose_add",
    "popcount",
    "prefetch",
    "read_at",
    "stream",
    "write_at",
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


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def exchange(context: Any, value: Any, distance: Any) -> Any:
    return value(value, distance), lambda context, builder, signature, args: args[0]


@intrinsic
def stream(context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.unpack_value(builder, array.dtype, _address(context, builder, array, *args))

    return array.dtype(array, numba.int64), emit


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        # For reading, into every level, as data.
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), at, *map(cgutils.int32_t, (0, 3, 1)))

    return numba.void(array, numba.int64), emit


@intrinsic
def copy_bytes(context: Any, out: Any, at: Any, source: Any, start: Any, count: Any, rank: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = _address(context, builder, out, *args[:2]), _address(context, builder, source, *args[2:4])
        cgutils.raw_memcpy(builder, *ends, args[4], 1)

    return numba.void(out, numba.int64, source, *[numba.int64] * 4), emit


def _file_call(name: str, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, name, ir.IntType(64), args[0], _address(context, builder, array, *args[1:3]), *args[3:])

    return numba.int64(numba.int32, array, *[numba.int64] * 3), emit


@intrinsic
def read_at(context: Any, descriptor: Any, array: Any, start: Any, count: Any, offset: Any) -> Any:
    return _file_call("pread", array)


@intrinsic
def write_at(context: Any, descriptor: Any, array: Any, start: Any, count: Any, offset: Any) -> Any:
    return _file_call("pwrite", array)


@intrinsic
def loose_add(context: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda context, builder, signature, args: builder.fadd(*args, flags=["reassoc"])


@intrinsic
def popcount(context: Any, bits: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, args: builder.ctpop(*args)


@intrinsic
def leading_zeros(context: Any, bits: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, args: builder.ctlz(*args, ir.IntType(1)(0))


@intrinsic
def high_product(context: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in args))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return numba.uint64(numba.uint64, numba.uint64), emit


def _bitcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(*args, context.get_value_type(signature.return_type))


@intrinsic
def bits_of(context: Any, value: Any) -> Any:
    return getattr(numba, f"uint{value.bitwidth}")(value), _bitcast


@intrinsic
def float_of(context: Any, bits: Any) -> Any:
    return getattr(numba, f"float{bits.bitwidth}")(bits), _bitcast


@intrinsic
def half_to_float(context: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(builder.bitcast(*args, ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), emit


@intrinsic
def float_to_half(context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fptrunc(*args, ir.HalfType()), ir.IntType(16))

    return numba.uint16(numba.float32), emit


def _at_element(array: Any, operands: int, act: Callable[..., Any]) -> Any:
    """The signature and code of ``act(builder, address, *operands)`` on one element of an array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return act(builder, _address(context, builder, array, *args[:2]), *args[2:])

    return array.dtype(array, numba.int64, *[array.dtype] * operands), emit


def _update(array: Any, operation: str) -> Any:
    return _at_element(array, 1, lambda builder, at, value: builder.atomic_rmw(operation, at, value, "monotonic"))


@intrinsic
def fetch_add(context: Any, array: Any, index: Any, value: Any) -> Any:
    return _update(array, "fadd" if isinstance(array.dtype, numba.types.Float) else "add")


@intrinsic
def fetch_min(context: Any, array: Any, index: Any, value: Any) -> Any:
    return _update(array, "min" if array.dtype.signed else "umin")


@intrinsic
def fetch_max(context: Any, array: Any, index: Any, value: Any) -> Any:
    return _update(array, "max" if array.dtype.signed else "umax")


@intrinsic
def fetch_swap(context: Any, array: Any, index: Any, value: Any) -> Any:
    return _update(array, "xchg")


@intrinsic
def compare_swap(context: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    return _at_element(array, 2, lambda builder, *args: builder.extract_value(builder.cmpxchg(*args, "monotonic"), 0))


@intrinsic
def fresh(context: Any, array: Any, index: Any) -> Any:
    return _at_element(array, 0, lambda builder, at: builder.load_atomic(at, "monotonic", array.dtype.bitwidth // 8))


@inner
def from_lanes(array: Array, index: int) -> Any:
    return array[index]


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
