"""``Graph.groupby``: keyed reductions in the style of a dataframe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wg_dask.graph.expressions import Aggregate, Expr
from wg_dask.graph.keyed import reduce_by_key
from wg_dask.graph.keys import encode
from wg_dask.graph.reduction import from_aggregates
from wg_dask.graph.state import GraphState
from wg_dask.runtime.errors import ArgumentError


@dataclass(frozen=True, eq=False, repr=False)
class GroupBy:
    """A graph's edges, grouped by one key or two."""

    _state: GraphState
    _keys: Sequence[Expr]

    def __repr__(self) -> str:
        return f"<GroupBy {', '.join(map(repr, self._keys))}>"

    def agg(self, /, **aggregates: Aggregate) -> Any:
        """A lazy Dask frame with a row for each key that has a live edge, in the order of the keys.

        Parameters
        ----------
        **aggregates
            The result's columns: ``wg.count()``, or an expression's ``sum()``, ``min()``, ``max()``,
            ``mean()`` or ``count()``.

        Examples
        --------
        >>> import wg_dask as wg
        >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3], "w": [1.0, 2.0, 4.0]}, weight="w")
        >>> g = g.join({"vertex": [1, 2, 3], "team": ["a", "a", "b"]})
        >>> g.groupby(wg.src("team"), wg.dst("team")).agg(flow=wg.edge("weight").sum()).compute()
          src_team dst_team  flow
        0        a        a   1.0
        1        a        b   6.0
        """
        if not aggregates:
            raise ArgumentError("agg needs at least one column, such as n=wg.count()")
        one = len(self._keys) == 1
        names = [key.args[0].name if one or key.op == "edge" else f"{key.op}_{key.args[0].name}" for key in self._keys]
        if len({*names, *aggregates}) < len(names) + len(aggregates):
            raise ArgumentError(f"the result's columns must have different names, not {[*names, *aggregates]}")
        reduction = from_aggregates(self._state, aggregates)
        keys = [encode(self._state, key, name) for key, name in zip(self._keys, names, strict=True)]
        return reduce_by_key(self._state, keys, reduction)
