"""Table nodes as ordinary Dask frames."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr.io import FromGraph

from wg_dask.ops import cudf_boundary
from wg_dask.ops.convert import to_arrow, to_pandas
from wg_dask.ops.operator import Call, Tiling, operator
from wg_dask.ops.row_index import FIRST, INDEX, LIVE, known_starts, numbered
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.ops.types import is_number, is_text
from wg_dask.runtime.node import Node, lower
from wg_dask.runtime.schedule import start_kept, value_without_scheduler
from wg_kernels.targets import Target, get_target

Picks = Mapping[str, tuple[int, str]]
"""For each column of a frame: which input table has it, and under what name."""


def _infer(*tables: TableSpec, picks: Picks, fields: Mapping[str, Field], rows: Range | None, cudf: bool) -> TableSpec:
    return TableSpec(tables[0].rows if rows is None else Range.of(rows.hi - rows.lo), fields)


def _tiling(call: Call) -> Tiling:
    rows = call.output.rows.hi
    text = sum(f.label_bytes // max(f.labels, 1) + 8 for f in call.output.fields.values() if is_text(f.type))
    return Tiling(0, 2 * rows * (call.output.row_bytes + text + 8 * (INDEX in call.inputs[0].fields)))


@operator(_infer, _tiling)
def to_frame(
    target: Target, *tables: Table, picks: Picks, fields: Mapping[str, Field], rows: Range | None, cudf: bool
) -> Any:
    """A pandas or cuDF frame of the rows from ``rows.lo`` up to ``rows.hi``, or of all. It shares no memory."""
    start, stop = (0, len(tables[0])) if rows is None else (rows.lo, rows.hi)
    columns = {name: tables[i][source] for name, (i, source) in picks.items()}
    first = int(tables[0].extras[FIRST].peek()[0]) if FIRST in tables[0].extras else 0
    index: Any = range(first + start, first + stop)
    if INDEX in tables[0].columns:
        index = target.copy_to_host(tables[0].array(target, INDEX))
    if cudf:
        return cudf_boundary.make_frame({name: _for_cudf(target, c, start, stop) for name, c in columns.items()}, index)
    data = {name: to_pandas(target, column, fields[name], start, stop) for name, column in columns.items()}
    return pd.DataFrame(data, index=index, copy=False)


def _for_cudf(target: Target, column: Column, start: int, stop: int) -> Any:
    if target.name == "gpu" and is_number(column.type) and not column.valid:
        return column.values.part(target, start, stop).copy()
    return to_arrow(target, column, start, stop)


class Tasks(Mapping[Any, Any]):
    """A frame's tasks, listed anew each time that Dask asks, so that what has been kept is not made again.

    They carry their own token, or Dask would hash all the data that they hold.
    """

    def __init__(self, roots: Sequence[Node], token: Any, tasks: dict[Any, Any] | None = None) -> None:
        self.roots, self._token, self._tasks = roots, token, tasks or {}

    def _current(self) -> dict[Any, Any]:
        if self.roots:
            self._tasks = lower(self.roots)
        return self._tasks

    def __getitem__(self, key: Any) -> Any:
        return (self._tasks or self._current())[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._current())

    def keys(self) -> Any:
        return self._current().keys()

    def __len__(self) -> int:
        return len(self._current())

    def __dask_tokenize__(self) -> Any:
        return self._token

    def __reduce__(self) -> tuple[Any, ...]:
        return Tasks, ((), self._token, self._current())


@functools.lru_cache(maxsize=256)
def _meta(fields: tuple[tuple[str, Field], ...], cudf: bool) -> Any:
    table = Table.empty(TableSpec(Range(0, 0), dict(fields)))
    picks = {name: (0, name) for name, _ in fields}
    return to_frame.run(get_target("cpu"), table, picks=picks, fields=dict(fields), rows=None, cudf=cudf)


def dask_frame(
    name: str,
    parts: Sequence[tuple[Sequence[Node], Range | None]],
    picks: Picks,
    cudf: bool,
    starts: Sequence[int] = (),
) -> dd.DataFrame:
    """A frame with a partition for each of ``parts``: its tables, and the rows to take from them.

    ``starts``, if known, are where each partition's index starts, and where the last one's stops.
    """
    cudf = cudf or dask.config.get("dataframe.backend", "pandas") == "cudf"
    if cudf:
        cudf_boundary.enable_dask_frames()
    fields = [{n: tables[i].spec.fields[source] for n, (i, source) in picks.items()} for tables, _ in parts]
    nullable = {n for part in fields for n, field in part.items() if field.nullable}
    nodes = [
        to_frame(*tables, picks=picks, fields=_with_nulls(part, nullable), rows=rows, cudf=cudf)
        for (tables, rows), part in zip(parts, fields, strict=True)
    ]
    start_kept(nodes)
    tasks = Tasks(nodes, nodes[0].key)
    meta = _meta(tuple((n, Field(f.type, n in nullable)) for n, f in fields[0].items()), cudf)
    known = len(nodes) > 1 and starts and all(a < b for a, b in pairwise(starts))
    divisions = (*starts[:-1], starts[-1] - 1) if known else (None,) * (len(nodes) + 1)
    parameters = tasks, meta.copy(), divisions, [node.key for node in nodes], name
    if cudf or len(nodes) > 1:
        return dd.from_graph(*parameters)
    # The token spares Dask hashing the empty frame.
    return DataFrame(FromGraph(*parameters, _determ_token=nodes[0].key.rpartition("-")[2]))


class DataFrame(dd.DataFrame):
    """A Dask frame of one partition. If that is one task, it runs without the scheduler, which would cost
    as much as reducing a hundred million edges does."""

    def compute(self, **options: Any) -> Any:
        tasks = self.expr.operands[0]
        if not options and isinstance(tasks, Tasks) and (value := value_without_scheduler(tasks.roots)) is not None:
            return value[0]
        return super().compute(**options)


def _with_nulls(fields: Mapping[str, Field], names: set[str]) -> dict[str, Field]:
    return {n: Field(f.type, n in names, f.labels, f.label_bytes) for n, f in fields.items()}


def frame_of_tables(name: str, tables: Sequence[Node], cudf: bool, counted: Sequence[Node] = ()) -> dd.DataFrame:
    """A frame with one partition for each table, indexed as ``numbered`` says."""
    picks = {column: (0, column) for column in tables[0].spec.fields if column != LIVE}
    parts = [([table], None) for table in numbered(tables, counted)]
    return dask_frame(name, parts, picks, cudf, known_starts(tables))
