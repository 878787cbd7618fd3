"""A reduction as a record: what to compute on each edge, how to combine it, and how to finish."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.graph import values
from wg_dask.graph.expressions import Aggregate, Expr, Property, as_expr
from wg_dask.graph.scope import Scope, new_token, remembered
from wg_dask.graph.state import GraphState
from wg_dask.ops.spec import Field
from wg_dask.ops.table import Column, Table
from wg_dask.ops.types import is_number, is_text, storage_dtype
from wg_dask.runtime.block import Block
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_kernels import reducers
from wg_kernels.fold import evaluate
from wg_kernels.language import Array
from wg_kernels.reducers import Reducer, State, wide
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, cast, load, scalar

UFUNCS = {"sum": "add", "mean": "add", "min": "minimum", "max": "maximum"}
ONE = as_expr(np.True_)


@dataclass(frozen=True)
class Output:
    type: pa.DataType
    state: int
    divisor: int | None = None
    """For a mean, the state that counts."""
    labels: Property | None = None
    """For strings, the vertex property whose codes were reduced."""


@dataclass(frozen=True)
class Reduction:
    """Exactly one of ``ufuncs``, ``extreme`` and ``formula`` says how states combine. All are 64 bits wide."""

    values: tuple[Expr, ...]
    dtypes: tuple[np.dtype[Any], ...]
    outputs: Mapping[str, Output]
    ufuncs: tuple[str, ...] | None = None
    """One for each component."""
    extreme: str | None = None
    """The lexicographic ``minimum`` or ``maximum``."""
    formula: tuple[Expr, ...] = ()
    """The user's function, traced on two states."""
    init: tuple[Any, ...] | None = None
    token: str = field(default_factory=new_token, init=False)

    def reducer(self) -> Reducer:
        if self.ufuncs is not None:
            return reducers.componentwise(self.ufuncs, self.dtypes)
        combine = reducers.lexicographic(self.extreme) if self.extreme else self._combine_by_formula
        return remembered(self.token, lambda: reducers.without_identity(combine, self.dtypes))

    def _combine_by_formula(self, left: State, right: State) -> State:
        scope = Scope({}, states=[*left, *right])
        return [cast(scope.term(expr), dtype) for expr, dtype in zip(self.formula, self.dtypes, strict=True)]

    @property
    def inputs(self) -> tuple[Expr, ...]:
        """What each edge gives the reducer: the values, and the flag of one that has no identity."""
        return self.values if self.ufuncs is not None else (*self.values, ONE)

    @functools.cached_property
    def state_fields(self) -> dict[str, Field]:
        dtypes = self.dtypes if self.ufuncs is not None else (*self.dtypes, np.dtype(np.bool_))
        return {f"state_{i}": Field.of(dtype) for i, dtype in enumerate(dtypes)}

    @property
    def state_bytes(self) -> int:
        return 8 * len(self.inputs)

    def counting(self) -> "Reduction":
        """The same, but its last state is zero exactly when no edge was seen."""
        if self.ufuncs is None or (self.values[-1] is ONE and self.ufuncs[-1] == "add" and self.init is None):
            return self
        init = None if self.init is None else (*self.init, 0)
        dtypes = (*self.dtypes, np.dtype(np.int64))
        return replace(self, values=(*self.values, ONE), dtypes=dtypes, ufuncs=(*self.ufuncs, "add"), init=init)

    def finish(self, target: Target, states: Sequence[Array], tables: Mapping[Any, Table]) -> dict[str, Column]:
        """The output columns. ``tables`` has those that the outputs take their labels from."""
        if self.init is not None:
            given = [scalar(value, array.dtype) for value, array in zip((*self.init, True), states, strict=False)]
            folded = self.reducer().combine(given, [load(array, ELEMENT) for array in states])
            states = evaluate(target, len(states[0]), folded)
        columns = {}
        for name, output in self.outputs.items():
            array = states[output.state] if output.divisor is None else states[output.state] / states[output.divisor]
            labels = output.labels and tables[output.labels.table][output.labels.column].labels
            columns[name] = Column(
                output.type, Block(array.astype(storage_dtype(output.type), copy=False)), None, labels
            )
        return columns


def _component(types: Scope, name: str, expr: Expr, ordering: bool) -> tuple[np.dtype[Any], Output]:
    """A value's accumulator and its output. An ``ordering`` picks a value, so that keeps its type."""
    value = values.whole(types.value(expr))
    dtype = wide(value.term.dtype)
    if not ordering and not is_number(value.type):
        raise DTypeError(f"{name}: {value.name} is not a number, so only its min and max can be taken")
    if is_text(value.type) and expr.op not in ("src", "dst", "vertex"):
        raise DTypeError(f"{name}: the only strings that can be reduced are vertex properties, not {expr!r}")
    labels = expr.args[0] if is_text(value.type) else None
    return dtype, Output(value.type if ordering else pa.from_numpy_dtype(dtype), 0, labels=labels)


