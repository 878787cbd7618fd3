"""Write api.md, beside this file, from the docstrings: ``make docs``."""

import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
MODULES = ["", ".primitives", ".plot", ".kernels", ".interop.torch", ".interop.pyg"]
RETURNED = {"wg_dask.sampling.sample": ["Sample", "Layer"], "wg_dask.sampling.loader": ["Batch"]}
"""Types that users are handed, and never make."""
INTERNAL = {"state_columns"}


def public(owner: Any) -> dict[str, Any]:
    """A module's names, or the members that a class has from this package."""
    if inspect.ismodule(owner):
        return {name: getattr(owner, name) for name in owner.__all__}
    ours = [base for base in reversed(owner.__mro__) if base.__module__.startswith("wg_dask")]
    members = {name: member for base in ours for name, member in vars(base).items() if not name.startswith("_")}
    kinds = property, functools.cached_property, classmethod, staticmethod
    return {name: getattr(owner, name) for name, m in members.items() if inspect.isfunction(m) or isinstance(m, kinds)}


def call_of(value: Any) -> str:
    if not (inspect.isroutine(value) or inspect.isclass(value)) or isinstance(value, functools.cached_property):
        return ""
    if inspect.isclass(value) and issubclass(value, Exception):
        return ""
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self" and p.name[0] != "_"]
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return re.sub(r"<function .*? at 0x\w+>", "...", text)


def markdown(docstring: str) -> Iterator[str]:
    """The paragraphs of a docstring in NumPy's style."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring.replace("``", "`"), flags=re.MULTILINE)
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*)\n((?: +.*\n?)+)", body, re.MULTILINE)
        if title == "Examples":
            yield f"```pycon\n{re.sub(r' *# doctest:.*', '', body).strip()}\n```"
        elif title == "Parameters":
            yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries)
        else:
            described = [f"`{name}`: {' '.join(text.split())}" for name, text in entries]
            yield f"**{title}:** {' '.join(described or textwrap.dedent(body).split())}"


def describe(name: str, value: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} {name}"
    if call := call_of(value):
        yield f"`{name.rpartition('.')[2]}{call}`"
    if not (docstring := inspect.getdoc(value)):
        raise ValueError(f"{name} is public, but has no docstring")
    yield from markdown(docstring)
    if inspect.isclass(value):
        for member, each in public(value).items():
            if each.__doc__ and member not in INTERNAL:
                yield from describe(f"{name}.{member}", each, level + 1)


def page() -> str:
    parts = ["# API reference", "`make docs` writes this page from the docstrings."]
    for suffix in MODULES:
        module = importlib.import_module(f"wg_dask{suffix}")
        parts += [f"## {module.__name__}", inspect.getdoc(module) or ""]
        for name, value in public(module).items():
            if inspect.isroutine(value) or inspect.isclass(value):
                parts += describe(name, value, 3)
    parts.append("## Results")
    for home, names in RETURNED.items():
        for name in names:
            parts += describe(name, getattr(importlib.import_module(home), name), 3)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
