"""Edge expressions: small trees that record a formula, to be compiled into the edge loop."""

import contextlib
import datetime
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.tokenize import normalize_token
from numpy.typing import DTypeLike

from wg_dask.runtime.errors import ArgumentError, DTypeError, LimitError
from wg_kernels.terms import UFUNCS

ID = "vertex"
MOST_DEPTH = 128
READS = ("src", "dst", "edge", "vertex", "total")
"""Leaves that read a property: of an arc's ends, of the arc, of the vertex at hand, or of the whole graph."""
LEAVES = (*READS, "position", "constant", "state")
CONSTANTS = (bool, int, float, str, np.bool_, np.integer, np.floating, np.datetime64, np.timedelta64)
TIMES = (datetime.date, datetime.timedelta)


class Property(NamedTuple):
    """A name resolved against a graph: the key of the table that holds it, and the column there."""

    table: Any
    column: str
    name: str
    present: bool = False
    """Whether a filter has ruled out the edges on which it is null."""


def _binary(ufunc: str) -> tuple[Callable[["Expr", Any], "Expr"], Callable[["Expr", Any], "Expr"]]:
    return lambda a, b: Expr(ufunc, a, as_expr(b)), lambda a, b: Expr(ufunc, as_expr(b), a)


class Expr:
    """A formula over an edge and its two ends. Make one with `src`, `dst` or `edge`.

    It takes Python's operators (``&``, ``|`` and ``~`` for logic) and NumPy's ufuncs, and its dtype is the
    one NumPy would give.

    Examples
    --------
    >>> import numpy as np, wg_dask as wg
    >>> np.log1p(wg.edge("weight")) * 2 > wg.dst("score")
    greater(multiply(log1p(edge('weight')), 2), dst('score'))
    """

    __slots__ = ("args", "depth", "op")

    def __init__(self, op: str, *args: Any) -> None:
        self.op, self.args = op, args
        self.depth: int = 1 + max((arg.depth for arg in args if isinstance(arg, Expr)), default=0)
        if self.depth > MOST_DEPTH:
            raise LimitError(f"expressions and filters nest at most {MOST_DEPTH} deep: isin tests many values at once")

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract")
    __mul__, __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide")
    __mod__, __rmod__ = _binary("remainder")
    __pow__, __rpow__ = _binary("power")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift")
    __lt__, __gt__ = _binary("less")[0], _binary("greater")[0]
    __le__, __ge__ = _binary("less_equal")[0], _binary("greater_equal")[0]
    __eq__, __ne__ = _binary("equal")[0], _binary("not_equal")[0]  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __neg__(self) -> "Expr":
        return Expr("negative", self)

    def __pos__(self) -> "Expr":
        return Expr("positive", self)

    def __abs__(self) -> "Expr":
        return Expr("absolute", self)

    def __invert__(self) -> "Expr":
        return Expr("invert", self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Expr":
        if method != "__call__" or options or ufunc.__name__ not in UFUNCS:
            raise DTypeError(f"expressions take plain calls of {', '.join(sorted(UFUNCS))}, not this {ufunc}")
        return Expr(ufunc.__name__, *map(as_expr, inputs))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Expr":
        if function is np.where:
            return where(*args)
        if function is np.clip:
            return as_expr(args[0]).clip(*args[1:], **kwargs)
        raise DTypeError(f"expressions take NumPy's ufuncs, where and clip, not numpy.{function.__name__}")

    def __bool__(self) -> bool:
        raise DTypeError(
            f"{self!r} has a value only inside the edge loop, so Python's if, and, or, not, min and max cannot "
            "test it: use wg.where(condition, a, b), & | ~, np.minimum and np.maximum"
        )

    def __float__(self) -> float:
        raise DTypeError(f"{self!r} has a value only inside the edge loop: use NumPy's functions, or astype")

    __int__ = __index__ = __float__

    def __repr__(self) -> str:
        if self.op == "constant":
            return repr(self.args[0])
        shown = (arg.name if isinstance(arg, Property) else arg for arg in self.args)
        return f"{self.op}({', '.join(map(repr, shown))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, *self.args)

    def __dask_tokenize__(self) -> Any:
        return self.op, tuple((type(arg).__name__, normalize_token(arg)) for arg in self.args)

    def astype(self, dtype: DTypeLike) -> "Expr":
        """The value as another integer, float or boolean dtype."""
        with contextlib.suppress(TypeError):
            if np.dtype(dtype).kind in "biuf" and np.dtype(dtype) not in (np.float16, np.longdouble):
                return Expr("astype", self, np.dtype(dtype))
        raise DTypeError(f"astype takes a boolean, integer, float32 or float64 dtype, not {dtype!r}")

    def clip(self, min: Any = None, max: Any = None) -> "Expr":
        """The value, raised to ``min`` and lowered to ``max``."""
        raised = self if min is None else Expr("maximum", self, as_expr(min))
        return raised if max is None else Expr("minimum", raised, as_expr(max))

    def isin(self, values: Iterable[Any]) -> "Expr":
        """Whether the value is one of these numbers, strings or times."""
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ArgumentError(f"isin takes a list of values, not {values!r}")
        return Expr("isin", self, tuple(as_expr(value).args[0] for value in values))

    def isna(self) -> "Expr":
        """Whether the property is null, or the computed value NaN."""
        return Expr("isna", self)

    def notna(self) -> "Expr":
        """The opposite of `isna`."""
        return ~self.isna()

    def fillna(self, value: Any) -> "Expr":
        """The value, with a constant where `isna` holds."""
        if isinstance(value, Expr):
            raise ArgumentError(f"fillna takes a constant, not {value!r}")
        return Expr("fillna", self, as_expr(value))

    def sum(self) -> "Aggregate":
        """The sum over a group's edges, in 64 bits."""
        return Aggregate("sum", self)

    def min(self) -> "Aggregate":
        """The least value on a group's edges."""
        return Aggregate("min", self)

    def max(self) -> "Aggregate":
        """The greatest value on a group's edges."""
        return Aggregate("max", self)

    def mean(self) -> "Aggregate":
        """The mean over a group's edges, in float64."""
        return Aggregate("mean", self)

    def count(self) -> "Aggregate":
        """How many of a group's edges have a value that is not null."""
        return Aggregate("sum", self.notna())


@dataclass(frozen=True, eq=False)
class Aggregate:
    """An expression and how to reduce it; ``count`` has no expression."""

    how: str
    value: Expr | None = None


def as_expr(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, CONSTANTS + TIMES):
        raise DTypeError(f"an expression can hold a number, a string or a time, not {value!r:.80}")
    return Expr("constant", value)


def _named(op: str, name: str) -> Expr:
    if not isinstance(name, str):
        raise DTypeError(f"wg.{op} takes the name of a property, not {name!r}")
    return Expr(op, name)


def src(name: str = ID) -> Expr:
    """A property of each edge's source vertex; by default, its id.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.src("team") == wg.dst("team")
    equal(src('team'), dst('team'))
    """
    return _named("src", name)


def dst(name: str = ID) -> Expr:
    """A property of each edge's destination vertex; by default, its id.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.src() != wg.dst()
    not_equal(src('vertex'), dst('vertex'))
    """
    return _named("dst", name)


def edge(name: str) -> Expr:
    """An attribute of each edge, such as ``"weight"``.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.edge("weight") > 0.5
    greater(edge('weight'), 0.5)
    """
    return _named("edge", name)


def vertex(name: str) -> Expr:
    """A property of the vertex at hand, in a formula over vertices.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.primitives.vertex("age") > 40
    greater(vertex('age'), 40)
    """
    return _named("vertex", name)


def total(name: str) -> Expr:
    """A figure for the whole graph that an earlier formula over vertices left behind.

    Examples
    --------
    >>> from wg_dask.primitives import total, vertex
    >>> vertex("age") / total("oldest")
    divide(vertex('age'), total('oldest'))
    """
    return _named("total", name)


def position(side: str = "vertex") -> Expr:
    """The position of an arc's ``"src"`` or ``"dst"``, or of the vertex at hand.

    Examples
    --------
    >>> from wg_dask.primitives import position
    >>> position("src") < position("dst")
    less(position('src'), position('dst'))
    """
    if side not in ("src", "dst", "vertex"):
        raise ArgumentError(f"side must be 'src', 'dst' or 'vertex', not {side!r}")
    return Expr("position", side)


def where(condition: Any, yes: Any, no: Any) -> Expr:
    """``yes`` on the edges where the condition holds, and ``no`` on the others.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.where(wg.src("vip"), wg.edge("weight"), 0)
    where(src('vip'), edge('weight'), 0)
    """
    return Expr("where", as_expr(condition), as_expr(yes), as_expr(no))


def count() -> Aggregate:
    """The number of edges in a group.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3]})
    >>> g.groupby(wg.src()).agg(n=wg.count()).compute()
       vertex  n
    0       1  2
    1       2  1
    """
    return Aggregate("count")


def leaves(exprs: Iterable[Expr]) -> Iterator[Expr]:
    """Each leaf under these expressions, once."""
    stack, seen = list(exprs)[::-1], set()
    while stack:
        expr = stack.pop()
        if id(expr) not in seen:
            seen.add(id(expr))
            if expr.op in LEAVES:
                yield expr
            else:
                stack += (arg for arg in reversed(expr.args) if isinstance(arg, Expr))


def rewrite(expr: Any, replace_leaf: Callable[[Expr], Expr], done: dict[int, Expr] | None = None) -> Expr:
    """The expression with each leaf replaced. Shared branches stay shared, also between calls with one ``done``."""
    # It calls no closure, which would refer to itself and keep the graph alive until a garbage collection.
    if not isinstance(expr, Expr):
        return expr
    done = {} if done is None else done
    if id(expr) not in done:
        if expr.op in LEAVES:
            done[id(expr)] = replace_leaf(expr)
        else:
            args = [rewrite(arg, replace_leaf, done) for arg in expr.args]
            done[id(expr)] = expr if all(map(operator.is_, args, expr.args)) else Expr(expr.op, *args)
    return done[id(expr)]


def conjuncts(conditions: Iterable[Expr]) -> list[Expr]:
    """Conditions that all hold where these do."""
    return [c for e in conditions for c in (conjuncts(e.args) if e.op == "bitwise_and" else [e])]


def side_of(leaf: Expr) -> str:
    """Whose value the leaf is: ``"src"``, ``"dst"``, ``"edge"``, and so on."""
    return leaf.args[0] if leaf.op == "position" else leaf.op


def check_sides(exprs: Iterable[Expr], on_edges: bool) -> None:
    """Raise if a formula over edges reads the vertex at hand, or one over vertices reads an edge."""
    for leaf in leaves(exprs):
        if side_of(leaf) in (("vertex",) if on_edges else ("src", "dst", "edge")):
            raise DTypeError(f"{leaf!r} has no value in a formula over {'edges' if on_edges else 'vertices'}")


def reverse(expr: Expr) -> Expr:
    """The expression for the same edge taken in the other direction."""
    other = {"src": "dst", "dst": "src"}

    def swap(leaf: Expr) -> Expr:
        if leaf.op == "position":
            return position(other[leaf.args[0]])
        return Expr(other.get(leaf.op, leaf.op), *leaf.args)

    return rewrite(expr, swap)
