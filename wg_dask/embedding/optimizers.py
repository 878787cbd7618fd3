"""The sparse optimizers. A step sums each id's gradients, and changes only the rows that it names."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from wg_dask.runtime.errors import ArgumentError
from wg_kernels.rows.step import Step, adagrad, adam, rmsprop, rule

LARGEST = float(np.finfo(np.float32).max)
SECTOR = 8
"""A row of states is padded to this many floats, 32 bytes, which is what a GPU reads and writes whole."""


@dataclass(frozen=True)
class Optimizer:
    lr: float

    _rule: ClassVar[Callable[..., Any]]
    state_names: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            top = 1 if name in ("alpha", "beta1", "beta2") else LARGEST
            if not isinstance(value, int | float | np.floating | np.integer | np.bool_) or not (
                0 <= value < top and np.float32(value) < top
            ):
                bound = " and under 1" if top == 1 else ""
                raise ArgumentError(f"{name} must be a finite number of at least 0{bound}, not {value!r}")
            object.__setattr__(self, name, bool(value) if name == "adam_w" else float(value))
        if np.float32(getattr(self, "epsilon", 1)) == 0:
            raise ArgumentError("epsilon must be above 0 in float32, or a zero gradient would give NaN")

    @functools.cached_property
    def step(self) -> Step:
        given = vars(self)
        decay, decoupled = given["weight_decay"], given.get("adam_w", False)
        values = (
            self.lr,
            decay * (not decoupled),
            self.lr * decay * decoupled,
            given.get("beta1", given.get("alpha", 0)),
            given.get("beta2", 0),
            given.get("epsilon", 0),
        )
        return Step(type(self)._rule, *map(np.float32, values))

    def state_columns(self, dim: int) -> dict[str, tuple[int, int]]:
        """Each state's first column and width, in the one tensor that holds them side by side."""
        return {name: (i * dim, 2 if name == "beta12t" else dim) for i, name in enumerate(self.state_names)}

    def state_width(self, dim: int) -> int:
        width = sum(width for _, width in self.state_columns(dim).values())
        return width + (-width % SECTOR if dim % SECTOR == 0 else 0)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Plain descent: ``w -= lr * (g + weight_decay * w)``.

    Examples
    --------
    >>> import wg_dask as wg
    >>> e = wg.Embedding([[1.0], [1.0]], wg.SGD(lr=0.25))
    >>> e.apply_gradients([1, 1], [[1.0], [2.0]])
    >>> e.gather([0, 1]).ravel().tolist()
    [1.0, 0.25]
    """

    weight_decay: float = 0
    _rule = rule


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """Steps are divided by the root of the sum of squared gradients, ``state_sum``."""

    weight_decay: float = 0
    epsilon: float = 1e-8
    _rule = adagrad
    state_names = ("state_sum",)


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """Steps are divided by the root of ``v``, a mean of squared gradients that keeps ``alpha`` of its past."""

    weight_decay: float = 0
    alpha: float = 0.99
    epsilon: float = 1e-8
    _rule = rmsprop
    state_names = ("v",)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, whose bias correction counts each row's own steps. With ``adam_w``, decay bypasses the moments."""

    weight_decay: float = 0
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    adam_w: bool = False
    _rule = adam
    state_names = ("m", "v", "beta12t")


@dataclass(frozen=True)
class AdamW(Adam):
    """`Adam` with ``adam_w`` set."""

    adam_w: bool = True


OPTIMIZERS = {kind.__name__: kind for kind in (SGD, AdaGrad, RMSProp, Adam, AdamW)}
