"""A saved folder: a manifest, and the one data folder that it names.

A save fills a new data folder and then replaces the manifest, so a reader sees the old version or the new.
"""

import contextlib
import json
import re
import uuid
from collections.abc import Iterator
from typing import Any

from wg_dask.runtime.errors import ArgumentError, DiskError, FileFormatError, LimitError, MissingFileError, WgError
from wg_dask.runtime.files import PARTIAL, Location

MANIFEST = "manifest.json"
MOST_MANIFEST_BYTES = 1 << 28
_DATA = re.compile(r"data-[0-9a-f]{32}")


def read_manifest(folder: Location, kind: str, newest: int) -> tuple[dict[str, Any], Location]:
    """The manifest of a saved ``kind`` of format ``newest`` or older, and its data folder."""
    file = folder / MANIFEST
    if not file.exists():
        raise MissingFileError(f"{file} is missing, so {folder} is not a saved {kind}")
    with folder.fs.open(file.path, "rb") as stream:
        text = stream.read(MOST_MANIFEST_BYTES + 1)
    if len(text) > MOST_MANIFEST_BYTES:
        raise LimitError(f"{file} is past the limit of {MOST_MANIFEST_BYTES:,} bytes for a manifest")
    with understanding(folder):
        manifest = json.loads(text)
        if not manifest["format"].startswith("wg-dask ") or not _DATA.fullmatch(manifest["data"]):
            raise ValueError(f"it describes no {kind}")
        if (found := manifest["format"].removeprefix("wg-dask ")) != kind:
            raise FileFormatError(f"{folder} is a saved {found:.40}, not a saved {kind}")
        if manifest["version"] > newest:
            raise FileFormatError(f"{file} has format version {manifest['version']}: upgrade wg-dask to open it")
    return manifest, folder / manifest["data"]


@contextlib.contextmanager
def understanding(folder: Location) -> Iterator[None]:
    """Blame the manifest for whatever goes wrong in making sense of it."""
    try:
        yield
    except FileFormatError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"it lacks {error}" if type(error) is KeyError else error
        raise FileFormatError(f"{folder / MANIFEST} is cut short or damaged: {problem}") from None


def is_saved(folder: Location) -> bool:
    """Whether a save made this folder, whole or not."""
    return folder.fs.isdir(folder.path) and any(name == MANIFEST or _is_leftover(name) for name in folder.sizes())


def _current_data(folder: Location, kind: str, version: int) -> str | None:
    """The data folder in use. Raises unless the folder is absent, empty, or ours to replace."""
    if folder.exists() and not folder.fs.isdir(folder.path):
        raise ArgumentError(f"{folder} is a file, so the {kind} cannot be saved there")
    names = folder.sizes()
    if MANIFEST in names:
        try:
            return read_manifest(folder, kind, version)[0]["data"]
        except WgError as error:
            raise ArgumentError(f"{folder} will not be replaced, since {error}") from None
    if foreign := [name for name in names if not _is_leftover(name)]:
        raise ArgumentError(f"{folder} is not a saved {kind} and holds {foreign[0]!r}, so it will not be replaced")
    return None


def _is_leftover(name: str) -> bool:
    return bool(_DATA.fullmatch(name)) or name.startswith(MANIFEST + PARTIAL)


def check_destination(folder: Location, kind: str, version: int) -> None:
    _current_data(folder, kind, version)


@contextlib.contextmanager
def saving(folder: Location, kind: str, version: int) -> Iterator[tuple[dict[str, Any], Location]]:
    """Yield a manifest and a data folder to fill. They replace what was saved there if all goes well."""
    existed, current = folder.exists(), _current_data(folder, kind, version)
    for name in folder.sizes():
        if _is_leftover(name) and name != current:
            (folder / name).remove()
    name = f"data-{uuid.uuid4().hex}"
    manifest, data = {"format": f"wg-dask {kind}", "version": version, "data": name}, folder / name
    try:
        marker = _begin(data)
        yield manifest, data
        # A save that began later has cleared this one's files away as leftovers.
        if not marker.exists():
            raise DiskError(f"another save to {folder} began during this one")
        marker.remove()
        data.sync()
        text, replaced = json.dumps(manifest, indent=1).encode(), _current_data(folder, kind, version)
        with (folder / MANIFEST).writing() as file:
            file.write(text)
    except BaseException:
        with contextlib.suppress(OSError, WgError):
            if _current_data(folder, kind, version) != name:
                data.remove()
            if not existed and not folder.sizes():
                folder.remove()
        raise
    folder.sync()
    if replaced:
        (folder / replaced).remove()


def _begin(data: Location) -> Location:
    marker = data / "unfinished"
    try:
        if data.is_local:
            data.fs.makedirs(data.path)
    except OSError as error:
        raise DiskError(f"cannot write {data}: {error.strerror}") from None
    with marker.writing():
        pass
    marker.check_workers_see()
    return marker
