"""Find the files that a path names, and open them with a guard against damage and change."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from wg_dask.runtime.errors import ArgumentError, FileFormatError, MissingFileError, WgError
from wg_dask.runtime.files import Location

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Each store has its own word for a file's version.
_VERSION_KEYS = ("size", "mtime", "ETag", "etag", "generation", "LastModified", "last_modified")
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, ValueError)


def _only_member(raw: BinaryIO) -> Any:
    archive = zipfile.ZipFile(raw)
    members = [name for name in archive.namelist() if not name.endswith("/") and not _hidden(name)]
    if len(members) != 1:
        raise zipfile.BadZipFile(f"the archive holds {len(members)} files, not one; unpack it first")
    return archive.open(members[0])


_DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda raw: pa.CompressedInputStream(raw, "zstd"),
    ".lz4": lambda raw: pa.CompressedInputStream(raw, "lz4"),
    ".zip": _only_member,
}


@dataclass(frozen=True)
class File:
    """One version of one file, at a path that is valid from any working directory."""

    fs: fsspec.AbstractFileSystem
    path: str
    size: int | None
    version: tuple[str, ...]

    @classmethod
    def at(cls, fs: fsspec.AbstractFileSystem, path: str) -> "File":
        fs.invalidate_cache(path)
        try:
            info = fs.info(path)
        except FileNotFoundError:
            raise MissingFileError(f"{Location(fs, path)}: no such file") from None
        # The in-memory store records no time of change, only one of creation.
        keys = ("size", "created") if isinstance(fs, MemoryFileSystem) else _VERSION_KEYS
        return cls(fs, path, info.get("size"), tuple(str(info.get(key)) for key in keys))

    def __str__(self) -> str:
        return str(Location(self.fs, self.path))

    @property
    def _name(self) -> str:
        """The path in lower case, without the query that a signed web address ends in."""
        return (self.path.partition("?")[0] if "://" in self.path else self.path).lower()

    @property
    def compression(self) -> str:
        """The ending that marks the file as compressed, or an empty string."""
        ending = PurePosixPath(self._name).suffix
        return ending if ending in _DECOMPRESSORS else ""

    @property
    def suffix(self) -> str:
        """The ending under any compression, in lower case: ``.csv`` for ``edges.CSV.gz``."""
        return PurePosixPath(self._name.removesuffix(self.compression)).suffix

    def beside(self, suffix: str) -> "File | None":
        """The file of the same name with another ending, compressed alike or not at all."""
        stem = self.path[: len(self.path) - len(self.suffix + self.compression)]
        paths = (stem + suffix + self.compression, stem + suffix)
        return next((File.at(self.fs, path) for path in paths if self.fs.isfile(path)), None)

    def error(self, problem: str, line: int | None = None, kind: type[WgError] = FileFormatError) -> WgError:
        return kind(f"{self}: {problem}" if line is None else f"{self}, line {line}: {problem}")

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield the decompressed bytes as a stream, and raise afterwards if the file has changed."""
        try:
            with self._raw() as raw:
                yield _DECOMPRESSORS[self.compression](raw) if self.compression else raw
        except (PermissionError, WgError):
            raise
        except _READ_ERRORS as error:
            raise self.error(f"cannot be read, and may be damaged or cut short: {error}") from error
        finally:
            # A change explains whatever else went wrong, so it takes the place of that error.
            if File.at(self.fs, self.path).version != self.version:
                raise self.error("the file changed while it was in use; read it again")

    def _raw(self) -> Any:
        if isinstance(self.fs, MemoryFileSystem):
            # That store hands all its readers one object, whose position threads would share.
            return pa.BufferReader(self.fs.cat_file(self.path))
        if isinstance(self.fs, LocalFileSystem) and self.suffix in PARQUET_SUFFIXES:
            # Arrow's threads read its own files without the interpreter's lock.
            return pa.OSFile(self.path)
        return self.fs.open(self.path, "rb")


def find_files(paths: Paths, storage_options: Mapping[str, Any] | None) -> list[File]:
    """Expand files, folders, globs and URLs into files, each group in the order of its names: part 9, part 10."""
    listed: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    if not listed or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in listed):
        raise ArgumentError(f"path must be a file, folder, glob or URL, or a list of them, not {paths!r}")
    return [file for path in listed for file in _expand(os.fspath(path), storage_options or {})]


def _expand(url: str, storage_options: Mapping[str, Any]) -> list[File]:
    location = Location.of(url, storage_options)
    fs, path = location.fs, location.path
    # A file that exists wins over the pattern that its name may spell, as in "edges[1].csv".
    if fs.isfile(path):
        return [File.at(fs, path)]
    matches = [path] if fs.isdir(path) else [match for match in fs.glob(path) if not _hidden_name(match)]
    found = [name for match in matches for name in fs.find(match) if not _hidden(name.removeprefix(match))]
    if not found:
        raise MissingFileError(f"{url}: no such file" + (" in this folder" if matches else ""))
    files = [File.at(fs, name) for name in sorted(set(found), key=_by_number)]
    other = next((file for file in files if file.suffix != files[0].suffix), None)
    if other and matches == [path]:
        raise ArgumentError(
            f"{url} holds files of several kinds, such as {files[0]} and {other}; "
            "name the ones to read with a pattern such as *.csv"
        )
    return files


def _by_number(name: str) -> tuple[list[Any], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))], name


def _hidden(relative_path: str) -> bool:
    return any(map(_hidden_name, relative_path.split("/")))


def _hidden_name(path: str) -> bool:
    """Writers leave markers and checksums beside their data: _SUCCESS, _metadata, .part-0.crc."""
    return PurePosixPath(path).name.startswith(("_", "."))
