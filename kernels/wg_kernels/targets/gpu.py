"""The GPU target: CuPy arrays, and kernels compiled by cupyx.jit."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from wg_kernels.language import Array
from wg_kernels.targets import cuda_compiler
from wg_kernels.targets.base import NO_CONTEXT, Launch, Parameter, Recorded, Tape, Target, index_dtype
from wg_kernels.targets.cuda_compiler import BLOCK_THREADS
from wg_kernels.targets.gpu_tape import GpuTape
from wg_kernels.targets.pinned import on_device
from wg_kernels.targets.staging import upload

REPLICATED_SLOTS = 1 << 19
PINNED_BYTES = range(1 << 18, 1 << 28)
"""Results of these sizes land in pooled pinned memory, which the link fills six times faster."""


class Gpu(Target):
    name = "gpu"
    xp = cupy
    array_type = cupy.ndarray
    dialect = cuda_compiler.DIALECT

    def __init__(self) -> None:
        # The current device is a setting of each thread, and tasks run on many.
        self.device = cupy.cuda.Device().id

    def compile(self, name: str, text: str, parameters: tuple[Parameter, ...]) -> Launch:
        function = cuda_compiler.load(name, text, parameters)

        def launch(gpu: Gpu, count: int, args: tuple[Any, ...], lanes: int, replicas: int, work: int) -> None:
            grid = (-(-count * lanes // BLOCK_THREADS),)
            function(grid, (BLOCK_THREADS,), (int(count), lanes.bit_length() - 1, replicas or 1, *args))

        launch.function = function  # type: ignore[attr-defined]
        return launch

    def asarray(self, array: Array) -> Array:
        if isinstance(array, cupy.ndarray):
            return cupy.ascontiguousarray(array)
        return upload([np.ascontiguousarray(array).reshape(-1)])[0].reshape(array.shape)

    def asarrays(self, arrays: Sequence[Array]) -> list[Array]:
        on_host = all(isinstance(array, np.ndarray) and array.flags.c_contiguous for array in arrays)
        return upload(arrays) if arrays and on_host else super().asarrays(arrays)

    def copy_to_host(self, array: Array) -> NDArray[Any]:
        pinned = array.nbytes in PINNED_BYTES
        return array.get(out=cupyx.empty_pinned(array.shape, array.dtype) if pinned else None)

    def replicas(self, slots: int) -> int:
        return max(1, min(1024, REPLICATED_SLOTS // slots))

    def sort(self, keys: Array) -> None:
        keys.sort()

    def sort_with_order(self, keys: Array, bits: int) -> tuple[Array, Array]:
        # The radix sort is stable, and takes a pass for each byte of the dtype.
        order = cupy.argsort(keys.astype(np.uint32) if bits <= 32 else keys).astype(index_dtype(len(keys)))
        return keys[order], order

    def flags(self, count: int) -> tuple[Array, NDArray[np.int32]]:
        flags = cupyx.zeros_pinned(count, np.int32)
        return on_device(flags), flags

    def tape(self, launches: Sequence[Recorded], arrays: int, scalars: Sequence[np.dtype[Any]]) -> Tape:
        return GpuTape(launches, arrays, scalars)

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def selected(self) -> contextlib.AbstractContextManager[Any]:
        return NO_CONTEXT if cupy.cuda.runtime.getDevice() == self.device else cupy.cuda.Device(self.device)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        current = cupy.cuda.get_current_stream()
        if current.ptr:
            # The caller's arrays may still be being written on its own stream.
            current.synchronize()
        with cupy.cuda.Device(self.device), cupy.cuda.Stream.null:
            yield
