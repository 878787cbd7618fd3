"""A function's signature, read as an operator's inputs and attributes."""

import inspect
import numbers
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np

from wg_dask.operators.ragged import Ragged
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_kernels.compiler import dtypes

SUPPLIED = ("xp", "first_row", "variant")
"""Keyword parameters that each tile is given, and callers never pass."""
NUMBERS: dict[type, Any] = {int: numbers.Integral, float: numbers.Real}


@dataclass(frozen=True)
class Input:
    name: str
    element: Any
    """The annotation of its dtype."""
    optional: bool
    variadic: bool
    ragged: bool
    whole: bool


@dataclass(frozen=True)
class Prototype:
    name: str
    signature: inspect.Signature
    """What callers see."""
    inputs: tuple[Input, ...]
    attributes: Mapping[str, Any]
    """The annotation of each."""
    supplied: tuple[str, ...]

    @classmethod
    def of(cls, name: str, parameters: Sequence[Parameter], whole: Collection[str]) -> "Prototype":
        """Positional parameters are inputs, and keyword-only ones attributes."""
        inputs, attributes = [], {}
        shown = [p for p in parameters if p.kind is not p.KEYWORD_ONLY or p.name not in SUPPLIED]
        for p in shown:
            if p.kind is p.KEYWORD_ONLY:
                attributes[p.name] = p.annotation
            else:
                inputs.append(_input(name, p, p.name in whole))
        if strangers := sorted(set(whole) - {each.name for each in inputs}):
            raise ArgumentError(f"{name}: whole= names {strangers[0]!r}, which is not an input")
        if all(each.whole for each in inputs):
            raise ArgumentError(f"{name}: an operator needs an input to cut into tiles")
        supplied = tuple(p.name for p in parameters if p not in shown)
        return cls(name, inspect.Signature(shown), tuple(inputs), attributes, supplied)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[tuple[Input, Any]], dict[str, Any]]:
        """Each array that was given, with its input, and the checked attributes."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise DTypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        given = []
        for each in self.inputs:
            value = bound.arguments[each.name]
            if not (value is None and each.optional):
                given += [(each, array) for array in (value if each.variadic else [value])]
        return given, {name: self._attribute(name, bound.arguments[name]) for name in self.attributes}

    def _attribute(self, name: str, value: Any) -> Any:
        annotation = self.attributes[name]
        if value is None and self.signature.parameters[name].default is None:
            return None
        for member in dtypes.members(annotation):
            if _fits(value, member):
                return member(value) if member in (int, float, bool) else value
        wanted = inspect.formatannotation(annotation)
        error = ArgumentError if typing.get_origin(annotation) is typing.Literal else DTypeError
        raise error(f"{self.name}: {name} must be {wanted}, not {value!r:.80}")

    def check_dtypes(self, given: Sequence[tuple[Input, np.dtype[Any]]]) -> None:
        tied: dict[Any, tuple[Input, np.dtype[Any]]] = {}
        for each, dtype in given:
            kinds = dtypes.kinds_of(each.element)
            if dtype.kind not in "biufc" and dtype.name != "bfloat16":
                raise DTypeError(f"{self.name}: {each.name} must hold numbers or booleans, not {dtype}")
            if not dtypes.admits(kinds, dtype):
                raise DTypeError(f"{self.name}: {each.name} must hold {dtypes.describe(kinds)}, not {dtype}")
            first, theirs = tied.setdefault(each.element, (each, dtype))
            if isinstance(each.element, typing.TypeVar) and dtype != theirs:
                raise DTypeError(f"{self.name}: {each.name} must hold {theirs}, as {first.name} does, not {dtype}")

    def by_name(self, inputs: Sequence[Input], values: Sequence[Any]) -> dict[str, Any]:
        """Each input's value: None if it was left out, and a tuple if it is variadic."""
        named: dict[str, Any] = {each.name: () if each.variadic else None for each in self.inputs}
        for each, value in zip(inputs, values, strict=True):
            named[each.name] = (*named[each.name], value) if each.variadic else value
        return named

    def hook(self, role: str, function: Callable[..., Any], also: Sequence[str] = ()) -> "Hook":
        known = [*self.signature.parameters, *also]
        if not callable(function):
            raise DTypeError(f"{self.name}: {role} must be a function, not {function!r}")
        parameters = inspect.signature(function).parameters.values()
        for p in parameters:
            if p.name not in known and p.default is p.empty and p.kind is not p.VAR_KEYWORD:
                raise ArgumentError(f"{self.name}: {role} takes {p.name!r}, which is none of {known}")
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        starred = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        leading = [p.name for p in parameters if starred and p.kind is p.POSITIONAL_OR_KEYWORD]
        named = known if takes_all else [p.name for p in parameters if p.name in known]
        return Hook(function, leading, starred, [name for name in named if name not in (*leading, starred)])


@dataclass(frozen=True)
class Hook:
    """A function that is given only the arguments that it names."""

    function: Callable[..., Any]
    leading: Sequence[str]
    starred: str | None
    keywords: Sequence[str]

    def __call__(self, known: Mapping[str, Any]) -> Any:
        positional = [*(known[name] for name in self.leading), *(known[self.starred] if self.starred else ())]
        return self.function(*positional, **{name: known[name] for name in self.keywords})


def _input(name: str, p: Parameter, whole: bool) -> Input:
    annotation, *others = [member for member in dtypes.members(p.annotation) if member is not type(None)]
    plain = annotation not in (p.empty, Any, Ragged) and not dtypes.is_array(annotation)
    if p.kind is p.VAR_KEYWORD or plain or others or not (p.default is p.empty or p.default is None):
        raise DTypeError(
            f"{name}: {p.name} is no input, such as `x`, `x: NDArray[np.floating]` or `x=None`; "
            "attributes are named after a `*`"
        )
    element = dtypes.element_of(annotation) if dtypes.is_array(annotation) else Any
    return Input(p.name, element, p.default is None, p.kind is p.VAR_POSITIONAL, annotation is Ragged, whole)


def _fits(value: Any, annotation: Any) -> bool:
    """Of a container, only the type is checked."""
    kind = typing.get_origin(annotation) or annotation
    if kind is typing.Literal:
        return any(type(value) is type(choice) and value == choice for choice in typing.get_args(annotation))
    if kind in (Any, Parameter.empty) or not isinstance(kind, type):
        return True
    if isinstance(value, bool | np.bool_):
        return kind in (bool, object)
    return isinstance(value, NUMBERS.get(kind, kind))
