"""Operators as PyTorch custom ops."""

import typing
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from wg_dask.operators.binding import bind
from wg_dask.operators.operator import UserOperator
from wg_dask.operators.prototype import Prototype
from wg_dask.operators.ragged import Ragged
from wg_dask.ops.interchange import as_dtype
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.errors import DTypeError
from wg_kernels.compiler.dtypes import members

SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


def custom_op(op: UserOperator, outputs: int = 1, namespace: str = "wg_dask") -> Any:
    """Register an operator as ``torch.ops.<namespace>.<its name>``, which ``torch.compile`` and export can trace.

    Its fake function comes from ``infer``. A variadic input is a list, and a `Ragged` is two tensors, the offsets
    and the values. The result is PyTorch's ``CustomOpDef``, whose ``register_autograd`` gives it a gradient.

    Parameters
    ----------
    outputs
        How many tensors it returns.

    Examples
    --------
    >>> import torch, wg_dask as wg
    >>> from wg_dask.interop.torch import custom_op
    >>> _ = custom_op(wg.operator(lambda x: x * x, name="squared"))
    >>> torch.ops.wg_dask.squared(torch.tensor([2, 3]))
    tensor([4, 9])
    """
    if not isinstance(op, UserOperator):
        raise DTypeError(f"op must be made by wg.operator, not {op!r:.80}")
    prototype = op.definition.prototype

    def returned(tensors: Sequence[torch.Tensor]) -> Any:
        if len(tensors) != outputs:
            raise DTypeError(f"{prototype.name} returns {len(tensors)} tensors: give custom_op outputs={len(tensors)}")
        return tensors[0] if outputs == 1 else tuple(tensors)

    def real(*tensors: Any, **attrs: Any) -> Any:
        return returned(_flat(op(*_inputs(prototype, tensors), **attrs)))

    def fake(*tensors: Any, **attrs: Any) -> Any:
        job, _ = bind(op.definition, _inputs(prototype, [*map(_spec, tensors)]), attrs)
        first = next(t for t in torch.utils._pytree.tree_leaves(tensors) if t is not None)
        flat = _flat(job.assemble(job.results, lambda lengths: lengths.replace(rows=lengths.rows + 1)))
        return returned([first.new_empty([*map(_size, s.shape)], dtype=getattr(torch, s.dtype.name)) for s in flat])

    returns = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    schema = f"({', '.join(_parameters(prototype))}) -> {returns}"
    registered = torch.library.custom_op(f"{namespace}::{prototype.name}", real, mutates_args=(), schema=schema)
    registered.register_fake(fake)
    return registered


def _flat(result: Any) -> list[Any]:
    made = result if isinstance(result, tuple) else (result,)
    return [part for each in made for part in ((each.offsets, each.values) if isinstance(each, Ragged) else [each])]


def _parameters(prototype: Prototype) -> Iterator[str]:
    for each in prototype.inputs:
        if each.ragged and (each.variadic or each.optional):
            raise DTypeError(f"{prototype.name}: PyTorch cannot take {each.name}, a Ragged that may be left out")
        if each.ragged:
            yield f"Tensor {each.name}_offsets"
        # PyTorch allows no default before a list, which has none.
        default = "=None" * (each.optional and not prototype.inputs[-1].variadic)
        yield f"Tensor{'[]' * each.variadic}{'?' * each.optional} {each.name}{default}"
    yield from ["*"] * bool(prototype.attributes)
    for name, annotation in prototype.attributes.items():
        default = prototype.signature.parameters[name].default
        choices = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()
        kinds = {*map(type, choices)} or {*members(annotation)}
        optional, kinds = default is None or type(None) in kinds, kinds - {type(None)}
        if len(kinds) != 1 or (kind := SCHEMA_TYPES.get(kinds.pop())) is None:
            raise DTypeError(f"{prototype.name}: PyTorch needs {name} annotated as one of {[*SCHEMA_TYPES.values()]}")
        given = "" if default is prototype.signature.empty else f"={default!r}"
        yield f"{kind}{'?' * optional} {name}{given}"


def _inputs(prototype: Prototype, tensors: Sequence[Any]) -> list[Any]:
    """PyTorch leaves out the last arguments if they are the defaults."""
    rest = iter(tensors)
    inputs: list[Any] = []
    for each in prototype.inputs:
        value = next(rest, None)
        inputs += [Ragged(value, next(rest))] if each.ragged else [*(value or ())] if each.variadic else [value]
    return inputs


def _spec(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor and [*map(_spec, tensor)]
    return TensorSpec(tuple(tensor.shape), as_dtype(tensor.dtype), placement="device" if tensor.is_cuda else "host")


def _size(dim: Any) -> Any:
    if not isinstance(dim, Range):
        return dim
    ends = {name: end for name, end in (("min", dim.lo), ("max", dim.hi)) if isinstance(end, int)}
    return torch.library.get_ctx().new_dynamic_size(**ends)
