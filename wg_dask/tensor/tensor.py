"""The ``Tensor`` class: the public face of the modules beside it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wg_dask.ops.counts import whole_number
from wg_dask.ops.tensor_spec import BLOCKS, PLAIN, Layout, TensorSpec
from wg_dask.runtime.errors import ArgumentError, ResourceError
from wg_dask.runtime.files import Location
from wg_dask.runtime.progress import progress
from wg_dask.runtime.remote import Held
from wg_dask.runtime.store import DEVICE
from wg_dask.tensor import creation, lazy, storage
from wg_dask.tensor.access import View
from wg_dask.tensor.card import table_card
from wg_dask.tensor.collection import TableCollection
from wg_dask.tensor.description import LAYOUTS, Description, narrow
from wg_dask.tensor.parts import find_rows, write_part_sets
from wg_dask.tensor.shortcuts import Repeater, no_repeater
from wg_dask.tensor.sources import Files
from wg_dask.tensor.whole import Placement

Shards = int | Sequence[int] | None
Options = Mapping[str, Any] | None
DLPACK_CPU = 1


class Tensor(TableCollection):
    """A mutable array of one or two dimensions, sharded by rows, on the device, the host or the disk.

    Make one with `zeros`, `from_array`, `from_files` or `open`. All four take these options.

    Parameters
    ----------
    location
        ``"device"``, ``"host"``, ``"disk"``, or ``"auto"`` for the fastest that has room.
        With no GPU, the device is the host.
    sharing
        How workers reach each other's shards. In one process all kinds are alike.
    npartitions
        The number of shards, by default one for each worker, or a list of their sizes.

    Examples
    --------
    >>> import wg_dask as wg
    >>> t = wg.Tensor.zeros((5, 2), "float32", npartitions=4)
    >>> t.scatter([3, 0], [[1, 2], [3, 4]])
    >>> t.gather([0, -1, 3]), t.partition_sizes
    (array([[3., 4.],
           [0., 0.],
           [1., 2.]], dtype=float32), (2, 2, 1, 0))
    """

    def __init__(self, view: View, root: "Tensor | None" = None) -> None:
        if not isinstance(view, View):
            raise ArgumentError("make a tensor with Tensor.zeros, from_array, from_files or open")
        self._view, self._root = view, root
        self._repeater: Repeater = no_repeater

    @classmethod
    def zeros(
        cls,
        shape: Any,
        dtype: Any = "float32",
        location: str = "auto",
        sharing: str = "auto",
        npartitions: Shards = None,
    ) -> "Tensor":
        """A tensor of zeros: float16, bfloat16, float32, float64, or a signed integer."""
        return cls(creation.create(Description.check(shape, dtype), Placement(location, sharing, npartitions)))

    @classmethod
    def from_array(
        cls,
        array: Any,
        dtype: Any = None,
        location: str = "auto",
        sharing: str = "auto",
        npartitions: Shards = None,
        copy: bool = True,
        quantize: str | None = None,
    ) -> "Tensor":
        """A tensor of the values in a NumPy, CuPy, PyTorch or Dask array, a frame or another tensor.

        Parameters
        ----------
        dtype
            By default the array's own.
        copy
            If false, the tensor is the array's own memory, in this process.
        quantize
            ``"int8"`` or ``"int4"``: store each row as a scale and small integers. The tensor is then read-only.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Tensor.from_array([[0.7, -0.32]], quantize="int4").gather([0]).round(3)
        array([[ 0.7, -0.3]], dtype=float32)
        """
        return cls(creation.from_array(array, Placement(location, sharing, npartitions), dtype, quantize, copy))

    @classmethod
    def from_files(
        cls,
        paths: Any,
        dim: int | None = None,
        dtype: Any = None,
        location: str = "auto",
        sharing: str = "auto",
        npartitions: Shards = None,
        columns: str | Sequence[str] | None = None,
        rows: int | None = None,
        quantize: str | None = None,
        storage_options: Options = None,
    ) -> "Tensor":
        """A tensor of the rows in raw, .npy or Parquet files, one file after another. The files are never changed.

        Parameters
        ----------
        paths
            A file, folder, pattern or URL, a list of those, or the prefix of a set of WholeGraph's parts.
        dim
            The width of the rows. Raw files with none have one dimension.
        dtype
            What raw files hold, or what to convert the others to.
        columns
            For Parquet: one column of lists, or columns of one type. By default all.
        rows
            Keep only so many.
        quantize
            As in `from_array`.

        Examples
        --------
        >>> import tempfile, numpy as np, wg_dask as wg
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.save(f"{folder}/x.npy", np.eye(3))
        ...     wg.Tensor.from_files(f"{folder}/x.npy").shape
        (3, 3)
        """
        placement = Placement(location, sharing, npartitions)
        files = find_rows(paths, storage_options)
        source = Files.of(files, None if dim is None else whole_number(dim, "dim", 1), dtype, columns)
        source.cut(None if rows is None else whole_number(rows, "rows"))
        return cls(creation.create(creation.describe(source.shape, source.dtype, dtype, quantize), placement, source))

    @classmethod
    def open(
        cls,
        path: Any,
        location: str = "auto",
        sharing: str = "auto",
        npartitions: Shards = None,
        storage_options: Options = None,
    ) -> "Tensor":
        """Open a tensor that `save` wrote. Writing to it never changes what was saved."""
        return cls(storage.open_tensor(Location.of(path, storage_options), Placement(location, sharing, npartitions)))

    @progress("save")
    def save(self, path: Any, storage_options: Options = None) -> None:
        """Write the tensor to a folder or an fsspec URL. The save is atomic, also over an earlier one."""
        storage.save(self._view, Location.of(path, storage_options))

    @progress("save")
    def to_wholegraph(self, prefix: Any, parts: int | None = None, storage_options: Options = None) -> None:
        """Write WholeGraph's raw files: by default, one part for each shard."""
        write_part_sets(Location.of(prefix, storage_options), {"": self._view}, parts)

    def gather(self, ids: Any, dtype: Any = None) -> Any:
        """The rows with these ids, in the ids' kind of array. A Dask array of ids gives a lazy result.

        Id -1 gives a row of zeros. ``dtype`` converts within floats or within integers.
        """
        if dtype is None and (again := self._repeater()) and (rows := again(ids)) is not None:
            return rows
        if hasattr(ids, "__dask_graph__"):
            return lazy.gather_lazily(self._view, ids, dtype)
        return self._view.gather(ids, dtype, remember=self._remember if dtype is None else None)

    def _remember(self, repeater: Repeater) -> None:
        self._repeater = repeater

    def scatter(self, ids: Any, rows: Any) -> None:
        """Write a row for each id, now. Of repeated ids the last wins, -1 is dropped, and a bad one writes nothing."""
        self._view.scatter(ids, rows)

    def __getitem__(self, key: Any) -> "Tensor":
        """A view that shares the tensor's memory: ``t[a:b]``, ``t[a:b, c:d]``, ``t[:, c]`` or ``t[:, None]``."""
        window, ndim = narrow(self._view.window, self.ndim, key)
        view, first = Tensor(View(self._view.whole, window, ndim), self.root), window.start - self._view.window.start
        view.ids = None if self.ids is None else self.ids[first : first + window.rows]
        return view

    def local(self, shard: int | None = None) -> Any:
        """The memory of one shard, or of the rows that this process holds: a CuPy array on the device, else NumPy's.

        Examples
        --------
        >>> import wg_dask as wg
        >>> t = wg.Tensor.zeros(5, "int64", location="host", npartitions=2)
        >>> t.local(1)[:] = 7
        >>> t.compute()
        array([0, 0, 0, 7, 7])
        """
        view, whole = self._view, self._view.whole
        if shard is not None and whole_number(shard, "shard") >= self.npartitions:
            raise ArgumentError(f"shard is {shard}, but the tensor has {self.npartitions}")
        owner, first = whole.shard(0), 0
        if isinstance(owner, Held):
            here = [i for i, home in enumerate(whole.homes) if home.shard.is_here]
            shard = here[0] if shard is None and len(here) == 1 else shard
            if shard is None or shard not in here:
                raise ResourceError(f"local() needs one of the shards that this process holds, which are {here}")
            owner, first = whole.shard(shard).get(), whole.homes[shard].start
        window = view.window if shard is None else view.window.between(*view.offsets[shard : shard + 2])
        memory = owner.expose(window._replace(start=window.start - first, stop=window.stop - first))
        return memory if self.ndim == 2 else memory[:, 0]

    def __dlpack__(self, **options: Any) -> Any:
        if not self._view.whole.is_local:
            raise BufferError("a tensor on a cluster has no single memory to share: see local() and compute()")
        return self.local().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.local().__dlpack_device__() if self.location == DEVICE else (DLPACK_CPU, 0)

    def to_dask_array(self) -> Any:
        """A lazy array of the rows as they are now. Computing it after a write raises."""
        return lazy.to_dask_array(self._view)

    def close(self) -> None:
        """Free the rows, of the root and all its views. Dropping them all does the same."""
        self._view.whole.close()

    @property
    def ndim(self) -> int:
        """1 or 2."""
        return self._view.ndim

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the rows take as they are stored."""
        return len(self) * self._view.whole.description.codec.row_bytes(self._view.window.width)

    @property
    def layout(self) -> Layout:
        """Whether the rows are plain, quantised, or padded: the first columns of rows rounded up to a block."""
        description, window = self._view.whole.description, self._view.window
        block = min(description.row_bytes & -description.row_bytes, BLOCKS[-1])
        spare = description.row_bytes - window.width * self.dtype.itemsize
        is_padded = description.layout == PLAIN and self.ndim == 2 and not window.column and 0 < spare < block
        return Layout("padded", block=block) if is_padded else description.layout

    @property
    def spec(self) -> TensorSpec:
        """The shape, dtype, layout and placement."""
        return TensorSpec(self.shape, self.dtype, self.layout if self.ndim == 2 else PLAIN, self.location)

    @property
    def root(self) -> "Tensor":
        """The tensor that this is a view of, or else itself."""
        return self._root or self

    @property
    def offset(self) -> tuple[int, ...]:
        """The row and, if the root has columns, the column of the root at which this view starts."""
        return (self._view.window.start, self._view.window.column)[: self.root.ndim]

    @property
    def sharing(self) -> str:
        """``"continuous"``, ``"chunked"`` or ``"distributed"``."""
        return self._view.whole.sharing

    @property
    def partition_sizes(self) -> tuple[int, ...]:
        """The rows in each shard."""
        return tuple(np.diff(self._view.offsets).tolist())

    def __repr__(self) -> str:
        stored = next((f" as {name}" for name, layout in LAYOUTS.items() if name and layout == self.layout), "")
        place = f"on the {self.location}, {self.npartitions} shard{'s' * (self.npartitions > 1)}"
        shape = " x ".join(f"{dim:,}" for dim in self.shape)
        return f"<Tensor: {shape} {self.dtype}{stored}, {place if self._view.whole.homes else 'closed'}>"

    def _repr_html_(self) -> str:
        view_of = None if self._root is None else f"{self._root.shape} at {self.offset}"
        return table_card("Tensor", self._view, {"view of": view_of})

    def __reduce__(self) -> tuple[Any, ...]:
        """On a cluster, a handle to the same rows. Otherwise a copy of the values."""
        if self._view.whole.is_local:
            description, stored = self._view.as_copied()
            return (
                _copied,
                (description, self._view.read(stored=stored), stored, self.sharing, self.partition_sizes),
                {"ids": self.ids},
            )
        return Tensor, (self._view, self._root), {"ids": self.ids}


def _copied(description: Description, values: Any, stored: bool, sharing: str, sizes: Sequence[int]) -> Tensor:
    view = creation.create(description, Placement("auto", sharing, sizes))
    view.load(values, stored)
    return Tensor(view)
