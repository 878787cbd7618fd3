"""WholeGraph's files: raw rows with no header, in a set of parts named ``{prefix}_part_{i}_of_{count}``."""

import os
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from wg_dask.ops.counts import whole_number
from wg_dask.ops.input_files import File, find_files
from wg_dask.ops.interchange import as_bytes
from wg_dask.runtime.errors import ArgumentError, FileFormatError, MissingFileError
from wg_dask.runtime.files import PARTIAL, Location
from wg_dask.runtime.progress import progress
from wg_dask.runtime.remote import Request
from wg_dask.tensor.access import Versions, View
from wg_dask.tensor.description import partition_plan

_PART = re.compile(r"(.*)_part_[0-9]+_of_([1-9][0-9]*)", re.DOTALL)


def _part(prefix: Location, index: int, count: int) -> Location:
    return extended(prefix, f"_part_{index}_of_{count}")


def _counts(prefix: Location) -> set[int]:
    """The sizes of the sets that have a part under this prefix."""
    folder, _, name = prefix.path.rpartition("/")
    matches = map(_PART.fullmatch, Location(prefix.fs, folder or "/").sizes())
    return {int(match[2]) for match in matches if match and match[1] == name}


def has_parts(prefix: Location) -> bool:
    return bool(_counts(prefix))


def find_parts(prefix: Location) -> list[File]:
    counts = sorted(_counts(prefix))
    if not counts:
        raise MissingFileError(f"no file is named {prefix}_part_*_of_*")
    if len(counts) > 1:
        raise FileFormatError(f"{prefix} has one set of {counts[0]} parts and another of {counts[1]}: remove one")
    return [File.at(prefix.fs, _part(prefix, i, counts[0]).path) for i in range(counts[0])]


def find_rows(paths: Any, storage_options: Mapping[str, Any] | None) -> list[File]:
    """The files that a path names, which may be a prefix. A folder or a pattern must show all of a set."""
    if not isinstance(paths, str | os.PathLike):
        return find_files(paths, storage_options)
    place = Location.of(paths, storage_options)
    if not place.exists() and has_parts(place):
        return find_parts(place)
    files = find_files(paths, storage_options)
    prefixes = {match and match[1] for match in (_PART.fullmatch(file.path) for file in files)}
    if prefixes == {None} or place.fs.isfile(place.path):
        return files
    if len(prefixes) > 1 or len(whole_set := find_parts(Location(place.fs, str(prefixes.pop())))) > len(files):
        raise ArgumentError(f"{place} is not one whole set of parts: name a set's prefix, or list the files")
    return whole_set


def extended(prefix: Location, ending: str) -> Location:
    return Location(prefix.fs, prefix.path + ending)


def write_part_sets(prefix: Location, views: Mapping[str, View], count: int | None) -> None:
    """Write each view, of equally many rows, under the prefix with its ending.

    The files take their names only once all are whole, since nothing in them would show a mix of two saves.
    """
    first = next(iter(views.values()))
    offsets = first.offsets if count is None else partition_plan(first.window.rows, whole_number(count, "parts", 1))
    count, versions = len(offsets) - 1, {ending: view.whole.versions() for ending, view in views.items()}
    for place in (extended(prefix, ending) for ending in views):
        if others := _counts(place) - {count}:
            raise ArgumentError(f"{place} has a set of {others.pop()} parts: remove it, or choose another prefix")
    files = {ending: [_part(extended(prefix, ending), i, count) for i in range(count)] for ending in views}
    mark = f"{PARTIAL}{uuid.uuid4().hex}"
    drafts = {file: extended(file, mark) for parts in files.values() for file in parts}
    try:
        if prefix.is_local:
            prefix.fs.makedirs(prefix.path.rpartition("/")[0] or "/", exist_ok=True)
        with (marker := extended(prefix, mark)).writing():
            pass
        if not first.whole.is_local:
            marker.check_workers_see()
        for ending, view in views.items():
            write_parts(view, offsets, [drafts[file] for file in files[ending]], versions[ending])
    except BaseException:
        for draft in drafts.values():
            draft.remove()
        raise
    finally:
        extended(prefix, mark).remove()
    try:
        for file in drafts:
            file.remove()
        for file, draft in drafts.items():
            prefix.fs.mv(draft.path, file.path)
    except BaseException as error:
        error.add_note(f"The new files are whole: take {mark} off the names that still have it.")
        raise


def write_parts(
    view: View, offsets: Sequence[int], files: Sequence[Location], versions: Versions, stored: bool = False
) -> None:
    """Write the rows between each two offsets to a file. The home of a part's first row writes it."""
    requests, is_local = [], view.whole.is_local
    # Workers answer only when they have finished, so their rows cannot be counted on the way.
    with progress("writing", view.window.rows, "rows" if is_local else None) as step:
        for (start, stop), file in zip(pairwise(offsets), files, strict=True):
            rows = view.between(start, stop)
            home = next((share.home for share in view.whole.shares(rows.window)), 0)
            arguments = view.whole.shard(home), rows, file, versions, stored, step if is_local else None
            requests.append(Request(_write, arguments))
        view.whole.ask(requests)


def _write(
    home: object, view: View, file: Location, versions: Versions, stored: bool, step: Callable[[int], None] | None
) -> None:
    with file.writing() as stream:
        for start, stop in view.pieces():
            stream.write(as_bytes(view.between(start, stop).read(versions, stored)).data)
            if step:
                step(stop - start)
