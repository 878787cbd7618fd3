"""An `Embedding` as a PyTorch module, the optimizer that steps it, and operators as custom ops."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from wg_dask.embedding import embedding
from wg_dask.interop.torch_ops import custom_op
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_dask.runtime.ranks import current_communicator

__all__ = ["Embedding", "Optimizer", "custom_op"]


class Embedding(torch.nn.Module):
    """Looks up rows of a `wg_dask.Embedding`, and collects their gradients for an `Optimizer`.

    The table is no parameter of the module: it stays where it is, and `wg_dask.Embedding.save` writes it.

    Parameters
    ----------
    table
        The embedding. With no optimizer it is frozen.
    dtype
        That of the rows which it returns; by default the table's own.

    Examples
    --------
    >>> import torch, wg_dask as wg
    >>> from wg_dask.interop.torch import Embedding, Optimizer
    >>> lookup = Embedding(wg.Embedding(torch.ones(3, 2), wg.SGD(lr=0.25)))
    >>> optimizer = Optimizer(lookup)
    >>> lookup(torch.tensor([1, 1])).sum().backward()
    >>> optimizer.step()
    >>> lookup(torch.tensor([0, 1])).tolist()
    [[1.0, 1.0], [0.5, 0.5]]
    """

    def __init__(self, table: embedding.Embedding, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        if not isinstance(table, embedding.Embedding):
            raise DTypeError(f"table must be a wg_dask.Embedding, not {type(table).__name__}")
        self.table, self._dtype = table, dtype
        self.gradients: list[tuple[torch.Tensor, torch.Tensor]] = []
        """The ids and the gradients of each lookup since the last step."""
        self._arriving: list[tuple[torch.Tensor, torch.Tensor]] = []
        # It stands for the table before autograd, and before a parent's requires_grad_ and zero_grad.
        self.anchor = torch.nn.Parameter(torch.zeros(1))
        self.anchor.register_hook(functools.partial(_accumulate, weakref.ref(self)))
        self.anchor.requires_grad_(table.optimizer is not None)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return _Lookup.apply(self.anchor, torch.as_tensor(ids), self)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.gradients.clear()

    def extra_repr(self) -> str:
        return repr(self.table)


def _accumulate(reference: Callable[[], Embedding | None], gradient: torch.Tensor) -> None:
    """Runs once at the end of each backward pass."""
    if module := reference():
        if module.anchor.grad is None:
            module.gradients.clear()
        module.gradients += module._arriving
        module._arriving.clear()


class _Lookup(torch.autograd.Function):
    """It keeps copies, since the caller may reuse its buffers before the step."""

    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, ids: torch.Tensor, module: Embedding) -> torch.Tensor:
        context.ids, context.module = ids.clone() if context.needs_input_grad[0] else None, module
        return module.table.gather(ids, module._dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        module, copy = context.module, gradients.clone(memory_format=torch.contiguous_format)
        if module.table.optimizer:
            module._arriving.append((context.ids.reshape(-1), copy.view(-1, copy.shape[-1])))
        return torch.zeros_like(module.anchor), None, None


class Optimizer(torch.optim.Optimizer):
    """Steps every trainable `Embedding` within some modules, each by its own optimizer.

    Each table is a parameter group with an ``lr``, so PyTorch's schedulers work. A step uses up its gradients.
    Among the ranks of ``comm``, by default those of the present run, it takes the mean of theirs, as DDP does.
    """

    def __init__(self, *modules: torch.nn.Module, comm: Any = None) -> None:
        self._comm = comm or current_communicator()
        if not all(isinstance(module, torch.nn.Module) for module in modules):
            raise DTypeError("Optimizer takes modules, not their parameters")
        self._lookups: dict[int, list[Embedding]] = {}
        for lookup in dict.fromkeys(inner for module in modules for inner in module.modules()):
            if isinstance(lookup, Embedding) and lookup.table.optimizer:
                self._lookups.setdefault(id(lookup.table), []).append(lookup)
        if not self._lookups:
            raise ArgumentError("the modules hold no wg_dask Embedding that has an optimizer")
        ranks = (
            self._comm.size if self._comm else torch.distributed.is_initialized() and torch.distributed.get_world_size()
        )
        if ranks > 1 and not (self._comm and all(not m[0].table._view.whole.is_local for m in self._lookups.values())):
            raise ArgumentError(
                "the ranks do not share this embedding, so their copies would drift apart: make it on the client, "
                "and train in Communicator.run"
            )
        # Tensors with no gradient, so that a GradScaler, which could not unscale ours, refuses to step.
        firsts = [lookups[0] for lookups in self._lookups.values()]
        super().__init__(
            [{"params": [torch.empty(0)], "lr": m.table.optimizer and m.table.optimizer.lr} for m in firsts], {}
        )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group, lookups in zip(self.param_groups, self._lookups.values(), strict=True):
            # All of a table's lookups make one step, as they would for a dense parameter.
            table, collected = lookups[0].table, [pair for lookup in lookups for pair in lookup.gradients]
            ranks, nothing = (
                self._comm.size if self._comm else 1,
                (torch.zeros(0).long(), torch.zeros(0, table.shape[1])),
            )
            if collected or ranks > 1:
                ids, gradients = (_joined(tensors) for tensors in zip(*collected or [nothing], strict=True))
                table.apply_gradients(
                    ids, gradients.float() / ranks if ranks > 1 else gradients, float(group["lr"]), self._comm
                )
                for lookup in lookups:
                    lookup.zero_grad()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for lookups in self._lookups.values():
            for lookup in lookups:
                lookup.zero_grad()


def _joined(tensors: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat([tensor.to(tensors[0].device) for tensor in tensors])
