"""Work through a graph's tiles with one task on each worker, which fills whole columns of vertex values."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wg_dask.graph.scan import Scan, by_partition
from wg_dask.graph.scope import Inputs
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.table import Table
from wg_dask.runtime.config import settings
from wg_dask.runtime.node import Node
from wg_dask.runtime.store import store
from wg_kernels.targets import Target


def by_worker(parts: Sequence[Node]) -> dict[str | None, list[int]]:
    """The numbers of the tiles that each worker holds."""
    if len(settings().workers) <= 1:
        return {parts[0].home: list(range(len(parts)))}
    groups = defaultdict(list)
    for i, part in enumerate(parts):
        groups[part.home].append(i)
    return groups


def on_each_worker(run: Callable[..., Node], inputs: Sequence[Sequence[Node]], **attrs: Any) -> list[Node]:
    """An operator on the ``inputs`` of each worker's tiles, end to end."""
    groups = by_worker([nodes[0] for nodes in inputs]).values()
    return [run(*(node for i in group for node in inputs[i]), **attrs) for group in groups]


def each_tile(target: Target, scan: Scan, tables: Sequence[Table]) -> Iterator[Inputs]:
    """What to launch on for each tile, whose blocks stay put until the next is asked for."""
    for part, *rest in by_partition(tables, scan.width):
        with store.holding():
            yield scan.inputs(target, part, rest)


def most_read(call: Call, scan: Scan, specs: Sequence[Any]) -> int:
    """The most bytes that the scan fetches for any one of the tiles whose inputs have these specs."""
    return max((scan.reads(replace(call, inputs=each)) for each in by_partition(specs, scan.width)), default=0)


def _merge_tiling(call: Call) -> Tiling:
    return Tiling(call.output.max_nbytes, call.output.max_nbytes)


@operator(lambda first, *rest, ufuncs: first, _merge_tiling)
def merge_columns(target: Target, first: Table, *rest: Table, ufuncs: Mapping[str, str]) -> Table:
    with store.holding():
        merged = {name: first.array(target, name).copy() for name in first.columns}
    for table in rest:
        with store.holding():
            for name, array in merged.items():
                getattr(target.xp, ufuncs[name])(array, table.array(target, name), out=array)
    return Table.of(**merged)


def merged(tables: Sequence[Node], ufuncs: Mapping[str, str]) -> Node:
    """The workers' tables as one, with each column combined by its ufunc."""
    return tables[0] if len(tables) == 1 else merge_columns(*tables, ufuncs=ufuncs)
