"""What each operation means on numbers, times and strings, in the terms that kernels compile."""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from wg_dask.graph.expressions import TIMES, Property
from wg_dask.ops.types import NANOSECONDS, TEXT, describe, is_text, is_time
from wg_dask.runtime.errors import DataError, DTypeError
from wg_kernels import terms
from wg_kernels.terms import Operand, Term, apply, load, scalar, where

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


@dataclass(frozen=True)
class Value:
    """An expression's value in the loop. A constant stays a Python object until it meets one of these."""

    term: Term
    special: pa.DataType | None = None
    """The type of a time, or of a string, whose term is then its code."""
    valid: Term | None = None
    name: str = "the value"
    source: Property | None = None
    """The property that was read, if that is all the value is."""
    strings: Callable[[Any], pa.ChunkedArray] | None = None
    """Given a launch's inputs: the string that each code stands for."""

    @property
    def type(self) -> pa.DataType:
        return pa.from_numpy_dtype(self.term.dtype) if self.special is None else self.special


def _look_up(value: Value, dtype: DTypeLike, make: Callable[[pa.ChunkedArray, Any], pa.ChunkedArray]) -> Term:
    """A string's entry in a table that ``make`` works out, at each launch, from all the strings."""
    strings = value.strings
    assert strings

    def fetch(inputs: Any) -> Any:
        # A null's code is 0 even where there are no strings, and is read before a filter can drop it.
        return inputs.target.asarray(np.pad(make(strings(inputs), inputs).to_numpy(), (0, 1)))

    return load(Operand(np.dtype(dtype), fetch), whole(value).term)


def whole(value: Value) -> Value:
    """The value, which must have no nulls."""
    if value.valid is not None and not (value.source and value.source.present):
        raise DataError(
            f"{value.name} has nulls, which cannot be used as values: give them one with .fillna(...), "
            "or first filter on .notna()"
        )
    return value


def kind_of(operand: Any) -> str:
    if isinstance(operand, Value):
        return "number" if operand.special is None else "string" if is_text(operand.special) else "time"
    if isinstance(operand, (*TIMES, np.datetime64, np.timedelta64)):
        return "time"
    return "string" if isinstance(operand, str) else "number"


def _shown(operand: Any) -> str:
    return f"{operand.name} ({describe(operand.type)})" if isinstance(operand, Value) else repr(operand)


def _refusal(what: str, operands: Sequence[Any]) -> DTypeError:
    return DTypeError(f"{what} cannot take {' and '.join(map(_shown, operands))}")


def numbers(what: str, operands: Sequence[Any]) -> list[Term]:
    """The operands' terms. As in NumPy, a Python number takes the dtype of its company where it can."""
    if any(kind_of(operand) != "number" for operand in operands):
        raise _refusal(what, operands)
    company = [o.term.dtype if isinstance(o, Value) else o.dtype for o in operands if not _is_python(o)]
    return [whole(o).term if isinstance(o, Value) else _constant(o, company) for o in operands]


def _is_python(operand: Any) -> bool:
    return not isinstance(operand, Value | np.generic)


def _constant(number: Any, company: Sequence[np.dtype[Any]]) -> Term:
    if not _is_python(number):
        return scalar(number, np.float32 if number.dtype == np.float16 else number.dtype)
    dtype = np.result_type(*company, type(number)())
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        dtype = np.dtype(np.int64 if -(2**63) <= number < 2**63 else np.uint64 if 0 <= number < 2**64 else np.float64)
    return scalar(number, dtype)


def call(ufunc: str, operands: Sequence[Any]) -> Value:
    kinds = {kind_of(operand) for operand in operands}
    if ufunc in COMPARISONS and "time" in kinds:
        return Value(_compare_times(ufunc, *operands))
    if ufunc in ("equal", "not_equal") and kinds == {"string"}:
        same = _same_strings(*operands)
        return Value(same if ufunc == "equal" else apply("logical_not", same))
    args = numbers(ufunc, operands)
    try:
        result = apply(ufunc, *args)
    except TypeError:
        raise _refusal(ufunc, operands) from None
    if ufunc == "power" and result.dtype.kind != "f":
        return Value(_integer_power(result.args[0], operands[1]))
    return Value(result)


def _integer_power(base: Term, exponent: Any) -> Term:
    if isinstance(exponent, Value) or exponent < 0:
        raise DTypeError("an integer takes only a constant power of 0 or more: use .astype('float64') on the base")
    result = scalar(1, base.dtype)
    for bit in f"{int(exponent):b}":
        result = apply("square", result)
        result = apply("multiply", result, base) if bit == "1" else result
    return result


def choose(condition: Any, yes: Any, no: Any) -> Value:
    (test,) = numbers("where", [condition])
    if "time" in (kind_of(yes), kind_of(no)):
        like = next((o for o in (yes, no) if isinstance(o, Value) and kind_of(o) == "time"), None)
        if like is None:
            raise _refusal("where", [yes, no])
        return Value(where(test, _time_like(like, yes), _time_like(like, no)), like.special)
    return Value(where(test, *numbers("where", [yes, no])))


def is_null(value: Any) -> Value:
    if isinstance(value, Value) and value.valid is not None:
        return Value(apply("logical_not", value.valid))
    if kind_of(value) != "number":
        return Value(scalar(False, np.bool_))
    return Value(apply("isnan", *numbers("isna", [value])))


def fill_nulls(value: Any, filler: Any) -> Value:
    present = replace(value, valid=None) if isinstance(value, Value) else value
    if kind_of(value) != "string" or kind_of(filler) != "string":
        return choose(is_null(value), filler, present)
    if not isinstance(value, Value) or value.valid is None:
        return value
    strings = value.strings
    assert strings
    code = where(value.valid, apply("add", value.term, scalar(1, np.int32)), scalar(0, np.int32))
    return Value(
        code, TEXT, None, value.name, None, lambda inputs: pa.chunked_array([[filler], *strings(inputs).chunks], TEXT)
    )


