"""Make a tensor, and fill it from an array or a source."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
from dask.base import is_dask_collection

from wg_dask.ops.interchange import NUMPY, as_dtype, kind_of, take
from wg_dask.runtime.config import settings
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_dask.runtime.remote import Request
from wg_dask.runtime.store import DEVICE, DISK, HOST
from wg_dask.tensor.access import View
from wg_dask.tensor.description import Description, Window, is_float
from wg_dask.tensor.disk import MOST_FILES, Segment
from wg_dask.tensor.shard import Shard
from wg_dask.tensor.whole import Home, Placement, Whole
from wg_kernels.language import Array
from wg_kernels.targets import Target


class Source(abc.ABC):
    """Rows that any worker can read for itself."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored = False
    """Whether it gives a tensor's stored bytes, rather than values."""

    @abc.abstractmethod
    def pieces(self, target: Target, start: int, stop: int, step: int) -> Iterator[Array]:
        """The rows from ``start`` up to ``stop``, at most ``step`` at a time."""

    def segments(self, start: int, stop: int) -> Sequence[Segment]:
        """Where those rows lie as plain bytes in local files, if they do."""
        return ()


def describe(shape: Any, found: np.dtype[Any], dtype: Any, quantize: str | None) -> Description:
    """The tensor that holds values of the dtype ``found``."""
    wanted = found if dtype is None else as_dtype(dtype)
    if not (is_float(found) or found.kind in "iub") or (is_float(found) and not is_float(wanted)):
        raise DTypeError(f"a tensor cannot take {found} values" + ("" if dtype is None else f" as {wanted}"))
    return Description.check(shape, wanted, quantize)


def create(description: Description, placement: Placement, source: Source | None = None, extra_bytes: int = 0) -> View:
    """A tensor of the source's rows, or of zeros, in a tier that has room for ``extra_bytes`` more for each row."""
    whole = Whole.reserve(description, placement)
    location = whole.choose_location(placement.location, description.row_bytes + extra_bytes)
    view = View.of(whole)
    may_lie_apart = whole.is_local or placement.sharing in ("auto", "distributed")
    if source and location == DISK and may_lie_apart and _reads_in_place(source, description, whole.homes):
        whole.allocate(location, source.segments)
        return view
    whole.allocate(location)
    if source:
        fill(view, source)
    return view


def _reads_in_place(source: Source, description: Description, homes: Sequence[Home]) -> bool:
    alike = source.stored or (source.dtype == description.dtype and not description.layout.sub)
    return alike and all(0 < len(source.segments(*home[:2])) <= MOST_FILES for home in homes if home.stop > home.start)


def fill(view: View, source: Source) -> None:
    """Have each home read its rows."""
    whole = view.whole
    shares = whole.shares(view.window)
    whole.ask([Request(_fill, (whole.shard(i), window, start, source, view.piece_rows)) for i, window, start in shares])


def _fill(shard: Shard, window: Window, first: int, source: Source, step: int) -> None:
    target, done = shard.target if shard.location == DEVICE else shard.cpu, 0
    with shard, shard.allocating(target, min(step, window.rows) * window.width * 8):
        for piece in source.pieces(target, first, first + window.rows, step):
            shard.load(window.between(done, done + len(piece)), piece, source.stored)
            done += len(piece)


def from_array(
    array: Any,
    placement: Placement,
    dtype: Any = None,
    quantize: str | None = None,
    copy: bool = True,
    extra_bytes: int = 0,
) -> View:
    lazy = is_dask_collection(array)
    given, array = array, _as_dask_array(array) if lazy else _sliceable(array, dtype)
    description = describe(array.shape, as_dtype(array.dtype), dtype, quantize)
    if not copy:
        is_own = (
            given.dtype.isnative and given.flags.aligned
            if isinstance(given, np.ndarray)
            else kind_of(given) is not NUMPY
        )
        if lazy or not is_own or array.dtype != description.dtype or quantize:
            raise ArgumentError("copy=False needs an aligned NumPy, CuPy or PyTorch array, and no change of dtype")
        return _wrap(array, description, placement)
    view = create(description, placement, None, extra_bytes)
    if lazy:
        _store(array, view)
    else:
        for start, stop in view.pieces():
            view.between(start, stop).load(take(array[start:stop]))
    return view


def _sliceable(array: Any, dtype: Any) -> Any:
    """An array, or else one that lies in a file, as h5py's and Zarr's do, and is best read a piece at a time."""
    if hasattr(array, "columns") and hasattr(array, "loc") and dtype is not None and is_float(as_dtype(dtype)):
        # With columns of several types, NumPy would make objects of the values.
        return take(array.astype({name: float for name, kind in array.dtypes.items() if kind == np.bool_}))
    is_stored = isinstance(getattr(array, "dtype", None), np.dtype) and hasattr(array, "chunks")
    return array if is_stored else take(array)


def _as_dask_array(collection: Any) -> Any:
    if hasattr(collection, "map_partitions"):
        return collection.to_dask_array(lengths=True)
    if hasattr(collection, "to_dask_array"):
        return collection.to_dask_array()
    if not hasattr(collection, "chunks"):
        raise DTypeError(f"array must be an array or a frame, not {type(collection).__name__}")
    return collection.copy().compute_chunk_sizes() if np.isnan(collection.shape).any() else collection


@dataclass(frozen=True)
class _Writer:
    view: View

    def __dask_tokenize__(self) -> str:
        return self.view.whole.name

    def __setitem__(self, key: tuple[slice, ...], values: Any) -> None:
        rows, values = self.view.between(key[0].start, key[0].stop), take(values)
        if values.shape != rows.shape:
            raise ArgumentError(f"a chunk of the Dask array has the shape {values.shape}, not {rows.shape} as it says")
        rows.load(values)


def _store(array: Any, view: View) -> None:
    """A task that runs twice writes the same rows again, which does no harm."""
    # Another process would fill its own copy of rows that live in this one.
    options = {"scheduler": "threads"} if view.whole.is_local else {}
    with dask.config.set(options):
        (array.rechunk({1: -1}) if array.ndim == 2 else array).store(_Writer(view), lock=False)


def _wrap(array: Array, description: Description, placement: Placement) -> View:
    """The rows stay in this process, also when there is a cluster."""
    where, location = settings(here=True), HOST if isinstance(array, np.ndarray) else DEVICE
    block = array if array.ndim == 2 else array[:, None]
    rows_apart = len(block) < 2 or block.strides[0] >= description.row_bytes
    if block.size and not (rows_apart and (description.width == 1 or block.strides[1] == array.itemsize)):
        raise ArgumentError(f"copy=False needs contiguous rows in rising order, not the strides {array.strides}")
    if placement.location not in ("auto", location) and (where.device_memory or placement.location == DISK):
        raise ArgumentError(f"copy=False leaves the array on the {location}, but location is {placement.location!r}")
    if location == DEVICE and not where.device_memory:
        raise ArgumentError("copy=False cannot use an array on the GPU while wg-dask.device is 'cpu'")
    whole = Whole.reserve(description, placement, where=where)
    whole.allocate(location, lambda start, stop: block.view(np.uint8))
    return View.of(whole)
