"""Save tensors to a folder, and open them again. docs/tensors.md describes the format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wg_dask.ops.counts import whole_number
from wg_dask.ops.input_files import File
from wg_dask.ops.saved_folder import read_manifest, saving, understanding
from wg_dask.runtime.files import Location
from wg_dask.tensor.access import Versions, View
from wg_dask.tensor.creation import create
from wg_dask.tensor.description import LAYOUTS, PLAIN, Description
from wg_dask.tensor.parts import write_parts
from wg_dask.tensor.sources import Files, Raw
from wg_dask.tensor.whole import Placement

KIND, VERSION = "tensor", 1
_QUANTIZE = {layout.code: name for name, layout in LAYOUTS.items()}


def _file(data: Location, name: str, part: int) -> Location:
    return data / f"{name}-{part:05}.bin"


def write_tensor(view: View, data: Location, name: str, versions: Versions) -> dict[str, Any]:
    """Write a file for each shard, and return the tensor's entry in a manifest."""
    (description, stored), offsets = view.as_copied(), view.offsets
    write_parts(view, offsets, [_file(data, name, i) for i in range(len(offsets) - 1)], versions, stored)
    layout, parts = description.layout.code, np.diff(offsets).tolist()
    return {"shape": view.shape, "dtype": view.dtype.name, "layout": layout, "parts": parts}


def read_tensor(folder: Location, data: Location, name: str, entry: Mapping[str, Any]) -> tuple[Description, Files]:
    """What an entry describes, and its files, once each is seen to have its size."""
    with understanding(folder):
        description = Description.check(entry["shape"], str(entry["dtype"]), _QUANTIZE[entry["layout"]])
        sizes = [whole_number(size, "a part's size") for size in entry["parts"]]
        if not sizes or sum(sizes) != description.rows:
            raise ValueError(f"the parts of {name} do not add up to its rows")
    quantised = description.layout != PLAIN
    dtype, row_shape = (
        (np.dtype(np.uint8), (description.row_bytes,)) if quantised else (description.dtype, description.shape[1:])
    )
    parts = []
    for i, rows in enumerate(sizes):
        file = File.at(data.fs, _file(data, name, i).path)
        if file.size != rows * description.row_bytes:
            raise file.error(f"has {file.size:,} bytes, but the manifest calls for {rows * description.row_bytes:,}")
        parts.append(Raw(file, (rows, *row_shape), dtype))
    return description, Files(parts, stored=quantised)


def save(view: View, folder: Location) -> None:
    versions = view.whole.versions()
    with saving(folder, KIND, VERSION) as (manifest, data):
        manifest["table"] = write_tensor(view, data, "table", versions)
    view.whole.saved_at(folder)


def open_tensor(folder: Location, placement: Placement) -> View:
    manifest, data = read_manifest(folder, KIND, VERSION)
    description, files = read_tensor(folder, data, "table", manifest.get("table", {}))
    view = create(description, placement, files)
    view.whole.saved_at(folder)
    return view
