"""Users' kernels, which carry their own source so that they reach workers from a notebook."""

import dis
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from wg_dask.ops.counts import whole_number
from wg_dask.runtime import machine
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_kernels import language
from wg_kernels.compiler import dtypes
from wg_kernels.compiler.kernel import Kernel
from wg_kernels.compiler.source import capture
from wg_kernels.language import Array
from wg_kernels.targets import Target, target_of


def _captured[F: Callable[..., Any]](function: F) -> F:
    for step in dis.get_instructions(function):
        if (step.opname, step.argval) in (("LOAD_GLOBAL", "len"), ("LOAD_ATTR", "size"), ("LOAD_ATTR", "shape")):
            name = function.__name__
            raise ArgumentError(f"{name}: on a GPU an array has no {step.argval}: pass its size, or its width")
    try:
        capture(function)
    except OSError:
        raise ArgumentError(
            f"{function.__name__}: a kernel is compiled from its source, so it must be in a file or a notebook"
        ) from None
    return function


def helper[F: Callable[..., Any]](function: F) -> F:
    """Mark a function of numbers and arrays that kernels defined after it may call."""
    return language.helper(_captured(function))


class UserKernel:
    """Made by `kernel`."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.__name__, self.__doc__, self._kernel = function.__name__, function.__doc__, Kernel(function)
        self._parameters = list(inspect.signature(function).parameters.values())
        self.outputs = [p.name for p in self._parameters if dtypes.is_written(p.annotation)]
        arrays = {f"{p.name}_width": p.name for p in self._parameters if dtypes.is_array(p.annotation)}
        self.widths = {p.name: arrays[p.name] for p in self._parameters if p.name in arrays}

    def __call__(self, count: int, *arguments: Any, lanes: int = 1) -> None:
        arrays = [argument for argument in arguments if getattr(argument, "ndim", 0)]
        if not arrays:
            raise DTypeError(f"{self.__name__} takes the number of items, and then NumPy or CuPy arrays")
        target = target_of(arrays[0])
        self.launch(machine.cpu() if target.name == "cpu" else target, whole_number(count, "count"), arguments, lanes)

    def launch(self, target: Target, count: int, arguments: Sequence[Any], lanes: int) -> None:
        # An array that is not contiguous is left for the launcher to refuse: a copy would lose what is written.
        flat = [a.reshape(-1) if getattr(a, "ndim", 0) > 1 and a.flags.c_contiguous else a for a in arguments]
        self._kernel(target, count, *flat, lanes=lanes, work=max(getattr(a, "size", 0) for a in flat))

    def as_operator(self) -> list[Parameter]:
        """The parameters of the function that it stands for: its ``In`` arrays, and then its numbers as keywords."""
        if not self.outputs:
            raise DTypeError(f"{self.__name__}: a kernel that is an operator needs a parameter marked Out")
        given = [p for p in self._parameters if p.name not in (*self.outputs, *self.widths)]
        arrays = [p for p in given if dtypes.is_array(p.annotation)]
        return [*arrays, *(p.replace(kind=p.KEYWORD_ONLY) for p in given if p not in arrays)]

    def fill(self, target: Target, rows: int, named: Mapping[str, Any], outputs: Sequence[Array], lanes: int) -> None:
        """Run with an item for each row. A parameter called ``x_width`` gets the values in a row of ``x``."""
        named = {**named, **dict(zip(self.outputs, outputs, strict=True))}
        named |= {name: math.prod(named[array].shape[1:]) for name, array in self.widths.items()}
        self.launch(target, rows, [named[p.name] for p in self._parameters], lanes)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserKernel, (self._kernel.function,)


def kernel(function: Callable[..., None]) -> UserKernel:
    """Compile one ``for i in items():`` loop for the CPU and the GPU, on first use.

    Mark each array ``In[dtype]`` or ``Out[dtype]``; the body sees it flat. Put `wg_dask.operator` on top, or
    call it as ``function(count, *arguments, lanes=1)``. As in CUDA, no index is checked.

    Examples
    --------
    >>> import numpy as np
    >>> from wg_dask.kernels import In, Out, items, kernel
    >>> @kernel
    ... def square(x: In[np.integer], out: Out[np.integer]):
    ...     for i in items():
    ...         out[i] = x[i] * x[i]
    >>> out = np.zeros(3, np.int64)
    >>> square(3, np.arange(3), out)
    >>> out
    array([0, 1, 4])
    """
    function.__annotations__ = inspect.get_annotations(function, eval_str=True)
    return UserKernel(_captured(function))
