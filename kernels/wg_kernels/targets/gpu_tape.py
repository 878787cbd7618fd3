"""Play recorded launches straight through the driver, with their parameters packed beforehand."""

import struct
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from wg_kernels.targets.base import Operand, Recorded, Variable
from wg_kernels.targets.cuda_compiler import BLOCK_THREADS

SLOT = 8


class GpuTape:
    """The driver takes the address of each parameter, so all launches share one slot for each variable."""

    def __init__(self, launches: Sequence[Recorded], arrays: int, scalars: Sequence[np.dtype[Any]]) -> None:
        formats = "".join(f"{dtype.char}{SLOT - dtype.itemsize}x" for dtype in scalars)
        self._pack = struct.Struct(f"@q{arrays}Q{formats}").pack_into
        self._slots = np.zeros(1 + arrays + len(scalars), np.int64)
        self._context, self._steps = driver.ctxGetCurrent(), []
        self._held: list[Any] = [launches]
        for launch, count, arguments, lanes, _ in launches:
            values = [
                Variable(-1, self._slots.dtype) if count is None else count,
                lanes.bit_length() - 1,
                1,
                *arguments,
            ]
            parameters = np.array([self._address(value) for value in values], np.uint64)
            self._held.append(parameters)
            self._steps.append((launch.function.ptr, count, lanes, parameters.ctypes.data))  # type: ignore[attr-defined]

    def _address(self, value: Any) -> int:
        if isinstance(value, Variable):
            return self._slots.ctypes.data + SLOT * (1 + value.place)
        self._held.append(np.array(value.data.ptr, np.uint64) if isinstance(value, cupy.ndarray) else np.array(value))
        return self._held[-1].ctypes.data

    def __call__(self, count: int, operands: Sequence[Operand], scalars: Sequence[Any], stream: int) -> bool:
        if driver.ctxGetCurrent() != self._context:
            return False
        self._pack(self._slots.data, 0, count, *[operand[2] for operand in operands], *scalars)
        try:
            for function, fixed, lanes, parameters in self._steps:
                blocks = -(-(fixed or count) * lanes // BLOCK_THREADS)
                driver.launchKernel(function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, parameters, 0)
        finally:
            runtime.streamSynchronize(stream)
        return True
