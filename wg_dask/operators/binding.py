"""Check a call's arguments, and describe them without reading them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from dask.base import is_dask_collection

from wg_dask.operators.definition import Definition, Parcel
from wg_dask.operators.job import Job, Operand
from wg_dask.operators.prototype import Input
from wg_dask.operators.ragged import Ragged, fault_in
from wg_dask.ops.interchange import as_dtype, kind_of, take
from wg_dask.ops.tensor_spec import TensorSpec
from wg_dask.runtime.errors import ArgumentError, DTypeError, WgError
from wg_dask.tensor.collection import TableCollection
from wg_kernels.targets.base import to_numpy

UNCOUNTED = 1 << 30
"""The rows that a Dask array whose chunks have unknown sizes is taken to have."""


def bind(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any], needs_sizes: bool = False
) -> tuple[Job, list[Any]]:
    """The job, and for each of its operands a NumPy, CuPy or Dask array, a tensor, or a bare spec.

    If it ``needs_sizes``, chunks of unknown sizes are counted.
    """
    name, (given, attrs) = definition.name, definition.prototype.bind(args, kwargs)
    needs_sizes |= (
        definition.ufuncs is not None or bool(definition.verify) or "first_row" in definition.prototype.supplied
    )
    arrays = [_array(name, each, value) for each, value in given]
    cut = [a for (each, _), a in zip(given, arrays, strict=True) if not each.whole and a.shape]
    # Chunks of unknown sizes can only be paired off, each with its like.
    needs_sizes |= not all(map(is_uncounted, cut)) or len({array.numblocks[0] for array in cut}) > 1
    operands = []
    for i, (each, value) in enumerate(given):
        if is_uncounted(arrays[i]) and (
            needs_sizes or each.whole or each.ragged or np.isnan(arrays[i].shape[1:]).any()
        ):
            arrays[i] = arrays[i].copy().compute_chunk_sizes()
        spec = _spec(arrays[i])
        offsets = _offsets(name, each, value.offsets, spec) if each.ragged else None
        operands.append(Operand(each, spec, offsets))
    definition.prototype.check_dtypes([(operand.input, operand.spec.dtype) for operand in operands])
    job = Job(Parcel(definition), tuple(operands), attrs, _rows(name, operands))
    job.verify()
    return job, arrays


def is_uncounted(array: Any) -> bool:
    return any(isinstance(dim, float) for dim in array.shape)


def _array(name: str, each: Input, value: Any) -> Any:
    if isinstance(value, Ragged) != each.ragged:
        wanted = "a wg.Ragged" if each.ragged else "an array, unless it is annotated wg.Ragged"
        raise DTypeError(f"{name}: {each.name} must be {wanted}, not {type(value).__name__}")
    value = value.values if each.ragged else value
    if isinstance(value, TensorSpec):
        return value
    if isinstance(value, TableCollection):
        return getattr(value, "table", value)
    if is_dask_collection(value):
        return _dask_array(name, each, value)
    if getattr(value, "requires_grad", False) and kind_of(value).torch.is_grad_enabled():  # type: ignore[attr-defined]
        raise DTypeError(f"{name}: {each.name} requires a gradient, which would be lost: detach it, or use custom_op")
    try:
        return take(value)
    except WgError as error:
        raise DTypeError(f"{name}: {each.name}: {error}") from None


def _dask_array(name: str, each: Input, value: Any) -> Any:
    import dask.array as da
    import dask.dataframe as dd

    if isinstance(value, dd.dask_expr.Scalar):
        return da.from_delayed(value.to_delayed(), (), value.dtype)
    if not isinstance(value, da.Array | dd.Series | dd.DataFrame):
        raise DTypeError(f"{name}: {each.name} must be an array, a series or a tensor, not {type(value).__name__}")
    array = value if isinstance(value, da.Array) else value.to_dask_array()
    return array if array.dtype.isnative else array.astype(as_dtype(array.dtype))


def _spec(array: Any) -> TensorSpec:
    if isinstance(array, TensorSpec):
        return array
    if isinstance(array, TableCollection):
        return array.spec  # type: ignore[attr-defined]
    if is_dask_collection(array):
        return TensorSpec((UNCOUNTED, *array.shape[1:]) if is_uncounted(array) else array.shape, array.dtype)
    return TensorSpec(array.shape, array.dtype, placement="host" if isinstance(array, np.ndarray) else "device")


def _offsets(name: str, each: Input, offsets: Any, values: TensorSpec) -> Any:
    """They decide where tiles are cut, so they come to the caller."""
    if not values.ndim:
        raise ArgumentError(f"{name}: the values of {each.name} must be an array, not one number")
    if isinstance(offsets, TensorSpec):
        return offsets
    offsets = to_numpy(take(offsets.compute() if is_dask_collection(offsets) else offsets))
    if fault := fault_in(offsets, values.rows):
        raise ArgumentError(f"{name}: the offsets of {each.name} {fault}")
    return offsets.astype(np.int64)


def _rows(name: str, operands: Sequence[Operand]) -> int:
    cut = [operand for operand in operands if operand.is_cut]
    if not cut:
        raise ArgumentError(f"{name}: there is no input with rows to cut into tiles")
    for other in cut[1:]:
        if other.rows != cut[0].rows:
            raise ArgumentError(
                f"{name}: {other.input.name} has {other.rows} rows, but {cut[0].input.name} has {cut[0].rows}; "
                "an input that every tile needs in full must be named in whole="
            )
    return cut[0].rows
