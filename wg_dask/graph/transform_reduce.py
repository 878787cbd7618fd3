"""Keyed reductions with cuGraph's signature."""

from collections.abc import Callable
from typing import Any

from wg_dask.graph.checks import expensive_check
from wg_dask.graph.expressions import Expr, dst, edge, src
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.keyed import reduce_by_key
from wg_dask.graph.keys import encode
from wg_dask.graph.reduction import from_reduce_op
from wg_dask.graph.state import GraphState
from wg_dask.runtime.errors import DTypeError

Names = str | tuple[str, ...] | None
ReduceOp = str | Callable[[Any, Any], Any]


def transform_reduce_e_by_src_key(
    g: Graph,
    key: str,
    e_op: Callable[..., Any],
    src_value: Names = None,
    dst_value: Names = None,
    edge_value: Names = None,
    init: Any = None,
    reduce_op: ReduceOp = "plus",
    do_expensive_check: bool = False,
) -> Any:
    """Compute a value on every edge, and reduce the values by a property of the edge's source.

    Parameters
    ----------
    g
        The graph. Masked edges never count; parallel edges and loops do.
    key
        The name of a vertex property; ``"vertex"`` is the id.
    e_op
        ``e_op(src, dst, src_value, dst_value, edge_value)`` returns a number or a tuple of them. It is
        called once, with expressions, and ``src`` and ``dst`` stand for the ids.
    src_value, dst_value, edge_value
        The property that ``e_op`` gets in that place. A tuple of names gives a tuple.
    init
        Folded in once for each key, after the last merge.
    reduce_op
        ``"plus"``; ``"minimum"`` or ``"maximum"``, which order tuples lexicographically;
        ``"elementwise_minimum"`` or ``"elementwise_maximum"``; ``"any"``; or an associative, commutative
        function of two values, traced like ``e_op``.
    do_expensive_check
        First scan for a broken index or a NaN, and raise naming the first.

    Returns
    -------
    dask.dataframe.DataFrame
        Lazy, with a row for each key that has a live edge, in order: ``key``, and ``value`` or, for a
        tuple, ``value_0``, ``value_1`` and so on.

    Examples
    --------
    The lightest edge that leaves each team, and where it goes:

    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3], "w": [3.0, 2.0, 4.0]}, weight="w")
    >>> g = g.join({"vertex": [1, 2, 3], "team": [7, 7, 8]})
    >>> lightest = lambda src, dst, src_value, dst_value, weight: (weight, dst)
    >>> wg.transform_reduce_e_by_src_key(g, "team", lightest, edge_value="weight", reduce_op="minimum").compute()
       key  value_0  value_1
    0    7      2.0        3
    """
    names = src_value, dst_value, edge_value
    return _reduce(state_of(g), src(key), e_op, names, init, reduce_op, do_expensive_check)


def transform_reduce_e_by_dst_key(
    g: Graph,
    key: str,
    e_op: Callable[..., Any],
    src_value: Names = None,
    dst_value: Names = None,
    edge_value: Names = None,
    init: Any = None,
    reduce_op: ReduceOp = "plus",
    do_expensive_check: bool = False,
) -> Any:
    """Like `transform_reduce_e_by_src_key`, with the key a property of the edge's destination.

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3]})
    >>> wg.transform_reduce_e_by_dst_key(g, "vertex", lambda src, *others: src, init=10).compute()
       key  value
    0    2     11
    1    3     13
    """
    names = src_value, dst_value, edge_value
    return _reduce(state_of(g), dst(key), e_op, names, init, reduce_op, do_expensive_check)


def _reduce(
    g: GraphState,
    key: Expr,
    e_op: Callable[..., Any],
    names: tuple[Names, ...],
    init: Any,
    reduce_op: ReduceOp,
    check: bool,
) -> Any:
    def argument(read: Callable[[str], Expr], name: Names) -> Any:
        if isinstance(name, tuple | list):
            return tuple(g.resolve(read(one)) for one in name)
        return None if name is None else g.resolve(read(name))

    if not callable(e_op):
        raise DTypeError(f"e_op must be a function of (src, dst, src_value, dst_value, edge_value), not {e_op!r}")
    key = g.resolve(key)
    result = e_op(src(), dst(), *map(argument, (src, dst, edge), names))
    if result is None:
        raise DTypeError("e_op returned None: name the property it returns in src_value, dst_value or edge_value")
    reduction = from_reduce_op(g, result, reduce_op, init)
    if check:
        expensive_check(g, reduction.values)
    return reduce_by_key(g, [encode(g, key, "key")], reduction)
