"""Load users' frames, arrays and files as tables, in chunks that fit the budget."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import pyarrow as pa
from dask.base import is_dask_collection

from wg_dask.ops.convert import is_device_array, to_column
from wg_dask.ops.counts import even_ranges, ranges
from wg_dask.ops.cudf_boundary import is_cudf
from wg_dask.ops.operator import Tiling, computing_on, operator, persist, spread, tile_rows
from wg_dask.ops.shuffle import stack_tables
from wg_dask.ops.spec import TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.types import is_number
from wg_dask.runtime import machine
from wg_dask.runtime.config import settings
from wg_dask.runtime.errors import ArgumentError, DTypeError, NotFoundError
from wg_dask.runtime.node import Node
from wg_dask.runtime.schedule import fetch
from wg_dask.runtime.store import DEVICE, HOST, store
from wg_kernels.targets import Target
from wg_kernels.targets.cpu import WORK_PER_THREAD
from wg_kernels.targets.threads import share_out

Names = Mapping[str, Any]
"""For each column of a table, its name in the user's data."""
Reader = Callable[[], Iterable[Any]]
"""Yields frames: anything with columns that can be taken by name."""

ROW_BYTES, COLUMN_BYTES = 96, 24
"""What later steps need for each row of a chunk, and for each of its columns past the first two."""
READ_BYTES = 1 << 29


def chunk_rows(columns: int) -> int:
    return tile_rows(ROW_BYTES + COLUMN_BYTES * max(columns - 2, 0))


def column_names(frame: Any, what: str = "frame") -> list[Any]:
    if isinstance(frame, pa.Table):
        return frame.column_names
    if not is_frame(frame):
        raise DTypeError(
            f"{what} must be a pandas, cuDF or Dask frame, or a dict of columns, not {type(frame).__name__}"
        )
    return list(frame if isinstance(frame, Mapping) else frame.columns)


def _cut(values: Any, start: int, stop: int) -> Any:
    return values.iloc[start:stop] if hasattr(values, "iloc") else values[start:stop]


