"""Read sets of dtypes from annotations such as ``NDArray[np.floating]`` and ``In[np.int32 | np.int64]``."""

import inspect
import types
import typing
from typing import Any

import numpy as np


def members(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or else the annotation alone."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def is_array(annotation: Any) -> bool:
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = annotation.__origin__
    origin = typing.get_origin(annotation) or annotation
    return origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray"


def is_written(annotation: Any) -> bool:
    return getattr(annotation, "__metadata__", None) == ("written",)


def element_of(annotation: Any) -> Any:
    """``np.int32`` for ``In[np.int32]``, however this NumPy spells ``NDArray``."""
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = annotation.__origin__
    element = (typing.get_args(annotation) or (Any,))[-1]
    element = typing.get_args(element)[0] if typing.get_origin(element) is np.dtype else element
    # A bare NDArray has a variable of NumPy's own, which ties nothing together.
    return Any if isinstance(element, typing.TypeVar) and element.__module__.startswith("numpy") else element


def kinds_of(element: Any) -> list[Any]:
    """The scalar types that an element's annotation allows."""
    if isinstance(element, typing.TypeAliasType):
        return kinds_of(element.__value__)
    if isinstance(element, typing.TypeVar):
        return [kind for each in element.__constraints__ or [element.__bound__ or Any] for kind in kinds_of(each)]
    if element in (Any, inspect.Parameter.empty):
        return [np.generic]
    return [typing.get_origin(member) or member for member in members(element)]


def admits(kinds: list[Any], dtype: np.dtype[Any]) -> bool:
    return any(np.issubdtype(dtype, kind) or (kind is np.floating and dtype.name == "bfloat16") for kind in kinds)


def describe(kinds: list[Any]) -> str:
    return " or ".join(kind.__name__ for kind in kinds)
