"""Lower an expression to terms that read real columns, or empty ones when only its type is wanted."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wg_dask.graph import values
from wg_dask.graph.expressions import READS, Expr, Property
from wg_dask.graph.values import Value
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.types import is_number
from wg_kernels.targets import Target, get_target
from wg_kernels.terms import ELEMENT, Term, cast, load

Slot = tuple[str, Any]
"""A side, and the key of a table that is read on that side."""


class Scope:
    """``column`` finds what a leaf reads; ``index`` gives the row to read for a side.

    An array is fetched only when an expression reads it.
    """

    def __init__(
        self,
        target: Target,
        column: Callable[[str, Property], Column],
        index: Callable[[str], Term],
        states: Sequence[Term] = (),
    ) -> None:
        self.target, self._column, self._index, self._states = target, column, functools.cache(index), states
        self._done: dict[int, tuple[Expr, Any]] = {}

    @classmethod
    def over(
        cls, target: Target, slots: Sequence[Slot], tables: Sequence[Table], index: Callable[[str], Term]
    ) -> "Scope":
        bound = dict(zip(slots, tables, strict=True))

        def column(side: str, prop: Property) -> Column:
            table = bound[side, prop.table]
            if side == "total":
                return Column(Field.of(table.extras[prop.column].dtype).type, table.extras[prop.column])
            return table[prop.column]

        return cls(target, column, index)

    @classmethod
    def of_types(cls, specs: Mapping[Any, TableSpec], states: Sequence[Term] = ()) -> "Scope":
        def column(side: str, prop: Property) -> Column:
            spec = specs[prop.table]
            field = Field.of(spec.extras[prop.column].dtype) if side == "total" else spec.fields[prop.column]
            return _no_rows(Field(field.type, field.nullable))

        return cls(get_target("cpu"), column, lambda side: cast(ELEMENT, np.int32), states)

    def value(self, expr: Expr) -> Value:
        """The expression's value, which may have nulls."""
        lowered = self._lower(expr)
        return lowered if isinstance(lowered, Value) else Value(*values.numbers("a reduction", [lowered]))

    def term(self, expr: Expr) -> Term:
        return values.whole(self.value(expr)).term

    def _lower(self, expr: Any) -> Any:
        if not isinstance(expr, Expr):
            return expr
        if id(expr) not in self._done:
            self._done[id(expr)] = expr, self._compute(expr.op, [self._lower(arg) for arg in expr.args])
        return self._done[id(expr)][1]

    def _compute(self, op: str, args: list[Any]) -> Any:
        if op in READS:
            return self._read(op, args[0])
        match op:
            case "constant":
                return args[0]
            case "position":
                return Value(self._index(args[0]))
            case "state":
                return Value(self._states[args[0]])
            case "astype":
                return Value(cast(*values.numbers(op, args[:1]), args[1]))
            case "where":
                return values.choose(*args)
            case "isna":
                return values.is_null(*args)
            case "fillna":
                return values.fill_nulls(*args)
            case "isin":
                return values.is_in(self.target, *args)
        return values.call(self.target, op, args)

    def _read(self, side: str, prop: Property) -> Value:
        column, at = self._column(side, prop), self._index(side)
        term = load(column.values.get(self.target), at)
        valid = load(column.valid.get(self.target), at) if column.valid else None
        special = None if is_number(column.type) else column.type
        return Value(term, special, valid, f"{side}({prop.name!r})", column.labels)


_no_rows = functools.lru_cache(maxsize=64)(Column.empty)
