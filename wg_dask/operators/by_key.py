"""Merge the results of a lazy operator's tasks by key. They pass through the store and a shuffle, as tables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_dask.graph.vertex_maps import result_partitions
from wg_dask.operators.job import SORT_BYTES, Job
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.shuffle import KEY, shuffle
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.node import Node
from wg_kernels.language import Array
from wg_kernels.rows.merge import accumulator, merge
from wg_kernels.targets import Target

COPIES = 4


def _names(count: int) -> list[str]:
    return [KEY, *map(str, range(1, count))]


def columns_of(array: Array) -> list[Array]:
    return [array[(slice(None), *index)] for index in np.ndindex(array.shape[1:])]


def as_table(target: Target, arrays: Sequence[Array]) -> Table:
    columns = [column.astype(accumulator(column.dtype)) for array in arrays for column in columns_of(array)]
    return Table.of(**dict(zip(_names(len(columns)), columns, strict=True)))


def _table_spec(results: Sequence[TensorSpec]) -> TableSpec:
    fields = [Field.of(accumulator(spec.dtype)) for spec in results for _ in range(math.prod(spec.shape[1:]))]
    return TableSpec(Range.of(results[0].rows), dict(zip(_names(len(fields)), fields, strict=True)))


def _tiling(call: Call) -> Tiling:
    return Tiling(call.input_bytes, COPIES * call.input_bytes + SORT_BYTES * call.rows)


@operator(lambda table, **attrs: None, _tiling)
def merge_keys(target: Target, table: Table, results: Sequence[TensorSpec], ufuncs: Sequence[str], finish: Any) -> Any:
    columns, arrays = iter(table.columns), []
    for spec in results:
        arrays.append(target.xp.empty((len(table), *spec.shape[1:]), spec.dtype))
        for into in columns_of(arrays[-1]):
            into[:] = table.array(target, next(columns))
    return finish(target, merge(target, arrays, ufuncs))


def merged(parts: Sequence[Job], nodes: Sequence[Node], finish: Any) -> list[Node]:
    """Nodes of the merged arrays, for rising ranges of keys."""
    for part, node in zip(parts, nodes, strict=True):
        node.spec = _table_spec(part.results)
    rows = sum(node.spec.rows.hi for node in nodes)
    count = result_partitions(rows, 2 * (SORT_BYTES + (1 + COPIES) * nodes[0].spec.row_bytes))
    tables = nodes if len(nodes) == count == 1 else shuffle(nodes, count, "one per run")
    attrs = {"results": parts[0].results, "ufuncs": parts[0].definition.ufuncs, "finish": finish}
    return [merge_keys(table, **attrs) for table in tables]