def from_aggregates(g: GraphState, aggregates: Mapping[str, Any], done: dict[int, Expr] | None = None) -> Reduction:
    """The reduction of ``name=expression.sum()`` and the like."""
    types, outputs = g.types(), {}
    parts: list[tuple[Expr, np.dtype[Any], str]] = []
    counter = sum(getattr(a, "how", None) != "count" for a in aggregates.values())
    for name, aggregate in aggregates.items():
        if not isinstance(aggregate, Aggregate):
            raise DTypeError(
                f"{name}= must be wg.count() or end in .sum(), .min(), .max() or .mean(), not {aggregate!r}"
            )
        if aggregate.value is None:
            outputs[name] = Output(pa.int64(), counter)
            continue
        expr = g.resolve(aggregate.value, done)
        dtype, output = _component(types, name, expr, aggregate.how in ("min", "max"))
        outputs[name] = replace(output, state=len(parts))
        if aggregate.how == "mean":
            # In floats, since a sum of large integers could wrap.
            dtype, outputs[name] = np.dtype(np.float64), Output(pa.float64(), len(parts), counter)
        parts.append((expr, dtype, UFUNCS[aggregate.how]))
    if any(counter in (output.state, output.divisor) for output in outputs.values()):
        parts.append((ONE, np.dtype(np.int64), "add"))
    exprs, dtypes, ufuncs = zip(*parts, strict=True) if parts else ((), (), ())
    return Reduction(exprs, dtypes, outputs, ufuncs)


COMPONENTWISE = {"plus": "add", "elementwise_minimum": "minimum", "elementwise_maximum": "maximum"}
# Any edge's value would do for "any", but only a fixed choice is the same for every partitioning.
EXTREMES = {"minimum": "minimum", "maximum": "maximum", "any": "minimum"}


def from_reduce_op(g: GraphState, result: Any, reduce_op: str | Callable[..., Any], init: Any) -> Reduction:
    """The reduction of what an ``e_op`` returned, a value or a tuple, under one of cuGraph's reducers."""
    is_tuple, types = isinstance(result, tuple), g.types()
    exprs = tuple(g.resolve(as_expr(value)) for value in (result if is_tuple else [result]))
    if not exprs:
        raise ArgumentError("e_op returned an empty tuple")
    reduce_op = "minimum" if reduce_op is min else "maximum" if reduce_op is max else reduce_op
    if not callable(reduce_op) and reduce_op not in (*COMPONENTWISE, *EXTREMES):
        raise ArgumentError(f"reduce_op must be a function or one of {[*COMPONENTWISE, *EXTREMES]}, not {reduce_op!r}")
    names = [f"value_{i}" for i in range(len(exprs))] if is_tuple else ["value"]
    ordering = not callable(reduce_op) and reduce_op != "plus"
    kinds = [_component(types, "e_op", expr, ordering)[1] for expr in exprs]
    inits = _inits(init, len(exprs))
    if reduce_op == "any":
        inits = None
    if inits and ordering:
        inits = tuple(
            _among(kind.type, value, "minimum" in str(reduce_op)) for kind, value in zip(kinds, inits, strict=True)
        )
    if inits:
        kinds = [replace(kind, type=_holding(kind.type, value)) for kind, value in zip(kinds, inits, strict=True)]
    dtypes = tuple(wide(storage_dtype(kind.type)) for kind in kinds)
    outputs = {name: replace(kind, state=i) for i, (name, kind) in enumerate(zip(names, kinds, strict=True))}
    reduction = Reduction(exprs, dtypes, outputs, init=inits)
    if callable(reduce_op):
        return _with_formula(reduction, reduce_op, is_tuple)
    if reduce_op in COMPONENTWISE or len(exprs) == 1:
        return replace(reduction, ufuncs=((COMPONENTWISE | EXTREMES)[reduce_op],) * len(exprs))
    return replace(reduction, extreme=EXTREMES[reduce_op])


def _inits(init: Any, count: int) -> tuple[Any, ...] | None:
    if init is None:
        return None
    inits = init if isinstance(init, tuple) else (init,) * count
    if len(inits) != count or not all(isinstance(v, int | float | np.number | np.bool_) for v in inits):
        raise ArgumentError(f"init must be a number or a tuple of {count}, like e_op's result, not {init!r}")
    return inits


def _among(kind: pa.DataType, init: Any, lower_wins: bool) -> Any:
    """``init`` as one of these integers if that changes nothing, so that large ones are not rounded to floats."""
    if not pa.types.is_integer(kind):
        return init
    limits = np.iinfo(storage_dtype(kind))
    init = min(init, limits.max) if lower_wins else max(init, limits.min)
    return int(init) if float(init).is_integer() else init


def _holding(kind: pa.DataType, init: Any) -> pa.DataType:
    """The type of a result that may be ``init``."""
    if not is_number(kind):
        raise DTypeError(f"init={init!r} cannot be combined with strings or times")
    value, constant = values.numbers("init", [values.Value(scalar(0, storage_dtype(kind))), init])
    return pa.from_numpy_dtype(np.promote_types(value.dtype, constant.dtype))


def _with_formula(reduction: Reduction, function: Callable[..., Any], is_tuple: bool) -> Reduction:
    count = len(reduction.values)
    states = tuple(Expr("state", i) for i in range(2 * count))
    result = function(states[:count], states[count:]) if is_tuple else function(*states)
    if isinstance(result, tuple) != is_tuple or (is_tuple and len(result) != count):
        raise ArgumentError(f"reduce_op must return {f'a tuple of {count}' if is_tuple else 'one value'}, like e_op")
    formula, dtypes = tuple(map(as_expr, result if is_tuple else [result])), reduction.dtypes
    # The state widens until the function's result fits it, as when it divides integers.
    while True:
        scope = Scope({}, states=[scalar(0, dtype) for dtype in dtypes * 2])
        wider = tuple(np.promote_types(d, scope.term(e).dtype) for d, e in zip(dtypes, formula, strict=True))
        if wider == dtypes:
            break
        dtypes = wider
    outputs = {name: Output(pa.from_numpy_dtype(dtypes[o.state]), o.state) for name, o in reduction.outputs.items()}
    return replace(reduction, dtypes=dtypes, outputs=outputs, formula=formula)
