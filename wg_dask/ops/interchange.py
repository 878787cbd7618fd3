"""Take arrays from NumPy, CuPy and PyTorch without a copy, and answer in the same kind."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_kernels.language import Array
from wg_kernels.targets import get_target
from wg_kernels.targets.base import address_of, to_numpy

Operand = tuple[Any, tuple[int, ...], int, Any]
"""A contiguous array's dtype, shape and address, and what a tape takes for it."""
Play = Callable[[int, Sequence[Any], int], bool]
"""As a tape: given a count, the arrays and a stream, it says whether it did the job."""
BYTE = np.dtype(np.uint8)
_ID_TYPES = {np.dtype(np.int32), np.dtype(np.int64)}


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        # It teaches NumPy the name, and takes too long to import for every program to pay.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A NumPy or PyTorch dtype, or the name of one, as NumPy's in this machine's byte order."""
    name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    try:
        found = dtype_named(name) if isinstance(name, str) else np.dtype(name)
    except TypeError:
        raise DTypeError(f"dtype must be a dtype, such as 'float32', not {dtype!r}") from None
    return found if found.isnative else found.newbyteorder("=")


def as_bytes(array: Array) -> Array:
    """An array's values end to end, as uint8. Only one that is not contiguous is copied."""
    if not array.flags.c_contiguous:
        array = array.view(f"u{array.itemsize}").copy()
    return array.reshape(-1).view(BYTE)


