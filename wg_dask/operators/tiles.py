"""Call an operator's body on one tile, and hold what it returns to the inferred specs."""

from typing import Any

import numpy as np

from wg_dask.operators.definition import Tile
from wg_dask.operators.job import Job
from wg_dask.operators.kernels import UserKernel
from wg_dask.operators.ragged import Ragged, fault_in
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.errors import OperatorError
from wg_kernels.language import Array
from wg_kernels.targets import Target


def arguments_for(target: Target, job: Job, arrays: list[Array]) -> dict[str, Any]:
    """The body's arguments, by name, from a tile's arrays."""
    values = []
    for operand, array in zip(job.operands, arrays, strict=True):
        array = placed(target, array)
        if isinstance(array, np.ndarray):
            # The memory is the caller's, or Dask's.
            array = array.view()
            array.flags.writeable = False
        offsets = operand.offsets
        values.append(array if offsets is None else Ragged(target.asarray(offsets - offsets[0]), array))
    return job.named(values)


def placed(target: Target, array: Array) -> Array:
    return target.asarray(array).reshape(array.shape)


def call_body(target: Target, job: Job, tile: Tile, named: dict[str, Any]) -> Any:
    body, prototype = job.definition.body, job.definition.prototype
    known = {"xp": target.xp, "first_row": job.first_row, "variant": tile.variant}
    supplied = {name: known[name] for name in prototype.supplied}
    try:
        if isinstance(body, UserKernel):
            made = tuple(target.xp.zeros(spec.shape, spec.dtype) for spec in job.outputs)
            body.fill(target, job.rows, named | supplied, made, tile.lanes)
            return made
        inputs = [a for each in prototype.inputs for a in (named[each.name] if each.variadic else [named[each.name]])]
        return body(*inputs, **job.attrs, **supplied)
    except Exception as error:
        error.add_note(
            f"in the operator {prototype.name}, on the {target.name.upper()}, in a tile of {job.rows:,} rows"
        )
        raise


def checked(target: Target, job: Job, returned: Any) -> list[Array]:
    """What the body returned, as the arrays of ``job.outputs``."""
    name, values = job.definition.name, returned if isinstance(returned, tuple) else (returned,)
    if len(values) != len(job.declared):
        raise OperatorError(f"{name} returned {len(values)} outputs, but infer gave {len(job.declared)}")
    flat, specs = [], iter(job.outputs)
    for i, (value, declared) in enumerate(zip(values, job.declared, strict=True)):
        label = f"{name}: output {i}" if len(values) > 1 else f"{name}: the output"
        if isinstance(value, Ragged) != isinstance(declared, Ragged):
            raise OperatorError(f"{label} is a {type(value).__name__}, but infer gave a {type(declared).__name__}")
        if isinstance(value, Ragged):
            lengths, array = next(specs), _held_to(next(specs), value.values, target, label)
            offsets = target.xp.asarray(value.offsets)
            if fault := fault_in(offsets, len(array)):
                raise OperatorError(f"{label} has offsets that {fault}")
            flat += [
                _held_to(lengths, target.xp.diff(offsets.astype(np.int64)), target, f"{label}, as lengths,"),
                array,
            ]
        else:
            flat.append(_held_to(next(specs), value, target, label))
    if job.definition.ufuncs is not None:
        if len(sizes := [*dict.fromkeys(map(len, flat))]) > 1:
            raise OperatorError(f"{name} must return a row of each output for each key, not the lengths {sizes}")
        check_values(job, flat[:1])
    return flat


def _held_to(spec: TensorSpec, array: Any, target: Target, label: str) -> Array:
    if not isinstance(array, np.ndarray | target.array_type) or isinstance(array, np.ma.MaskedArray):
        raise OperatorError(f"{label} is a {type(array).__name__}, not an array")
    is_alike = array.dtype == spec.dtype and array.ndim == spec.ndim and array.shape[1:] == spec.shape[1:]
    if not is_alike or len(array) not in Range.of(spec.rows):
        raise OperatorError(f"{label} is {TensorSpec(array.shape, array.dtype)}, but infer gave {spec}")
    return array if isinstance(array, target.array_type) else placed(target, array)


def check_values(job: Job, arrays: list[Array]) -> None:
    """Hold the first outputs to their ranges of values."""
    for spec, array in zip(job.outputs, arrays, strict=False):
        if spec.values and array.size and (found := Range(array.min().item(), array.max().item())) not in spec.values:
            raise OperatorError(
                f"{job.definition.name}: an output has the values {found}, but infer gave {spec.values}"
            )
