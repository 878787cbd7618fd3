"""The disk tier: arrays written end to end in a file, and mapped back."""

import functools
import getpass
import tempfile
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wg_dask.runtime.errors import DiskError, WgError
from wg_dask.runtime.store import DISK, store
from wg_kernels.arrays import map_arrays
from wg_kernels.language import Array
from wg_kernels.targets.base import to_numpy

ALIGNMENT = 64
CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class Extent:
    """Where an array lies in a file."""

    start: int
    count: int
    dtype: np.dtype[Any]
    ndim = 1

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize

    def view(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        return data[self.start : self.start + self.nbytes].view(self.dtype)


def write_array(file: Any, array: Array) -> Extent:
    """Append a host or device array, padded so that the next one is aligned."""
    extent, step = Extent(file.tell(), len(array), array.dtype), CHUNK_BYTES // array.dtype.itemsize
    for start in range(0, len(array), step):
        file.write(to_numpy(array[start : start + step]).view(np.uint8).data)
    file.write(bytes(-extent.nbytes % ALIGNMENT))
    return extent


def map_file(path: Path) -> NDArray[np.uint8]:
    """A file's bytes, read-only. Unlike ``mmap``, Arrow's mapping holds no file descriptor open."""
    with pa.memory_map(str(path)) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)


@functools.cache
def _work_dir(parent: str) -> Any:
    """This process's folder. It goes at exit or, if the process is killed, when the next one spills."""
    from distributed.diskutils import WorkSpace

    return WorkSpace(str(Path(parent) / f"wg-dask-{getpass.getuser()}")).new_work_dir(prefix="spill-")


class TemporaryFile:
    """A file in the disk tier, which ``fill`` writes. Dropping this deletes it."""

    def __init__(self, fill: Callable[[BinaryIO], None]) -> None:
        parent, path = store.directory or tempfile.gettempdir(), None
        try:
            with store.lock:
                self.path = path = Path(_work_dir(parent).dir_path) / uuid.uuid4().hex
            with path.open("wb") as file:
                fill(file)
                nbytes = file.tell()
        except BaseException as error:
            if path:
                path.unlink(missing_ok=True)
            if not isinstance(error, OSError) or isinstance(error, WgError):
                raise
            raise DiskError(
                f"cannot spill to {parent}: {error.strerror}. Free some space there, point Dask's "
                "temporary-directory at a larger disk, or raise wg-dask.host-memory"
            ) from None
        store.count(DISK, nbytes)
        weakref.finalize(self, _delete, path, nbytes)


def _delete(path: Path, nbytes: int) -> None:
    path.unlink(missing_ok=True)
    store.count(DISK, -nbytes)


class Spilled:
    """A copy on disk of an array, or of nested tuples of arrays. Calling it maps them."""

    def __init__(self, value: Any) -> None:
        def fill(file: BinaryIO) -> None:
            self._layout = map_arrays(functools.partial(write_array, file), value)

        self._file = TemporaryFile(fill)

    def __call__(self) -> Any:
        data = map_file(self._file.path)
        return map_arrays(lambda extent: extent.view(data), self._layout)
