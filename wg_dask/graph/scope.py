"""Lower expressions to terms. That takes only the tables' specs: their arrays are fetched at each launch."""

import functools
import itertools
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from wg_dask.graph import values
from wg_dask.graph.expressions import READS, Expr, Property
from wg_dask.graph.values import Value
from wg_dask.ops.spec import TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.types import is_number, is_text, storage_dtype
from wg_dask.runtime.block import Block
from wg_kernels.fold import Store
from wg_kernels.language import Array
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, Operand, Term, cast, load, scalar

Slot = tuple[str, Any]
"""A side, and the key of a table that is read on that side."""


class Inputs(NamedTuple):
    """What a launch's operands fetch their arrays from."""

    target: Target
    tables: Mapping[Slot, Table]
    part: Any = None
    outputs: Sequence[Array] = ()


def block_operand(dtype: DTypeLike, find: Callable[[Inputs], Any]) -> Operand:
    def fetch(inputs: Inputs) -> Array:
        block: Block = find(inputs)
        return block.get(inputs.target)

    return Operand(np.dtype(dtype), fetch)


def output_stores(terms: Sequence[Term]) -> list[Store]:
    """Write each term to the array in its place among the launch's outputs."""

    def store(i: int, term: Term) -> Store:
        return Store(Operand(term.dtype, lambda inputs: inputs.outputs[i]), term)

    return list(itertools.starmap(store, enumerate(terms)))


class Scope:
    """``specs`` has each table by its key; ``ends`` gives the rows at which to read an arc's ends, by side,
    which are their positions unless ``positions`` says otherwise."""

    def __init__(
        self,
        specs: Mapping[Any, TableSpec],
        ends: Mapping[str, Term] | None = None,
        positions: Mapping[str, Term] | None = None,
        states: Sequence[Term] = (),
    ) -> None:
        anywhere = cast(ELEMENT, np.int32)
        self._rows = {"src": anywhere, "dst": anywhere, "edge": ELEMENT, "vertex": ELEMENT, **(ends or {})}
        self._specs, self._states, self._positions = specs, states, {**self._rows, **(positions or {})}
        self._done: dict[int, tuple[Expr, Any]] = {}
        self._reads: dict[tuple[str, Property], Value] = {}

    def value(self, expr: Expr) -> Value:
        """The expression's value, which may have nulls."""
        lowered = self._lower(expr)
        return lowered if isinstance(lowered, Value) else Value(values.numbers("a reduction", [lowered])[0])

    def term(self, expr: Expr) -> Term:
        return values.whole(self.value(expr)).term

    def terms(self, exprs: Sequence[Expr]) -> list[Term]:
        return [self.term(expr) for expr in exprs]

    def _lower(self, expr: Any) -> Any:
        if not isinstance(expr, Expr):
            return expr
        if id(expr) not in self._done:
            self._done[id(expr)] = expr, self._compute(expr.op, [self._lower(arg) for arg in expr.args])
        return self._done[id(expr)][1]

    def _compute(self, op: str, args: list[Any]) -> Any:
        if op in READS:
            return self._reads.get((op, args[0])) or self._reads.setdefault((op, args[0]), self._read(op, args[0]))
        match op:
            case "constant":
                return args[0]
            case "position":
                return Value(self._positions[args[0]])
            case "state":
                return Value(self._states[args[0]])
            case "astype":
                return Value(cast(values.numbers(op, args[:1])[0], args[1]))
            case "where":
                return values.choose(*args)
            case "isna":
                return values.is_null(*args)
            case "fillna":
                return values.fill_nulls(*args)
            case "isin":
                return values.is_in(*args)
        return values.call(op, args)

    def _read(self, side: str, prop: Property) -> Value:
        spec, slot, name = self._specs[prop.table], (side, prop.table), prop.column
        if side == "total":
            total = block_operand(spec.extras[name].dtype, lambda inputs: inputs.tables[slot].extras[name])
            return Value(load(total, scalar(0, np.int64)))
        kind, at = spec.fields[name].type, self._rows[side]
        term = load(block_operand(storage_dtype(kind), lambda inputs: inputs.tables[slot][name].values), at)
        valid = load(block_operand(np.bool_, lambda inputs: inputs.tables[slot][name].valid), at)

        def strings(inputs: Inputs) -> pa.ChunkedArray:
            labels = inputs.tables[slot][name].labels
            assert labels
            return pa.chunked_array([labels.arrow()])

        return Value(
            term,
            None if is_number(kind) else kind,
            valid if spec.fields[name].nullable else None,
            f"{side}({prop.name!r})",
            prop,
            strings if is_text(kind) else None,
        )


MOST_REMEMBERED = 256
_remembered: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()
new_token = functools.partial(next, map(f"{uuid.uuid4().hex}-{{}}".format, itertools.count()))
"""Names an operator's attributes, whichever process they have been sent to."""


def remembered[T](key: Hashable, make: Callable[[], T]) -> T:
    """Generated code is kept by token, since each partition of each sweep asks for the same."""
    with _lock:
        if key in _remembered:
            _remembered.move_to_end(key)
            return _remembered[key]
    made = make()
    with _lock:
        _remembered[key] = made
        if len(_remembered) > MOST_REMEMBERED:
            _remembered.popitem(last=False)
    return made
