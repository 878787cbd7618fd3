"""The machines that kernels run on. All that differs between them lives in this folder."""

import functools

import numpy as np

from wg_kernels.language import Array
from wg_kernels.targets.base import Target
from wg_kernels.targets.cpu import Cpu


@functools.cache
def get_target(name: str, threads: int = 1) -> Target:
    """The target called ``cpu``, which uses up to ``threads`` threads, or the one called ``gpu``."""
    if name == "cpu":
        return Cpu(threads)
    from wg_kernels.targets.gpu import Gpu

    return Gpu()


def target_of(array: Array) -> Target:
    """The target that holds a NumPy or CuPy array."""
    return get_target("cpu" if isinstance(array, np.ndarray) else "gpu")


@functools.cache
def has_gpu() -> bool:
    """Whether CuPy is installed and sees a GPU. It creates no CUDA context."""
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


__all__ = ["Target", "get_target", "has_gpu", "target_of"]