def is_in(value: Any, wanted: Sequence[Any]) -> Value:
    if not isinstance(value, Value):
        raise _refusal("isin", [value])
    if not wanted:
        return Value(scalar(False, np.bool_))
    kind = kind_of(whole(value))
    odd = [w for w in wanted if kind_of(w) != kind and (kind, kind_of(w)) != ("time", "string")]
    if odd:
        raise _refusal("isin", [value, odd[0]])
    if kind == "string":
        return Value(_look_up(value, np.bool_, lambda strings, inputs: pc.is_in(strings, pa.array(wanted, TEXT))))
    if kind == "time":
        step = NANOSECONDS[_unit(value.type)]
        wanted = [ticks for ticks, rest in (divmod(_nanoseconds(value, w), step) for w in wanted) if not rest]
    ordered = _exactly_as(wanted, value.term.dtype)
    if not len(ordered):
        return Value(scalar(False, np.bool_))
    padded = np.pad(ordered, (0, (1 << (len(ordered) - 1).bit_length()) - len(ordered)), mode="edge")
    listed = Operand(padded.dtype, lambda inputs: inputs.target.asarray(padded))
    return Value(terms.contains(listed, len(padded), value.term))


def _exactly_as(wanted: Sequence[Any], dtype: np.dtype[Any]) -> Any:
    """Those of the numbers that a value of this dtype can equal, sorted."""
    wanted = [w for w in wanted if w == w]
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        wanted = [int(w) for w in wanted if abs(w) != np.inf and int(w) == w and low <= int(w) <= high]
    return np.unique(np.array(wanted, dtype))


def _same_strings(left: Any, right: Any) -> Term:
    if not isinstance(left, Value):
        left, right = right, left
    if not isinstance(right, Value):
        return is_in(left, [right]).term
    if left.source is not None and left.source == right.source:
        return apply("equal", whole(left).term, whole(right).term)

    def renumber(strings: pa.ChunkedArray, inputs: Any) -> pa.ChunkedArray:
        """By first place among the left's strings, where a filler may repeat one."""
        return pc.index_in(strings, left.strings(inputs).combine_chunks()).fill_null(-1)

    return apply("equal", *(_look_up(side, np.int32, renumber) for side in (left, right)))


def _unit(kind: pa.DataType) -> str:
    return "D" if pa.types.is_date32(kind) else kind.unit


def _family(kind: pa.DataType) -> str:
    if pa.types.is_duration(kind):
        return "a duration"
    return "a time with a zone" if getattr(kind, "tz", None) else "a time with no zone"


def _check_family(value: Value, other: Any, kind: pa.DataType) -> None:
    if not is_time(kind):
        raise _refusal("a comparison", [value, other])
    if _family(value.type) != _family(kind):
        raise DTypeError(f"{value.name} is {_family(value.type)}, but {_shown(other)} is {_family(kind)}")


def _nanoseconds(value: Value, constant: Any) -> int:
    """A constant that is set against a time, which may be written as a string."""
    if kind_of(constant) == "number":
        raise _refusal("a comparison", [value, constant])
    as_span = isinstance(constant, datetime.timedelta | np.timedelta64)
    as_span |= isinstance(constant, str) and pa.types.is_duration(value.type)
    try:
        time = pd.Timedelta(constant) if as_span else pd.Timestamp(constant)
        unit = time.unit
    except (ValueError, AttributeError):
        raise DTypeError(f"{constant!r} is not a time that {value.name} can be compared with") from None
    _check_family(value, constant, pa.duration(unit) if as_span else pa.timestamp(unit, time.tz and "UTC"))
    return int(time.asm8.view(np.int64)) * NANOSECONDS[unit]


def _time_like(like: Value, operand: Any) -> Term:
    """The operand's term, which must be in the very unit of ``like``."""
    if isinstance(operand, Value):
        if operand.type != like.type:
            raise _refusal("where", [like, operand])
        return whole(operand).term
    ticks, rest = divmod(_nanoseconds(like, operand), NANOSECONDS[_unit(like.type)])
    if rest or abs(ticks) > np.iinfo(like.term.dtype).max:
        raise DTypeError(f"{operand!r} does not fit the type of {_shown(like)}")
    return scalar(ticks, like.term.dtype)


def _compare_times(ufunc: str, left: Any, right: Any) -> Term:
    """Compare in the coarser unit, with the remainder to break ties, so that nothing overflows or rounds."""
    times = [o for o in (left, right) if isinstance(o, Value) and kind_of(o) == "time"]
    if not times:
        raise _refusal("a comparison", [left, right])
    coarse = max(times, key=lambda time: NANOSECONDS[_unit(time.type)])
    step = NANOSECONDS[_unit(coarse.type)]

    def split(operand: Any) -> tuple[Term, Term]:
        if not isinstance(operand, Value):
            ticks, rest = divmod(_nanoseconds(coarse, operand), step)
            return _constant(ticks, []), scalar(rest, np.int64)
        _check_family(coarse, operand, operand.type)
        factor, term = step // NANOSECONDS[_unit(operand.type)], whole(operand).term
        if factor == 1:
            return term, scalar(0, np.int64)
        return apply("floor_divide", term, scalar(factor, np.int64)), apply("remainder", term, scalar(factor, np.int64))

    (a, a_rest), (b, b_rest) = split(left), split(right)
    return where(apply("equal", a, b), apply(ufunc, a_rest, b_rest), apply(ufunc, a, b))
