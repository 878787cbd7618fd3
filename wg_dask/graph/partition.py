"""A partition: a run of arcs in canonical order, as a table of their columns with a CSR index."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wg_dask.ops.operator import Call, Tiling, operator, tile_rows
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Column, Table
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.runtime.block import Block
from wg_kernels.csr import Csr
from wg_kernels.pieces import plan_bytes, plan_pieces
from wg_kernels.targets import Target, target_of

SRC, DST = "src", "dst"
"""A partition's column ``DST`` holds the far end of each arc, which in a transpose is its source."""
ROWS, OFFSETS, PLAN = "rows", "offsets", "plan"

ARC_BYTES = 72
"""What the hungriest step, sorting, needs for each arc at its peak, attributes apart."""
ATTRIBUTE_COPIES = 4


def attributes(spec: TableSpec) -> dict[str, Field]:
    return {name: field for name, field in spec.fields.items() if name not in (SRC, DST)}


def arcs_per_tile(fields: Mapping[str, Field]) -> int:
    """The arcs that a partition with these attributes should hold under the budget."""
    text = sum(32 + f.label_bytes // max(f.labels, 1) for f in fields.values() if f.label_bytes)
    return tile_rows(ARC_BYTES + ATTRIBUTE_COPIES * (sum(f.row_bytes for f in fields.values()) + text))


def partition_spec(arcs: Range, rows: int, fields: Mapping[str, Field]) -> TableSpec:
    rows = min(rows, arcs.hi)
    index = {
        ROWS: TensorSpec.vector(rows, np.int32),
        OFFSETS: TensorSpec.vector(rows + 1, np.int64),
        PLAN: TensorSpec.vector(plan_bytes(rows, arcs.hi, of_arcs=True)),
    }
    return TableSpec(arcs, {DST: Field.of(np.int32), **fields}, index)


def row_count(spec: TableSpec) -> int:
    """The most rows that have arcs in the partition."""
    return spec.extras[ROWS].max_size


def make_partition(target: Target, csr: Csr, columns: Mapping[str, Column], tuned_for: str) -> Table:
    plan = plan_pieces(target, csr.offsets, tuned_for, columns=csr.indices)
    index = {ROWS: csr.rows, OFFSETS: csr.offsets, PLAN: plan}
    return Table({DST: Column.of(csr.indices), **columns}, {name: Block(v) for name, v in index.items()})


def _infer_tile(part: TableSpec, start: int, stop: int, tuned_for: str) -> TableSpec:
    return partition_spec(Range.of(stop - start), row_count(part), attributes(part))


def _tile_tiling(call: Call) -> Tiling:
    workspace = call.output.max_nbytes - call.output.label_bytes + 48 * row_count(call.output)
    # Cutting a saved partition only opens a window on its file, which is no work for a GPU.
    return Tiling(0, workspace, host_only=True)


@operator(_infer_tile, _tile_tiling)
def cut_tile(target: Target, part: Table, start: int, stop: int, tuned_for: str) -> Table:
    """The arcs from ``start`` up to ``stop`` as a partition of their own. A row may be cut in two."""
    first, last = rows_of(part.extras[OFFSETS].peek(), start, stop)
    offsets = np.clip(part.extras[OFFSETS].part(target, first, last + 1), start, stop) - start
    index = {
        ROWS: part.extras[ROWS].slice(target, first, last),
        OFFSETS: Block(offsets),
        PLAN: Block(plan_pieces(target, offsets, tuned_for)),
    }
    return Table({name: column.slice(target, start, stop) for name, column in part.columns.items()}, index)


def rows_of(offsets: Any, start: int, stop: int) -> tuple[int, int]:
    """The range of the rows that have the arcs from ``start`` up to ``stop``."""
    first, last = offsets.searchsorted(target_of(offsets).asarray(np.array([start, stop - 1])), side="right").tolist()
    return first - 1, max(last, first - 1) if stop > start else first - 1
