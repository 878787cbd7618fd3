"""The disk tier: arrays written end to end in a file, and mapped back."""

import functools
import tempfile
import uuid
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wg_dask.runtime.errors import DiskError
from wg_kernels.arrays import map_arrays

ALIGNMENT = 64


@dataclass(frozen=True)
class _Extent:
    """Stands for an array in a file's layout."""

    start: int
    nbytes: int
    dtype: np.dtype[Any]
    ndim = 1


def map_file(path: str) -> NDArray[np.uint8]:
    """A file's bytes, read-only. Unlike ``mmap``, Arrow's mapping holds no file descriptor open."""
    with pa.memory_map(path) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)


@functools.cache
def _folder(parent: str | None) -> Path:
    """This process's folder. It goes at exit or, if the process is killed, when the next one spills."""
    from distributed.diskutils import WorkSpace

    space = WorkSpace(str(Path(parent or tempfile.gettempdir()) / "dask-scratch-space"))
    directory = space.new_work_dir(prefix="wg-dask-")
    _directories.append(directory)
    return Path(directory.dir_path)


_directories: list[Any] = []


class SpillFile:
    """A copy on disk of an array, or of nested tuples of arrays. Dropping it deletes the file."""

    def __init__(self, value: Any, parent: str | None) -> None:
        try:
            self.path = _folder(parent) / uuid.uuid4().hex
            self._delete = weakref.finalize(self, self.path.unlink, missing_ok=True)
            with self.path.open("wb") as file:

                def write(array: NDArray[Any]) -> _Extent:
                    file.write(bytes(-file.tell() % ALIGNMENT))
                    extent = _Extent(file.tell(), array.nbytes, array.dtype)
                    file.write(np.ascontiguousarray(array).data)
                    return extent

                self._layout = map_arrays(write, value)
        except OSError as error:
            if hasattr(self, "_delete"):
                self._delete()
            raise DiskError(
                f"cannot spill to {parent or tempfile.gettempdir()}: {error.strerror}. Free some space there, "
                "point Dask's temporary-directory at a larger disk, or raise wg-dask.host-memory"
            ) from None

    def __call__(self) -> Any:
        data = map_file(str(self.path))
        return map_arrays(lambda e: data[e.start : e.start + e.nbytes].view(e.dtype), self._layout)