def _chunks(frame: Any, names: Iterable[Any], most: int) -> Iterator[dict[Any, Any]]:
    """The named columns, at most so many rows at a time; once, if there are no rows."""
    columns = {name: frame[name] for name in names}
    rows = len(next(iter(columns.values())))
    for start, stop in even_ranges(rows, -(-rows // most)):
        yield {name: _cut(values, start, stop) for name, values in columns.items()}


@operator(lambda *frames, **attrs: None, lambda call: Tiling(0, min(call.budget, READ_BYTES), host_only=True))
def load_chunks(
    target: Target, *frames: Any, reader: Reader | None, names: Names | None, most: int, device_room: int
) -> tuple[Table, ...]:
    """Tables of the rows of some frames. Each may go to disk while the next is read."""
    tables = []
    for frame in reader() if reader else frames:
        names = names or {name: name for name in column_names(frame)}
        for chunk in _chunks(frame, names.values(), most):
            stays = isinstance(frame, pa.Table) and not _has_room(sum(v.nbytes for v in chunk.values()), device_room)
            tables.append(_to_table(_returnable(chunk) if stays else chunk, names))
            _put_away(tables[-1], device_room)
    return tuple(tables)


def _returnable(chunk: Mapping[Any, Any]) -> dict[Any, Any]:
    """Numbers in the system's memory: Arrow's allocator keeps what is freed after the thread that took it has ended."""
    pool = pa.system_memory_pool()
    return {n: pa.concat_arrays(v.chunks, pool) if len(v) and is_number(v.type) else v for n, v in chunk.items()}


def _to_table(chunk: Mapping[Any, Any], names: Names) -> Table:
    """Encoding strings is most of a build, so long columns on the host are converted side by side."""
    sources, columns = [*names.values()], {}
    is_shared = all(len(v) > WORK_PER_THREAD and not (is_device_array(v) or is_cudf(v)) for v in chunk.values())

    def convert(i: int, thread: int) -> None:
        columns[i] = to_column(chunk[sources[i]], str(sources[i]))

    share_out(len(sources), machine.cpu().threads if is_shared else 1, convert)
    return Table({name: columns[i] for i, name in enumerate(names)})


def _has_room(nbytes: int, device_room: int) -> bool:
    return store.tiers[DEVICE].held + nbytes < device_room


def _put_away(table: Table, device_room: int) -> None:
    """Copying to a device that has room overlaps with reading, and lets the reader reuse its buffers."""
    if _has_room(table.spec.max_nbytes, device_room):
        with computing_on(DEVICE) as gpu, contextlib.suppress(MemoryError):
            for column in table.columns.values():
                column.values.move_to_device(gpu)
    store.make_room(HOST, 0)


def _load(*frames: Node, reader: Reader | None, names: Names | None) -> Node:
    room = settings().device_memory // 3
    return load_chunks(*frames, reader=reader, names=names, most=chunk_rows(len(names or ())), device_room=room)


@operator(lambda chunks, index, spec: spec, lambda call: Tiling(0, 0, host_only=True))
def pick_chunk(target: Target, chunks: Sequence[Table], index: int, spec: TableSpec) -> Table:
    return chunks[index]


def _specs(tables: Sequence[Table]) -> list[TableSpec]:
    return [table.spec for table in tables]


def _run(loads: Sequence[Node], label: str) -> list[list[Node]]:
    """The chunks that each load gives."""
    found = zip(loads, fetch(spread(loads), _specs, label), strict=True)
    return [[_picked(load, i, spec) for i, spec in enumerate(specs)] for load, specs in found]


def _picked(load: Node, index: int, spec: TableSpec) -> Node:
    # Here the chunk is at hand, and holding it alone lets it go as soon as it has been used.
    if isinstance(load.value, tuple):
        return Node.holding(load.value[index], spec)
    return pick_chunk(load, index=index, spec=spec)


def load_readers(readers: Sequence[Reader], names: Names | None) -> list[list[Node]]:
    """The chunks of each reader, with all its columns unless ``names`` picks some."""
    return _run([_load(reader=r, names=names) for r in readers], "reading")


def coalesced(chunks: Sequence[Node]) -> list[Node]:
    """Chunks with the same columns, joined as far as they fit if they are in one process with a GPU.

    Files are read in small pieces for the cores' sake, but each piece would cost the GPU a round of launches and waits.
    """
    where, spec = settings(), TableSpec.stack(chunk.spec for chunk in chunks)
    if not where.device_memory or where.workers or spec.label_bytes or len(chunks) == 1:
        return list(chunks)
    step = max(1, chunk_rows(len(spec.fields)) // max(1, *(chunk.spec.rows.hi for chunk in chunks)))
    groups = [chunks[start:stop] for start, stop in ranges(len(chunks), step)]
    joined = [stack_tables(*group, most=spec.rows.hi) if len(group) > 1 else group[0] for group in groups]
    persist(joined)
    return joined


def foreign_nodes(collection: Any) -> list[Node]:
    """A node for each partition of someone else's Dask frame or array."""
    parts = list(collection.to_delayed().ravel() if hasattr(collection, "chunks") else collection.to_delayed())
    tasks, nodes = dict(parts[0].dask), []
    for part in parts:
        nodes.append(Node("partition", None))
        nodes[-1].key, nodes[-1].foreign = part.key, tasks
    return nodes


def load_frame(frame: Any, names: Names) -> list[Node]:
    """The chunks of a pandas, cuDF, Arrow or Dask frame, or of a dict of columns."""
    present = column_names(frame)
    for name in names.values():
        if present.count(name) != 1:
            problem = "several columns" if name in present else "no column"
            raise NotFoundError(f"the frame has {problem} called {name!r}; its columns are {present}")
    wanted, most = list(dict.fromkeys(names.values())), chunk_rows(len(names))
    if is_dask_collection(frame):
        loads = [_load(part, reader=None, names=names) for part in foreign_nodes(frame[wanted])]
    else:
        if odd := [
            name for name in wanted if isinstance(frame[name], str | bytes) or not isinstance(frame[name], Sized)
        ]:
            raise DTypeError(f"column {odd[0]!r} must be a list or an array, not {frame[odd[0]]!r:.80}")
        lengths = {name: len(frame[name]) for name in wanted}
        if len(set(lengths.values())) > 1:
            raise ArgumentError(f"the columns differ in length: {lengths}")
        share = -(-lengths[wanted[0]] // max(len(settings().workers), 1))
        chunks = _chunks(frame, wanted, max(1, min(most, share)))
        loads = [_load(reader=functools.partial(iter, [chunk]), names=names) for chunk in chunks]
    return [chunk for chunks in _run(loads, "loading") for chunk in chunks]


def load_values(values: Any, name: str) -> list[Node]:
    """The chunks of a list, an array or a series, as a column called ``name``."""
    if is_dask_collection(values):
        import dask.dataframe as dd

        series = dd.from_dask_array(values) if hasattr(values, "chunks") else values
        return load_frame(series.to_frame(name=name), {name: name})
    if isinstance(values, str | bytes) or not (isinstance(values, Iterable) or is_cudf(values)):
        raise DTypeError(f"{name} must be a list or an array of ids, not {values!r}")
    sliceable = hasattr(values, "__getitem__") and not isinstance(values, Mapping)
    return load_frame({name: values if sliceable else list(values)}, {name: name})


def is_frame(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")
