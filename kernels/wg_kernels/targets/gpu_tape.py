"""Play recorded launches straight through the driver, with their parameters packed beforehand."""

import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from wg_kernels.targets.base import Recorded, Tape, Variable
from wg_kernels.targets.cuda_compiler import BLOCK_THREADS

SLOT = 8
GRAPH_FROM = 4
Step = tuple[int, int | None, int, int]
"""A function, any fixed count, the lanes and the address of the parameters; or a CUDA graph, with no lanes."""


class GpuTape(Tape):
    """The driver takes the address of each parameter, so all launches share one slot for each variable."""

    def __init__(self, launches: Sequence[Recorded], arrays: int, scalars: Sequence[np.dtype[Any]]) -> None:
        formats = "".join(f"{dtype.char}{SLOT - dtype.itemsize}x" for dtype in scalars)
        self._slots = np.zeros(1 + arrays + len(scalars), np.int64)
        self._pack = functools.partial(struct.Struct(f"@q{arrays}Q{formats}").pack_into, self._slots.data, 0)
        self._context, self._steps = driver.ctxGetCurrent(), []
        self._held: list[Any] = [launches]
        self._ended = cupy.cuda.Event(disable_timing=True)
        for is_constant, run in itertools.groupby(launches, _is_constant):
            steps = [self._step(launch) for launch in run]
            self._steps += [self._captured(steps)] if is_constant and len(steps) >= GRAPH_FROM else steps

    def _step(self, recorded: Recorded) -> Step:
        launch, count, arguments, lanes, _ = recorded
        values = [Variable(-1, self._slots.dtype) if count is None else count, lanes.bit_length() - 1, 1, *arguments]
        parameters = np.array([self._address(value) for value in values], np.uint64)
        self._held.append(parameters)
        return launch.function.ptr, count, lanes, parameters.ctypes.data  # type: ignore[attr-defined]

    def _address(self, value: Any) -> int:
        if isinstance(value, Variable):
            return self._slots.ctypes.data + SLOT * (1 + value.place)
        self._held.append(np.array(value.data.ptr, np.uint64) if isinstance(value, cupy.ndarray) else np.array(value))
        return self._held[-1].ctypes.data

    def _captured(self, steps: Sequence[Step]) -> Step:
        """One step that launches them all, as a CUDA graph."""
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture(runtime.streamCaptureModeRelaxed)
        try:
            _play(steps, 0, stream.ptr)
        finally:
            self._held.append(stream.end_capture())
        return self._held[-1].graphExec, None, 0, 0

    def __call__(self, count: int, variables: Sequence[Any], stream: int, waits: bool = True) -> bool:
        if driver.ctxGetCurrent() != self._context:
            return False
        self._pack(count, *variables)
        is_left_running = False
        try:
            _play(self._steps, count, stream)
            if not waits:
                runtime.eventRecord(self._ended.ptr, stream)
                is_left_running = True
        finally:
            if not is_left_running:
                runtime.streamSynchronize(stream)
        return True

    def start(self, count: int, variables: Sequence[Any], stream: int) -> bool:
        return self(count, variables, stream, False)

    def wait(self) -> None:
        runtime.eventSynchronize(self._ended.ptr)


def _is_constant(recorded: Recorded) -> bool:
    return recorded.fixed_count is not None and not any(isinstance(a, Variable) for a in recorded.arguments)


def _play(steps: Sequence[Step], count: int, stream: int) -> None:
    for function, fixed, lanes, parameters in steps:
        if lanes:
            blocks = -(-(fixed or count) * lanes // BLOCK_THREADS)
            driver.launchKernel(function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, parameters, 0)
        else:
            runtime.graphLaunch(function, stream)
