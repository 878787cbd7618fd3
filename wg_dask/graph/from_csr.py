"""Load the arrays of a CSR matrix as chunks of edges."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from dask.base import is_dask_collection

from wg_dask.graph.partition import DST, SRC
from wg_dask.graph.sources import load_frame, load_values
from wg_dask.graph.state import WEIGHT
from wg_dask.ops.operator import Call, Tiling, operator, persist, scratch
from wg_dask.ops.shuffle import stack_tables
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.types import describe
from wg_dask.runtime.errors import ArgumentError, DataError, DTypeError
from wg_dask.runtime.node import Node
from wg_kernels.targets import Target

INDPTR = "indptr"


def load_csr(indptr: Any, indices: Any, weights: Any) -> tuple[list[Node], int]:
    """Chunks of edges whose ids are the row and column numbers, and the number of rows."""
    # A tensor is a Dask collection, but no array.
    indptr, indices, weights = (
        a.to_dask_array() if hasattr(a, "gather") and is_dask_collection(a) else a for a in (indptr, indices, weights)
    )
    columns = {"indices": indices} | ({} if weights is None else {"weights": weights})
    chunks = load_frame(_as_frame(columns), dict(zip((DST, WEIGHT), columns, strict=False)))
    pointers = load_values(indptr, INDPTR)
    offsets = stack_tables(*pointers, most=sum(node.spec.rows.hi for node in pointers))
    starts = np.cumsum([0, *(chunk.spec.rows.hi for chunk in chunks)]).tolist()
    checked = check_indptr(offsets, arcs=starts[-1])
    persist([checked])
    edges = [add_sources(chunk, checked, start=start) for chunk, start in zip(chunks, starts, strict=False)]
    persist(edges)
    return edges, checked.spec.rows.hi - 1


def _as_frame(columns: Mapping[str, Any]) -> Any:
    if not any(map(is_dask_collection, columns.values())):
        return columns
    import dask.array as da
    import dask.dataframe as dd

    arrays = [da.asarray(values) for values in columns.values()]
    if len({len(array) for array in arrays}) > 1:
        raise ArgumentError(f"indices and weights differ in length: {[len(array) for array in arrays]}")
    series = [dd.from_dask_array(a.rechunk(arrays[0].chunks), columns=n) for n, a in zip(columns, arrays, strict=True)]
    return dd.concat(series, axis=1) if len(series) > 1 else series[0].to_frame()


def _verify_integers(spec: TableSpec, column: str, shown: str) -> None:
    field = spec.fields[column]
    if spec.rows.hi and (field.nullable or not pa.types.is_integer(field.type)):
        raise DTypeError(f"{shown} must hold integers, not {'nulls' if field.nullable else describe(field.type)}")


@operator(
    lambda offsets, arcs: TableSpec(offsets.rows, {INDPTR: Field.of(np.int64)}),
    scratch(10),
    lambda offsets, arcs: _verify_integers(offsets, INDPTR, INDPTR),
)
def check_indptr(target: Target, offsets: Table, arcs: int) -> Table:
    values = offsets.array(target, INDPTR).astype(np.int64)
    if not len(values) or values[0] != 0 or values[-1] != arcs:
        ends = f"runs from {int(values[0])} to {int(values[-1])}" if len(values) else "is empty"
        raise DataError(f"indptr must run from 0 to len(indices), which is {arcs}, but it {ends}")
    falls = target.xp.flatnonzero(values[1:] < values[:-1])
    if len(falls):
        raise DataError(f"indptr must not fall, but indptr[{int(falls[0]) + 1}] is less than the value before it")
    return Table.of(indptr=values)


def _infer_edges(chunk: TableSpec, offsets: TableSpec, start: int) -> TableSpec:
    return TableSpec(chunk.rows, {SRC: Field.of(np.int64), **chunk.fields, DST: Field.of(np.int64)})


def _edges_tiling(call: Call) -> Tiling:
    return Tiling(call.input_bytes, 28 * call.rows)


@operator(_infer_edges, _edges_tiling, lambda chunk, offsets, start: _verify_integers(chunk, DST, "indices"))
def add_sources(target: Target, chunk: Table, offsets: Table, start: int) -> Table:
    """Give each arc its row. ``start`` is the chunk's place in ``indices``."""
    xp, rows, columns = target.xp, len(offsets) - 1, chunk.array(target, DST)
    outside = xp.flatnonzero((columns < 0) | (columns.astype(np.uint64) >= rows))
    if len(outside):
        at = int(outside[0])
        raise DataError(f"indices[{start + at}] is {int(columns[at])}, but indptr has only {rows} rows")
    sources = xp.searchsorted(offsets.array(target, INDPTR)[1:], xp.arange(start, start + len(chunk)), side="right")
    return Table({SRC: Column.of(sources), **chunk.columns, DST: Column.of(columns.astype(np.int64))})
