"""Locations that may be local paths or fsspec URLs, and writing to them whole or not at all."""

import contextlib
import glob
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from wg_dask.runtime.config import current_client
from wg_dask.runtime.errors import ArgumentError, DiskError, ResourceError, WgError

PARTIAL = ".partial-"


@dataclass(frozen=True)
class Location:
    """A path that means the same from any working directory."""

    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, url: Any, storage_options: Mapping[str, Any] | None = None) -> "Location":
        if not isinstance(url, str | os.PathLike) or not os.fspath(url):
            raise ArgumentError(f"path must be a path or a URL, not {url!r}")
        try:
            return cls(*fsspec.url_to_fs(os.fspath(url), **(storage_options or {})))
        except (ImportError, ValueError) as error:
            raise ArgumentError(f"path {url!r} cannot be opened: {error}") from error

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def exists(self) -> bool:
        self.fs.invalidate_cache()
        return self.fs.exists(self.path)

    def sizes(self) -> dict[str, int]:
        """The size of each entry of this folder, by name; none if there is no folder."""
        entries = self.fs.ls(self.path, detail=True) if self.exists() else []
        inside = (entry for entry in entries if entry["name"].rstrip("/") != self.path.rstrip("/"))
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry["size"] for entry in inside}

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            # Other stores would take brackets in the name for a pattern.
            self.fs.rm(self.path if self.is_local else glob.escape(self.path), recursive=True)

    def sync(self) -> None:
        """Have a local file, or a folder's list of names, survive a power cut."""
        if self.is_local and os.name == "posix":
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Any]:
        """Yield a binary file that takes this name only once it is complete."""
        # An object store shows an object only when its upload is committed; a local file needs a rename.
        scratch = Location(self.fs, f"{self.path}{PARTIAL}{uuid.uuid4().hex}") if self.is_local else None
        try:
            with self._local(scratch) if scratch else self._remote() as file:
                yield file
        except OSError as error:
            if isinstance(error, WgError):
                raise
            raise DiskError(f"cannot write {self}: {error.strerror or error}") from None

    @contextlib.contextmanager
    def _local(self, scratch: "Location") -> Iterator[Any]:
        try:
            with self.fs.open(scratch.path, "wb") as file:
                yield file
            scratch.sync()
            os.replace(scratch.path, self.path)  # noqa: PTH105
        finally:
            scratch.remove()

    @contextlib.contextmanager
    def _remote(self) -> Iterator[Any]:
        file = self.fs.open(self.path, "wb", autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            file.discard()
            raise
        file.commit()

    def check_workers_see(self) -> None:
        """Raise unless this file, which exists, is there for every worker of the cluster too."""
        client = current_client()
        blind = [worker for worker, seen in client.run(self.exists).items() if not seen] if client else []
        if blind:
            raise ResourceError(
                f"worker {blind[0]} cannot see {self}: use a folder that all workers share, or an object store"
            )
