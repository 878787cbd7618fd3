"""The column types that tables hold, named by their Arrow types, and how each is stored."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.runtime.errors import DTypeError

TEXT = pa.large_string()
NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def is_text(kind: pa.DataType) -> bool:
    return bool(kind == TEXT)


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date32(kind) or pa.types.is_duration(kind))


def is_number(kind: pa.DataType) -> bool:
    """Booleans count, as they do in NumPy."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def describe(kind: pa.DataType) -> str:
    if is_text(kind):
        return "strings"
    return str(np.dtype(kind.to_pandas_dtype()) if is_number(kind) else kind)


def accepted(kind: pa.DataType, name: str) -> pa.DataType:
    """The type in which a user's column of this type is held."""
    if pa.types.is_dictionary(kind):
        return accepted(kind.value_type, name)
    if pa.types.is_string(kind) or pa.types.is_string_view(kind):
        return TEXT
    if pa.types.is_date64(kind):
        return pa.date32()
    if is_text(kind) or is_time(kind) or is_number(kind) or pa.types.is_null(kind):
        return kind
    hint = "cast it to float64, or to whole cents" if pa.types.is_decimal(kind) else "convert it"
    raise DTypeError(f"column {name!r} holds {kind}, not numbers, booleans, times or strings: {hint}")


@functools.cache
def storage_dtype(kind: pa.DataType) -> np.dtype[Any]:
    if is_text(kind) or pa.types.is_null(kind):
        return np.dtype(np.int32)
    if is_time(kind):
        return np.dtype(f"i{kind.bit_width // 8}")
    return np.dtype(np.float32 if kind == pa.float16() else kind.to_pandas_dtype())


def common_type(kinds: Iterable[pa.DataType], name: str) -> pa.DataType:
    """The type that holds the pieces of one column, which have these types."""
    known = sorted({kind for kind in kinds if not pa.types.is_null(kind)}, key=str)
    if len(known) <= 1:
        return known[0] if known else pa.float64()
    if all(map(is_number, known)):
        dtype = np.result_type(*map(storage_dtype, known))
        # Only uint64 beside a signed type sends integers to floats; the cast checks that the values fit.
        return pa.uint64() if dtype.kind == "f" and all(map(pa.types.is_integer, known)) else pa.from_numpy_dtype(dtype)
    if all(map(pa.types.is_timestamp, known)) and len({kind.tz for kind in known}) == 1:
        return min(known, key=lambda kind: NANOSECONDS[kind.unit])
    raise DTypeError(f"{name} must be of one type, not {' and '.join(map(describe, known))}")