class Kind:
    """NumPy arrays, and all that NumPy can read, such as lists and pandas series."""

    on_gpu = False

    def take(self, value: Any) -> Array:
        """The value as a NumPy or CuPy array that this thread's kernels can read at once."""
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise DTypeError("an array has masked values: fill them")
        if getattr(getattr(value, "dtype", None), "kind", "") in ("i", "u", "b") and getattr(value, "hasnans", False):
            raise DTypeError("a series of integers or booleans has nulls: fill them")
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise DTypeError(f"a {type(value).__name__} cannot be read as an array: {error}") from None
        return array if array.dtype.isnative and array.flags.aligned else array.astype(as_dtype(array.dtype))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Operand]:
        """A new array of this kind, and that array as a tape takes it."""
        result = np.empty(shape, dtype)
        return result, (dtype, shape, address_of(result), result)

    def give(self, array: Array) -> Any:
        """A finished NumPy or CuPy array in this kind."""
        return to_numpy(array)

    def operand(self, value: Any) -> Operand | None:
        """The value as a tape takes it, if it is contiguous."""
        if not hasattr(value, "shape"):
            return None
        array = self.take(value)
        at = address_of(array)
        return (array.dtype, array.shape, at, at if self.on_gpu else array) if array.flags.c_contiguous else None

    def gatherer(self, of: Any, counts: range, given: Operand, rows: Operand, play: Play) -> Callable[[Any], Any]:
        """A function from ids like those ``given`` to new rows like these, which ``play`` fills.

        It gives None for ids of another type, dtype or count, or if that fails.
        """
        id_dtype, dtype, row_shape = given[0], rows[0], rows[1][1:]

        def gather(ids: Any) -> Any:
            first = type(ids) is of and kind_of(ids) is self and self.operand(ids)
            if first and first[0] == id_dtype and len(first[1]) == 1 and first[1][0] in counts:
                result, second = self.empty((*first[1], *row_shape), dtype)
                if play(first[1][0], (first[3], second[3]), self.stream()):
                    return result
            return None

        return gather

    def split(self, array: Any, sizes: Sequence[int]) -> Sequence[Any]:
        """Views of an array of this kind, of these sizes, which add up to its length on its last axis."""
        return [array[..., start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]

    def stream(self) -> int:
        """The CUDA stream on which the caller works with such arrays."""
        return 0

    def aside(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        """Makes contexts in which a thread's work on such arrays need not queue behind the caller's."""
        return contextlib.nullcontext

    def adopt(self, arrays: Sequence[Any]) -> None:
        """Take over finished arrays that were made aside."""


class _Cupy(Kind):
    on_gpu = True

    def __init__(self) -> None:
        self.cupy = get_target("gpu").xp

    def take(self, value: Any) -> Array:
        return self.cupy.asarray(value)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Operand]:
        result = self.cupy.ndarray(shape, dtype)
        return result, (dtype, shape, at := result.data.ptr, at)

    def give(self, array: Array) -> Any:
        return self.cupy.asarray(array)

    def stream(self) -> int:
        return self.cupy.cuda.get_current_stream().ptr


class _Torch(Kind):
    def __init__(self, device: Any = "cpu") -> None:
        self.torch = sys.modules["torch"]
        # Naming a dtype and a device would take as long as the allocation does.
        self.maker = functools.cache(
            lambda dtype: self.torch.empty(0, dtype=getattr(self.torch, dtype.name), device=device).new_empty
        )
        self.ours = functools.cache(as_dtype)

    def take(self, value: Any) -> Array:
        if value.dtype is self.torch.bfloat16:
            return self.take(value.detach().view(self.torch.int16)).view(self.ours(value.dtype))
        return value.numpy(force=True)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Operand]:
        result = self.maker(dtype)(*shape or [()])
        return result, (dtype, shape, result.data_ptr(), self.take(result))

    def give(self, array: Array) -> Any:
        array = np.ascontiguousarray(to_numpy(array))
        if array.dtype.name == "bfloat16":
            return self.torch.from_numpy(array.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(array)

    def split(self, array: Any, sizes: Sequence[int]) -> Sequence[Any]:
        return array.split_with_sizes(sizes, -1)


class _TorchCuda(_Torch):
    """Pointers cross directly, since DLPack's handshake takes longer than a small gather."""

    on_gpu = True

    def __init__(self, index: int) -> None:
        super().__init__(f"cuda:{index}")
        self.index, self.device, self.cupy = index, self.torch.device("cuda", index), get_target("gpu").xp
        self._aside: Any = None
        if index != (ours := get_target("gpu").device):
            raise DTypeError(f"a tensor is on {self.device}, but this process computes on cuda:{ours}")

    def _pointer(self, tensor: Any) -> Any:
        cuda = self.cupy.cuda
        return cuda.MemoryPointer(cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, tensor, self.index), 0)

    def take(self, value: Any) -> Array:
        value = value.resolve_conj().resolve_neg()
        if self.stream() != self.cupy.cuda.get_current_stream().ptr:
            self.torch.cuda.current_stream(self.index).synchronize()
        dtype = self.ours(value.dtype)
        strides = None if value.is_contiguous() else tuple(step * dtype.itemsize for step in value.stride())
        return self.cupy.ndarray(tuple(value.shape), dtype, self._pointer(value), strides)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Operand]:
        result = self.maker(dtype)(*shape or [()])
        return result, (dtype, shape, at := result.data_ptr(), at)

    def give(self, array: Array) -> Any:
        # A copy in PyTorch's own pool, which alone knows when that library's streams are done with it.
        result, _ = self.empty(array.shape, array.dtype)
        as_bytes(self.take(result))[:] = self.cupy.asarray(as_bytes(array))
        get_target("gpu").wait()
        return result

    def operand(self, value: Any) -> Operand | None:
        return (value.dtype, value.shape, at := value.data_ptr(), at) if value.is_contiguous() else None

    def gatherer(self, of: Any, counts: range, given: Operand, rows: Operand, play: Play) -> Callable[[Any], Any]:
        id_dtype, index, empty, row_shape = given[0], self.index, self.maker(rows[0]), rows[1][1:]
        stream_on = self.torch._C._cuda_getCurrentRawStream

        def gather(ids: Any) -> Any:
            is_alike = type(ids) is of and ids.dtype is id_dtype and ids.get_device() == index and ids.is_contiguous()
            if is_alike and len(shape := ids.shape) == 1 and (count := shape[0]) in counts:
                result = empty(count, *row_shape)
                if play(count, (ids.data_ptr(), result.data_ptr()), stream_on(index)):
                    return result
            return None

        return gather

    def stream(self) -> int:
        return self.torch._C._cuda_getCurrentRawStream(self.index)

    def aside(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        # Pools keep memory by stream, so all share one.
        self._aside = stream = self._aside or self.torch.cuda.Stream(self.device)
        ours = self.cupy.cuda.Stream.from_external(stream)

        @contextlib.contextmanager
        def context() -> Iterator[None]:
            with self.torch.cuda.stream(stream), ours:
                yield

        return context

    def adopt(self, arrays: Sequence[Any]) -> None:
        for array in arrays:
            array.record_stream(self.torch.cuda.current_stream(self.index))


NUMPY = Kind()


_kinds: dict[tuple[type, Any], Kind] = {}


def kind_of(value: Any) -> Kind:
    key = (of := type(value)), hasattr(of, "is_cuda") and value.get_device()
    return _kinds.get(key) or _kinds.setdefault(key, _new_kind(*key))


def _new_kind(of: type, device: Any) -> Kind:
    if (torch := sys.modules.get("torch")) and issubclass(of, torch.Tensor):
        return _Torch() if device < 0 else _TorchCuda(device)
    return _Cupy() if hasattr(of, "__cuda_array_interface__") else NUMPY


def kind_named(name: str, on_gpu: bool) -> Kind:
    if name not in ("numpy", "cupy", "torch"):
        raise ArgumentError(f"output must be 'numpy', 'cupy' or 'torch', not {name!r}")
    library = importlib.import_module(name)
    where = {"device": f"cuda:{get_target('gpu').device}" if on_gpu else "cpu"} if name == "torch" else {}
    return kind_of(library.empty(0, **where))


def take(value: Any) -> Array:
    return kind_of(value).take(value)


def as_integers(array: Array, name: str) -> Array:
    """The array, flat and contiguous, as int32 or int64."""
    if array.dtype not in _ID_TYPES:
        if array.size and array.dtype.kind not in "iu":
            raise DTypeError(f"{name} must be integers, not {array.dtype}")
        # A wrapped one might pass for a row, or for padding.
        array = (array.clip(0, 2**63 - 1) if array.dtype == np.uint64 else array).astype(np.int64)
    return array if array.ndim == 1 and array.flags.c_contiguous else array.ravel()
