"""The pools that device memory can come from, each as a CuPy allocator."""

import importlib
from collections.abc import Callable
from typing import Any

from wg_dask.runtime.errors import ResourceError

Allocator = Callable[[int], Any]


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ResourceError(f"wg-dask.allocator needs {name.partition('.')[0]}, which is not installed") from None


def _from_torch(nbytes: int) -> Any:
    """A tensor owns the bytes. It is made on the stream that will use them, so they are not lent again too soon."""
    torch, cuda = _library("torch"), _library("cupy").cuda
    device, stream = cuda.runtime.getDevice(), cuda.get_current_stream().ptr
    theirs = torch.cuda.ExternalStream(stream, device) if stream else torch.cuda.default_stream(device)
    try:
        with torch.cuda.stream(theirs):
            owner = torch.empty(nbytes, dtype=torch.uint8, device=torch.device("cuda", device))
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from None
    return cuda.MemoryPointer(cuda.UnownedMemory(owner.data_ptr(), nbytes, owner, device), 0)


POOLS: dict[str, Callable[[], Allocator]] = {
    "cupy": lambda: _library("cupy").cuda.get_allocator(),
    "rmm": lambda: _library("rmm.allocators.cupy").rmm_cupy_allocator,
    "torch": lambda: _from_torch,
}
