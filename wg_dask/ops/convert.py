"""Columns from and to NumPy, CuPy, Arrow and pandas."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wg_dask.ops import cudf_boundary
from wg_dask.ops.spec import Field
from wg_dask.ops.table import Column, Labels
from wg_dask.ops.types import accepted, describe, is_number, is_text, is_time, storage_dtype
from wg_dask.runtime.block import Block
from wg_dask.runtime.errors import DataError, DTypeError
from wg_kernels.language import Array
from wg_kernels.targets import Target, target_of


def is_device_array(values: Any) -> bool:
    return type(values).__module__.partition(".")[0] == "cupy"


def to_column(values: Any, name: str) -> Column:
    """A column of any 1-D values, sharing their memory where it can. A NaN becomes a null."""
    if cudf_boundary.is_cudf(values):
        values = cudf_boundary.export_column(values)
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        values = pa.array(values)
    if isinstance(values, pd.Series | pd.Index) and isinstance(values.dtype, np.dtype):
        values = values.to_numpy()
    if isinstance(values, range):
        values = np.arange(values.start, values.stop, values.step)
    if getattr(values, "ndim", 1) != 1:
        raise DTypeError(f"{name!r} must have one dimension, not {values.ndim}")
    if (isinstance(values, np.ndarray) or is_device_array(values)) and values.dtype.kind in "biuf":
        if values.dtype.itemsize > 8:
            raise DTypeError(f"column {name!r} holds {values.dtype}: cast it to float64")
        return _from_numbers(values, pa.from_numpy_dtype(values.dtype.newbyteorder("=")))
    return _from_arrow(_as_arrow(values, name), name)


def _as_arrow(values: Any, name: str) -> pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    try:
        try:
            array = pa.array(values, from_pandas=True)
        except OverflowError:
            array = pa.array(values, pa.uint64(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise DTypeError(f"column {name!r} must hold values of one type that fits 64 bits: {error}") from None
    if is_time(array.type) and getattr(values, "dtype", object) == object:  # noqa: E721
        # Arrow takes the first object's kind for all, dropping the others' hours or zones.
        kinds = {(hasattr(time, "hour"), getattr(time, "tzinfo", None) is None) for time in values if pd.notna(time)}
        if len(kinds) > 1:
            raise DTypeError(f"column {name!r} mixes dates, times with a zone and times without: convert them")
    return _as_arrow(array, name)


def _from_numbers(array: Array, kind: pa.DataType, valid: Array | None = None) -> Column:
    target = target_of(array)
    with target.active():
        array = target.asarray(array.astype(storage_dtype(kind), copy=False))
        if array.dtype.kind == "f" and (missing := target.xp.isnan(array)).any():
            valid = ~missing if valid is None else valid & ~missing
            array = target.xp.where(missing, array.dtype.type(0), array)
    return Column(kind, Block(array), None if valid is None else Block(valid))


def _rises(values: pa.Array) -> bool:
    return not pc.any(pc.less(values[1:], values[:-1])).as_py()


def _from_arrow(values: pa.ChunkedArray, name: str) -> Column:
    kind = accepted(values.type, name)
    if getattr(values.type, "ordered", False) and not all(_rises(chunk.dictionary) for chunk in values.chunks):
        raise DTypeError(
            f"column {name!r} is an ordered categorical whose order is not that of its values, and would be lost: "
            "use its .cat.codes, or .cat.as_unordered()"
        )
    values = values.cast(kind)
    valid = values.is_valid().to_numpy() if values.null_count else None
    if is_text(kind):
        labels, codes = Labels.encode(values)
        return Column(kind, Block(codes), None if valid is None else Block(valid), labels)
    if pa.types.is_null(kind):
        return _from_numbers(np.zeros(len(values), np.int32), kind, valid)
    stored = values.cast(pa.from_numpy_dtype(storage_dtype(kind)))
    if valid is not None:
        stored = stored.fill_null(pa.scalar(0).cast(stored.type))
    return _from_numbers(stored.to_numpy(), kind, valid)


def to_arrow(target: Target, column: Column, start: int = 0, stop: int | None = None) -> pa.Array:
    """A copy of the column's rows from ``start`` to ``stop``."""
    values, missing = _to_host(target, column, start, len(column) if stop is None else stop)
    array = pa.array(values, mask=missing)
    if column.labels:
        return pc.take(column.labels.arrow(), array)
    if pa.types.is_null(column.type):
        return pa.nulls(len(array))
    return array.view(column.type) if is_time(column.type) else array.cast(column.type)


def _to_host(target: Target, column: Column, start: int, stop: int) -> tuple[Array, Array | None]:
    values = target.copy_to_host(column.values.part(target, start, stop))
    return values, column.valid and ~target.copy_to_host(column.valid.part(target, start, stop))


def to_pandas(target: Target, column: Column, field: Field, start: int, stop: int) -> Any:
    """A copy of these rows as pandas holds them. ``field`` makes every partition's dtype the same."""
    if not is_number(column.type):
        return to_arrow(target, column, start, stop).to_pandas().array.copy()
    values, missing = _to_host(target, column, start, stop)
    if values.dtype.kind == "f":
        if missing is not None:
            values[missing] = np.nan
        return values.astype(column.type.to_pandas_dtype(), copy=False)
    if not field.nullable:
        return values
    masked = pd.arrays.BooleanArray if values.dtype.kind == "b" else pd.arrays.IntegerArray
    return masked(values, np.zeros(len(values), np.bool_) if missing is None else missing)


def value_at(target: Target, column: Column, row: int) -> Any:
    """One value as a Python object, for a message."""
    return to_arrow(target, column, row, row + 1)[0].as_py()


def convert(target: Target, column: Column, kind: pa.DataType, name: str) -> Column:
    """The column in another type, which must hold every value exactly."""
    if column.type == kind:
        return column
    try:
        array = to_arrow(target, column)
        return to_column(array.cast(kind) if array.null_count < len(array) else pa.nulls(len(array), kind), name)
    except pa.ArrowException as error:
        raise DataError(f"column {name!r} does not fit in {describe(kind)}: {error}") from None
