"""Typed scalar formulas over arrays, which ``codegen`` turns into the statements of a kernel."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wg_kernels.language import Array

UFUNCS = frozenset(
    """add subtract multiply divide floor_divide remainder power negative positive absolute sign square
    minimum maximum fmin fmax sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan
    arctan2 sinh cosh tanh hypot floor ceil rint trunc copysign isnan isinf isfinite
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift""".split()  # noqa: SIM905
)
"""The NumPy ufuncs that both compilers take."""


@dataclass(frozen=True, eq=False)
class Operand:
    """Stands for an array that is found at each launch, so that the code around it is generated once."""

    dtype: np.dtype[Any]
    fetch: Callable[[Any], Array]
    """Given whatever the launch was given as its ``inputs``."""


class Term:
    """One node of a formula. ``payload`` is a load's array, a scalar's value or a variable's name."""

    __slots__ = ("args", "dtype", "op", "payload")

    def __init__(self, op: str, dtype: DTypeLike, args: tuple["Term", ...] = (), payload: Any = None) -> None:
        self.op, self.args, self.payload = op, args, payload
        self.dtype: np.dtype[Any] = np.dtype(dtype)


def variable(name: str, dtype: DTypeLike) -> Term:
    """A variable that the kernel's template sets."""
    return Term("variable", dtype, payload=name)


ELEMENT = variable("element", np.int64)
"""The index of the element being folded: an arc, or a vertex."""
SEGMENT = variable("segment", np.int64)
"""The index of the segment that the element belongs to: a row, or a key."""


def scalar(value: Any, dtype: DTypeLike) -> Term:
    """A constant. It is passed as an argument, so a new value needs no new kernel."""
    return Term("scalar", dtype, payload=np.dtype(dtype).type(value))


def load(array: "Array | Operand", index: Term) -> Term:
    return Term("load", array.dtype, (index,), array)


def offset(index: Term, amount: int) -> Term:
    return apply("add", index, scalar(amount, np.int64))


def cast(term: Term, dtype: DTypeLike) -> Term:
    return term if term.dtype == dtype else Term("cast", dtype, (term,))


def where(condition: Term, yes: Term, no: Term) -> Term:
    dtype = np.promote_types(yes.dtype, no.dtype)
    return Term("where", dtype, (cast(condition, np.bool_), cast(yes, dtype), cast(no, dtype)))


@functools.cache
def loop_dtypes(ufunc: str, *given: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes in which NumPy would take the operands and give the result; ``int`` and ``float`` adapt."""
    dtypes = getattr(np, ufunc).resolve_dtypes((*given, None))
    return tuple(np.dtype(np.float32) if dtype == np.float16 else dtype for dtype in dtypes)


def apply(ufunc: str, *operands: Term) -> Term:
    """The named NumPy ufunc, with NumPy's dtypes."""
    *inputs, result = loop_dtypes(ufunc, *(operand.dtype for operand in operands))
    args = tuple(map(cast, operands, inputs))
    if inputs[0] != inputs[-1]:
        # An int64 against a uint64: C would compare them as unsigned, and Numba as floats.
        signed = args[inputs[0].kind == "u"]
        zero, one = scalar(0, np.int64), scalar(1, np.int64)
        by_sign = apply(ufunc, *(zero if arg is signed else one for arg in args))
        return where(apply("less", signed, zero), by_sign, apply(ufunc, *(cast(a, np.uint64) for a in args)))
    if ufunc in ("floor_divide", "remainder") and result.kind != "u":
        return (_float_divmod if result.kind == "f" else _signed_divmod)(*args)[ufunc == "remainder"]
    return Term(ufunc, result, args)


def _signed_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    """The least integer over -1 traps on a CPU. NumPy wraps it."""
    negating = apply("equal", b, scalar(-1, b.dtype))
    operands = a, where(negating, scalar(1, b.dtype), b)
    quotient = where(negating, apply("negative", a), Term("floor_divide", a.dtype, operands))
    return quotient, Term("remainder", a.dtype, operands)


def _float_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    """CuPy floors the rounded quotient, making ``1 // 0.1`` 10. NumPy starts from the exact remainder."""
    zero, one = scalar(0, a.dtype), scalar(1, a.dtype)
    rest = Term("fmod", a.dtype, (a, b))
    signs_differ = apply("not_equal", apply("less", rest, zero), apply("less", b, zero))
    overshot = apply("bitwise_and", signs_differ, apply("not_equal", rest, zero))
    quotient = apply("rint", apply("divide", apply("subtract", a, rest), b))
    quotient = where(overshot, apply("subtract", quotient, one), quotient)
    return where(apply("equal", b, zero), apply("divide", a, b), quotient), where(overshot, apply("add", rest, b), rest)


def contains(ordered: Operand, count: int, value: Term) -> Term:
    """Whether ``value`` is in a sorted array whose ``count`` is a power of two, by bisection."""
    at, step = scalar(0, np.int64), count // 2
    while step:
        further = offset(at, step)
        at, step = where(apply("less_equal", load(ordered, further), value), further, at), step // 2
    return apply("equal", load(ordered, at), value)
