"""Turn terms into the statements and arguments of a kernel template."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.compiler.kernel import Kernel
from wg_kernels.compiler.source import Filling
from wg_kernels.language import Array
from wg_kernels.terms import ELEMENT, Operand, Term

# Signed overflow is undefined in both compilers, so integers wrap as unsigned, like NumPy's.
_WRAPPING = {
    "add": "np.uint64({0}) + np.uint64({1})",
    "subtract": "np.uint64({0}) - np.uint64({1})",
    "multiply": "np.uint64({0}) * np.uint64({1})",
    "square": "np.uint64({0}) * np.uint64({0})",
    "negative": "np.uint64(0) - np.uint64({0})",
    "absolute": "np.uint64(0) - np.uint64({0}) if {0} < {type}(0) else np.uint64({0})",
    # The compilers shift by the count modulo 64; NumPy shifts everything out.
    "left_shift": "np.uint64({0}) << np.uint64({1}) if np.uint64({1}) < np.uint64(64) else np.uint64(0)",
}
_ON_WHOLE_NUMBERS = {
    **dict.fromkeys(["floor", "ceil", "trunc"], "{0}"),
    **dict.fromkeys(["isnan", "isinf"], "False"),
    "isfinite": "True",
    "fmin": "{0} if {0} < {1} else {1}",
    "fmax": "{0} if {0} > {1} else {1}",
}
_SPELLINGS = {
    "cast": "{0}",
    "positive": "{0}",
    "sign": "{0} if {0} != {0} else {type}(np.int8({0} > {type}(0)) - np.int8({0} < {type}(0)))",
    "where": "{1} if {0} else {2}",
    "loose_add": "loose_add({0}, {1})",
    "minimum": "{0} if ({0} < {1}) | ({0} != {0}) else {1}",
    "maximum": "{0} if ({0} > {1}) | ({0} != {0}) else {1}",
    "right_shift": "{0} >> {1} if np.uint64({1}) < np.uint64({bits}) else {0} >> {type}({bits} - 1) >> {type}(1)",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
}
_KINDS = {"i": "int", "u": "uint", "f": "float"}
_ON_BOOLEANS = {"add": "{0} | {1}", "multiply": "{0} & {1}", "invert": "not {0}", "absolute": "{0}"}


def _spelling(term: Term) -> str:
    kind, op = term.args[0].dtype.kind, term.op
    if kind == "b" and op in _ON_BOOLEANS:
        return _ON_BOOLEANS[op]
    if kind in "iu" and op in _WRAPPING:
        return _WRAPPING[op]
    if kind in "biu" and op in _ON_WHOLE_NUMBERS:
        return _ON_WHOLE_NUMBERS[op]
    return _SPELLINGS.get(op) or f"np.{op}({', '.join(['{0}', '{1}'][: len(term.args)])})"


def _type_name(dtype: np.dtype[Any]) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{_KINDS[dtype.kind]}{8 * dtype.itemsize}"


def bound(arguments: Iterable[Any], inputs: Any) -> list[Any]:
    """The arguments, with each operand's array fetched from ``inputs``."""
    return [argument.fetch(inputs) if type(argument) is Operand else argument for argument in arguments]


class Code(NamedTuple):
    """Generated statements for a template's holes, and the arguments that they need."""

    filling: Filling
    arguments: Sequence[Any]

    def launcher(self, template: Kernel, inputs: Any) -> Callable[..., None]:
        """The filled template as a function that takes all but the generated arguments."""
        filled, operands = template.filled(self.filling), bound(self.arguments, inputs)
        return lambda *arguments, **options: filled(*arguments, *operands, **options)


class Writer:
    """Collects the code for a template's holes, and the arguments that this code needs.

    Only generated names and dtypes reach the text: users' names and constants never do.
    """

    def __init__(self) -> None:
        self.arguments: list[Any] = []
        self.streamed: dict[str, None] = {}
        """The names of the arrays that are read at each element."""
        self.gathers = False
        """Whether any is read at an index that has to be worked out."""
        self._operands: list[tuple[str, bool]] = []
        self._holes: dict[str, list[str]] = {}
        self._lines: list[str] = []
        self._indent = ""
        self._names: dict[Any, str] = {}
        self._arrays: dict[int, str] = {}
        self._count = 0

    def hole(self, name: str) -> None:
        """Send the statements that follow to this hole."""
        self._lines = self._holes[name] = []
        self._indent, self._names = "", {}

    def line(self, statement: str) -> None:
        self._lines.append(self._indent + statement)

    def guard(self, conditions: Iterable[Term]) -> None:
        """Run the rest of this hole only where each condition, in turn, holds."""
        for condition in conditions:
            self.line(f"if {self.value(condition)}:")
            self._indent += "    "

    def assign(self, variables: Sequence[Term], terms: Sequence[Term]) -> None:
        """Set all the variables at once: each term sees the old values."""
        values = [self._define(term.dtype, self.value(term)) for term in terms]
        for target, value in zip(variables, values, strict=True):
            self.line(f"{target.payload} = {value}")

    def operand(self, argument: Array | np.generic, written: bool = False) -> str:
        """The name of a new kernel argument. An array that is given twice is passed once."""
        is_array = not isinstance(argument, np.generic)
        if is_array and id(argument) in self._arrays:
            return self._arrays[id(argument)]
        name = f"a{len(self.arguments)}"
        self.arguments.append(argument)
        self._operands.append((name, written))
        if is_array:
            self._arrays[id(argument)] = name
        return name

    def value(self, term: Term) -> str:
        """Write the statements that compute ``term``, and return the name that holds it."""
        if term not in self._names:
            self._names[term] = self._compute(term)
        return self._names[term]

    def filling(self) -> Filling:
        return Filling(tuple(self._operands), tuple((k, "\n".join(v)) for k, v in self._holes.items()))

    def code(self) -> Code:
        return Code(self.filling(), self.arguments)

    def _compute(self, term: Term) -> str:
        if term.op == "variable":
            return term.payload
        if term.op == "scalar":
            return self.operand(term.payload)
        args = [self.value(arg) for arg in term.args]
        if term.op != "load":
            code = _spelling(term).format(*args, type=_type_name(term.dtype), bits=8 * term.dtype.itemsize)
            return self._define(term.dtype, code)
        if term.args[0] is ELEMENT:
            self.streamed[array := self.operand(term.payload)] = None
            return self._define(term.dtype, f"stream({array}, element)")
        self.gathers |= bool(term.args[0].args)
        # An unsigned index spares Numba its test for counting from the end.
        return self._define(term.dtype, f"{self.operand(term.payload)}[np.uint64({args[0]})]")

    def _define(self, dtype: np.dtype[Any], code: str) -> str:
        """Name a value, cast to its dtype, since the two compilers promote differently."""
        code = f"{_type_name(dtype)}({code})"
        if code not in self._names:
            self._count += 1
            self._names[code] = f"t{self._count}"
            self.line(f"t{self._count} = {code}")
        return self._names[code]
