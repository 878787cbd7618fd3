"""The ``@kernel`` decorator and its launcher."""

import inspect
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from wg_kernels.compiler import dtypes, recording
from wg_kernels.compiler.source import Filling, module_text
from wg_kernels.targets.base import Launch, Parameter, Target

_compiling = threading.RLock()
_NO_FILLING = Filling()


class Kernel:
    """A Python function that is compiled, on first use, for each target and set of dtypes.

    Parameters annotated ``In[dtype]`` or ``Out[dtype]`` take contiguous 1-D arrays of that dtype or
    of any below it, such as ``np.integer``; the others take scalars.
    """

    def __init__(self, function: Callable[..., None], filling: Filling = _NO_FILLING) -> None:
        self.function, self.filling = function, filling
        self._launches: dict[tuple[Any, ...], Launch] = {}
        self._filled: dict[Filling, Kernel] = {}

    def filled(self, filling: Filling) -> "Kernel":
        """This template with generated code in its holes."""
        return self._filled.get(filling) or self._filled.setdefault(filling, Kernel(self.function, filling))

    def using(self, **helpers: Callable[..., Any]) -> "Kernel":
        """This kernel with other helpers in the place of those that it, and its helpers, call by these names."""
        return self.filled(Filling(helpers=tuple(helpers.items())))

    def __call__(
        self,
        target: Target,
        count: int,
        *arguments: Any,
        lanes: int = 1,
        replicas: int = 0,
        work: int = 0,
        like: Any = None,
    ) -> None:
        """Run items ``0 .. count - 1``.

        ``lanes`` is the GPU's group size, a power of two up to 32. ``replicas`` is how many copies the
        caller made of a table that is updated atomically. ``work`` is the number of elements touched,
        where that exceeds ``count``; the CPU uses it to decide how many threads pay.

        Checking the arguments takes as long as a small launch. With ``like``, the caller vouches that they are
        contiguous, and of the same types as in every call with an equal ``like``; only the first is checked.
        """
        launch = like is not None and self._launches.get((target, like))
        if not launch:
            launch = self._checked(target, arguments)
            if like is not None:
                self._launches[target, like] = launch
        if count:
            if recorder := recording.current.get():
                recorder.add(launch, count, arguments, lanes, work)
            launch(target, count, arguments, lanes, replicas, work)

    def _checked(self, target: Target, arguments: tuple[Any, ...]) -> Launch:
        array_type = target.array_type
        signature: list[Any] = [target.name]
        for argument in arguments:
            if not isinstance(argument, array_type):
                signature.append(type(argument))
            elif argument.ndim == 1 and argument.flags.c_contiguous:
                signature.append(argument.dtype)
            else:
                name = self._declared()[len(signature) - 1][0]
                raise ValueError(f"{self.function.__name__}: {name} must be a contiguous 1-D array")
        key = tuple(signature)
        return self._launches.get(key) or self._compile(target, key)

    def _declared(self) -> list[tuple[str, Any]]:
        """Each parameter's name and annotation. A generated operand has only a flag: is it written?"""
        parameters = inspect.signature(self.function).parameters.values()
        fixed = [(p.name, p.annotation) for p in parameters if p.kind is not p.VAR_POSITIONAL]
        return [*fixed, *self.filling.operands]

    def _compile(self, target: Target, key: tuple[Any, ...]) -> Launch:
        name, declared = self.function.__name__, self._declared()
        if len(declared) != len(key) - 1:
            raise TypeError(f"{name} takes {len(declared)} arguments, not {len(key) - 1}")
        parameters = tuple(
            _parameter(f"{name}: {label}", annotation, given, target)
            for (label, annotation), given in zip(declared, key[1:], strict=True)
        )
        with _compiling:
            if key not in self._launches:
                self._launches[key] = self.build(target, parameters)
        return self._launches[key]

    def build(self, target: Target, parameters: tuple[Parameter, ...]) -> Launch:
        """Compile one signature, or load it from the disk cache."""
        text = module_text(self.function, self.filling, target.dialect)
        return target.compile(self.function.__name__, text, parameters)


def _parameter(label: str, annotation: Any, given: Any, target: Target) -> Parameter:
    """Hold what was ``given`` (an array's dtype, or a scalar's type) to its annotation."""
    is_array = isinstance(given, np.dtype)
    if not is_array and not issubclass(given, int | float | np.number | np.bool_):
        found = f"{given.__module__}.{given.__name__}"
        raise TypeError(f"{label} must be a number or an array on the {target.name.upper()}, not {found}")
    dtype = np.dtype(given)
    if dtype.kind not in "biuf" or dtype == np.float16 or not dtype.isnative:
        raise TypeError(f"{label} has dtype {dtype}, which kernels cannot take")
    if isinstance(annotation, bool):
        return Parameter(dtype, is_array, written=annotation)
    wants_array = dtypes.is_array(annotation)
    kinds = dtypes.kinds_of(dtypes.element_of(annotation) if wants_array else annotation)
    if is_array != wants_array or not dtypes.admits(kinds, dtype):
        wanted, found = ("an array of " if flag else "" for flag in (wants_array, is_array))
        raise TypeError(f"{label} must be {wanted}{dtypes.describe(kinds)}, not {found}{dtype}")
    return Parameter(dtype, is_array, written=dtypes.is_written(annotation))


def kernel(function: Callable[..., None]) -> Kernel:
    """Make ``function`` a kernel, launched as ``function(target, count, *arguments)``."""
    return Kernel(function)
