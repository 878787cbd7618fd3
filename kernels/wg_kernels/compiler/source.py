"""Write one specialisation of a kernel as the text of a module.

Numba's disk cache ignores globals, so everything that decides the code (body, helpers, constants
and generated statements) goes into this text, and the module is named by its hash.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Dialect:
    """How a target spells the parts of a module that differ."""

    header: str
    helper_decorator: str
    parameters: tuple[str, ...]
    """The int64 parameters that come before the kernel's own."""
    loop: str
    """Statements whose ``pass`` stands for the body of ``for ITEM in items()``."""
    macros: Mapping[str, str]
    """The expression that replaces each call of some primitives, in which ``{0}`` is the first argument."""
    reserved: str = ""
    """A pattern of the names that Python allows and the target does not."""


@dataclass(frozen=True)
class Filling:
    """Generated code for a template: what its ``*operands`` and its holes, statements or conditions, become."""

    operands: tuple[tuple[str, bool], ...] = ()
    """Each operand's name, and whether the kernel writes to it."""
    holes: tuple[tuple[str, str], ...] = ()
    helpers: tuple[tuple[str, Callable[..., Any]], ...] = ()
    """Helpers that take the place of those with these names."""


def module_text(function: Callable[..., None], filling: Filling, dialect: Dialect) -> str:
    """The module in which ``entry`` is the kernel, ready for the dialect's compiler."""
    entry = _definition(function)
    entry.name = "entry"
    names = [
        *dialect.parameters,
        *(a.arg for a in (*entry.args.args, *entry.args.kwonlyargs)),
        *(name for name, _ in filling.operands),
    ]
    entry.args = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
    entry = _Specialiser(dict(filling.holes), dialect).visit(entry)
    needs: dict[str, str] = {}
    _collect(entry, _scope(function), dict(filling.helpers), dialect, needs)
    body = "\n\n".join([*needs.values(), ast.unparse(entry)])
    body = re.sub(rf"(?<![.\w])({dialect.reserved})\b", r"_wg_\1", body) if dialect.reserved else body
    return f"{dialect.header}\n\n{body}\n"


def capture(function: Callable[..., Any]) -> None:
    """Have a function carry its source and what that names, as they are now, for processes that lack its file."""
    text = inspect.getsource(function)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = {**function.__globals__, **{name: cell.cell_contents for name, cell in cells}}
    named = {name: scope.get(name) for name in _names(ast.parse(textwrap.dedent(text)))}
    function.captured = text, {name: value for name, value in named.items() if _is_written_out(value)}  # type: ignore[attr-defined]


def _is_written_out(value: Any) -> bool:
    return isinstance(value, np.generic | int | float) or hasattr(value, "is_kernel_helper")


def _names(tree: ast.AST) -> list[str]:
    return sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)})


def _scope(function: Callable[..., Any]) -> Mapping[str, Any]:
    return function.captured[1] if hasattr(function, "captured") else function.__globals__


def _definition(function: Callable[..., Any]) -> ast.FunctionDef:
    """The function's syntax tree without decorators, annotations or docstring."""
    text = function.captured[0] if hasattr(function, "captured") else inspect.getsource(function)
    node = ast.parse(textwrap.dedent(text)).body[0]
    assert isinstance(node, ast.FunctionDef)
    node.decorator_list, node.type_params, node.returns = [], [], None
    for argument in node.args.args:
        argument.annotation = None
    if ast.get_docstring(node):
        del node.body[0]
    return node


def _collect(
    tree: ast.AST, scope: Mapping[str, Any], swapped: Mapping[str, Any], dialect: Dialect, needs: dict[str, str]
) -> None:
    """Add the text of each helper and constant that ``tree`` names, callees first."""
    for name in _names(tree):
        value: Any = swapped.get(name) or scope.get(name)
        if not _is_written_out(value):
            continue
        if isinstance(value, np.generic | float):
            dtype, number = np.asarray(value).dtype, np.asarray(value).item()
            # The repr of an infinity or a NaN is no literal.
            text = f"{name} = np.{dtype.name}({number if np.isfinite(number) else str(number)!r})"
        elif isinstance(value, int):
            text = f"{name} = {value!r}"
        else:
            definition = _definition(value)
            definition.name = name
            _collect(definition, _scope(value), swapped, dialect, needs)
            text = f"{dialect.helper_decorator}\n{ast.unparse(definition)}"
        if needs.setdefault(name, text) != text:
            raise ValueError(f"a kernel and its helpers use the name {name!r} for two different things")


def _called_name(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


class _Specialiser(ast.NodeTransformer):
    def __init__(self, holes: Mapping[str, str], dialect: Dialect) -> None:
        self.holes, self.dialect = holes, dialect

    def visit_Expr(self, node: ast.Expr) -> Any:
        code = self.holes.get(_called_name(node.value))
        return self.generic_visit(node) if code is None else ast.parse(code or "pass").body

    def visit_Call(self, node: ast.Call) -> Any:
        macro = self.dialect.macros.get(name := _called_name(node)) or self.holes.get(name)
        self.generic_visit(node)
        if macro is None:
            return node
        return ast.parse(macro.format(*(f"({ast.unparse(a)})" for a in node.args)), mode="eval").body

    def visit_If(self, node: ast.If) -> Any:
        """A branch that macros or holes rule out is dropped, which spares compiling it."""
        self.generic_visit(node)
        is_and = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
        for test in node.test.values if is_and else [node.test]:  # type: ignore[attr-defined]
            if not isinstance(test, ast.Constant):
                return node
            if not test.value:
                return node.orelse or ast.Pass()
        return node.body

    def visit_For(self, node: ast.For) -> Any:
        self.generic_visit(node)
        if _called_name(node.iter) != "items":
            return node
        loop = ast.parse(self.dialect.loop.replace("ITEM", ast.unparse(node.target)))
        innermost = [block for block in ast.walk(loop) if isinstance(block, ast.For | ast.If)][-1]
        innermost.body = node.body
        if isinstance(innermost, ast.If):
            _ReturnForContinue().visit(innermost)
        return loop.body


class _ReturnForContinue(ast.NodeTransformer):
    """For a thread that has one item, and so no loop to continue."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.For | ast.While):
            return node
        return ast.Return() if isinstance(node, ast.Continue) else self.generic_visit(node)
