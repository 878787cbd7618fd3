"""Check the ids and the rows that callers hand in, and change their dtype."""

from typing import Any

import numpy as np

from wg_dask.ops.interchange import as_bytes, take
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError, PositionError
from wg_dask.tensor.description import codec_of, is_float
from wg_kernels.language import Array
from wg_kernels.rows.move import PADDING, Rows, move
from wg_kernels.targets import Target, target_of


def check_ids(ids: Array, rows: int) -> None:
    if len(ids) and (ids.min() < PADDING or int(ids.max()) >= rows):
        wide = ids.astype(np.int64)
        at = int(((wide < PADDING) | (wide >= rows)).argmax())
        raise PositionError(f"ids[{at}] is {int(ids[at])}, but there are {rows:,} rows (-1 is padding)")


def check_conversion(source: np.dtype[Any], target: np.dtype[Any], name: str) -> None:
    if is_float(source) != is_float(target) or not (is_float(source) or source.kind in "iub"):
        raise DTypeError(
            f"{name}: {source} does not convert to {target}, only floats to floats and integers to integers"
        )


def rows_for(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> Array:
    """An argument as an array of this shape, in floats of any size if ``dtype`` is one, and else in ``dtype``."""
    array = take(value)
    if isinstance(value, list | tuple) and (not array.size or (is_float(dtype) and array.dtype.kind in "iu")):
        array = array.astype(np.float64 if is_float(dtype) else dtype)
        array = array.reshape(shape) if not array.size and 0 in shape else array
    if array.shape != shape:
        raise ArgumentError(f"{name} must have the shape {shape}, to match the ids, not {array.shape}")
    if array.dtype == dtype:
        return array
    check_conversion(array.dtype, dtype, name)
    return array if is_float(dtype) else converted(array, dtype)


def moved(target: Target, array: Array) -> Array:
    """An array of any tensor's dtype, contiguous on the target."""
    return target.asarray(as_bytes(array)).view(array.dtype).reshape(array.shape)


def rows_of(array: Array, width: int) -> Rows:
    """An array as kernels take it."""
    return Rows(as_bytes(array), array.size // width, width * array.itemsize, codec_of(array.dtype), width)


def converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """The array in another dtype. An integer that does not fit it is an error."""
    if array.dtype == dtype:
        return array
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        if array.size and not np.can_cast(array.dtype, dtype):
            for extreme in (int(array.min()), int(array.max())):
                if not limits.min <= extreme <= limits.max:
                    raise DataError(f"the value {extreme} does not fit {dtype}")
        return array.astype(dtype)
    target, width = target_of(array), max(array.shape[-1:] if array.ndim > 1 else (), default=1)
    out = target.xp.empty(array.shape, dtype)
    move(target, rows_of(array if is_float(array.dtype) else array.astype(np.float64), width), rows_of(out, width))
    return out
