"""An embedding's files: our own checkpoints, which docs/embeddings.md describes, and WholeGraph's."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.embedding.optimizers import OPTIMIZERS, Optimizer
from wg_dask.embedding.tables import state_bytes
from wg_dask.ops.counts import whole_number
from wg_dask.ops.input_files import File
from wg_dask.ops.saved_folder import read_manifest, saving, understanding
from wg_dask.runtime.errors import ArgumentError, FileFormatError
from wg_dask.runtime.files import Location
from wg_dask.tensor.access import View
from wg_dask.tensor.creation import Source
from wg_dask.tensor.description import Description
from wg_dask.tensor.parts import extended, find_parts, has_parts, write_part_sets
from wg_dask.tensor.sources import Files, Raw
from wg_dask.tensor.storage import read_tensor, write_tensor

KIND, VERSION = "embedding", 1
TABLE, EXTRA, IDS = "table", "extra.bin", "ids.arrow"
WHOLEGRAPH_TABLE = "_embedding_tensor"
STATES = sorted({name for kind in OPTIMIZERS.values() for name in kind.state_names})


@dataclass(frozen=True)
class Notes:
    """All of an embedding but its tensors."""

    optimizer: Optimizer | None
    steps: int = 0
    ids: Any = None
    extra: bytes | None = None


@dataclass(frozen=True)
class Saved:
    description: Description
    table: Source
    states: Mapping[str, Source]
    notes: Notes


def save(folder: Location, table: View, states: Mapping[str, View], notes: Notes) -> None:
    views = {TABLE: table, **states}
    versions = {name: view.whole.versions() for name, view in views.items()}
    with saving(folder, KIND, VERSION) as (manifest, data):
        manifest["tensors"] = {name: write_tensor(view, data, name, versions[name]) for name, view in views.items()}
        chosen = notes.optimizer
        kind = next((name for name, kind in reversed(OPTIMIZERS.items()) if isinstance(chosen, kind)), None)
        manifest |= {"optimizer": chosen and {"kind": kind, **asdict(chosen)}, "steps": notes.steps, "files": {}}
        for name, content in {EXTRA: notes.extra, IDS: None if notes.ids is None else _to_arrow(notes.ids)}.items():
            if content is not None:
                with (data / name).writing() as file:
                    file.write(content)
                manifest["files"][name] = len(content)


def _to_arrow(ids: Any) -> bytes:
    table, sink = pa.table({"id": ids}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def read(folder: Location) -> Saved:
    manifest, data = read_manifest(folder, KIND, VERSION)
    with understanding(folder):
        entries, sizes, chosen = dict(manifest["tensors"]), dict(manifest["files"]), manifest["optimizer"]
        optimizer = chosen and OPTIMIZERS[chosen.pop("kind")](**chosen)
        steps, names = whole_number(manifest["steps"], "steps"), optimizer.state_names if optimizer else ()
        wanted = {name: entries[name] for name in (TABLE, *names)}
    found = {name: read_tensor(folder, data, name, entry) for name, entry in wanted.items()}
    description, table = found.pop(TABLE)
    with understanding(folder):
        state_bytes(optimizer, description.shape)
        for name, (_, width) in (optimizer.state_columns(description.width) if optimizer else {}).items():
            if found[name][0] != Description.check((description.rows, width), np.float32):
                raise ValueError(f"the state {name} does not match the table")
    extra, ids = (_content(data / name, sizes[name]) if name in sizes else None for name in (EXTRA, IDS))
    notes = Notes(optimizer, steps, ids and _from_arrow(ids, data / IDS), extra)
    return Saved(description, table, {name: files for name, (_, files) in found.items()}, notes)


def _content(place: Location, size: int) -> bytes:
    file = File.at(place.fs, place.path)
    if file.size != size:
        raise file.error(f"has {file.size} bytes, but the manifest calls for {size}")
    with file.open() as stream:
        return stream.read()


def _from_arrow(content: bytes, place: Location) -> Any:
    try:
        return pa.ipc.open_file(content).read_all()["id"].to_numpy()
    except (pa.ArrowException, OSError, KeyError) as error:
        raise FileFormatError(f"{place} is damaged: {error}") from None


def write_wholegraph(prefix: Location, table: View, states: Mapping[str, View], parts: int | None) -> None:
    for name in STATES:
        if name not in states and has_parts(extended(prefix, f"_{name}")):
            raise ArgumentError(
                f"{prefix}_{name} would pass for a state of this table: remove it, or choose another prefix"
            )
    write_part_sets(prefix, {WHOLEGRAPH_TABLE: table, **{f"_{name}": view for name, view in states.items()}}, parts)


def read_wholegraph(prefix: Location, dim: int, dtype: Any, optimizer: Optimizer | None, rows: int | None) -> Saved:
    def part_set(ending: str, description: Description) -> Files:
        return Files(
            [Raw.of(f, description.dtype, description.shape[1:]) for f in find_parts(extended(prefix, ending))]
        )

    row = Description.check((0, whole_number(dim, "dim", 1)), dtype)
    state_bytes(optimizer, row.shape)
    table = part_set(WHOLEGRAPH_TABLE, row)
    stored_rows, present = table.shape[0], [name for name in STATES if has_parts(extended(prefix, f"_{name}"))]
    table.cut(None if rows is None else whole_number(rows, "rows"))
    columns = optimizer.state_columns(dim) if optimizer else {}
    if ignored := [name for name in present if name not in columns]:
        warnings.warn(
            f"{prefix} has the optimizer states {', '.join(ignored)}, which are not loaded: pass their optimizer",
            stacklevel=3,
        )
    states = {}
    # A table that was never trained has no states, and starts with fresh ones.
    for name, (_, width) in columns.items() if set(present) & set(columns) else ():
        states[name] = part_set(f"_{name}", Description.check((0, width), np.float32))
        if rows is None and states[name].shape[0] != stored_rows:
            raise FileFormatError(
                f"{prefix}_{name} has {states[name].shape[0]:,} rows, but the table has {stored_rows:,}: a file is "
                "cut short, dim or dtype is wrong, or a cached table's padding needs cutting off with rows="
            )
        states[name].cut(table.shape[0])
    return Saved(Description.check(table.shape, dtype), table, states, Notes(optimizer))
