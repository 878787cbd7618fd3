"""The ``Embedding`` class: the public face of the modules beside it."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wg_dask.embedding import cache as caching
from wg_dask.embedding import checkpoint, update
from wg_dask.embedding.cache import Cache, CacheStats
from wg_dask.embedding.nearest import nearest
from wg_dask.embedding.optimizers import Optimizer
from wg_dask.embedding.steps import step_rows
from wg_dask.embedding.tables import Random, make_states, state_bytes
from wg_dask.ops.counts import whole_number
from wg_dask.ops.interchange import take
from wg_dask.runtime.errors import ArgumentError, ClosedError, DataError, DTypeError, NotFoundError
from wg_dask.runtime.files import Location
from wg_dask.runtime.progress import progress
from wg_dask.tensor import creation
from wg_dask.tensor.access import View
from wg_dask.tensor.card import table_card
from wg_dask.tensor.collection import TableCollection
from wg_dask.tensor.creation import Source
from wg_dask.tensor.description import Description, partition_plan
from wg_dask.tensor.tensor import Options, Shards, Tensor
from wg_dask.tensor.whole import Placement, Whole
from wg_kernels.targets.base import to_numpy


class Embedding(TableCollection):
    """A table of vectors that trains a few rows at a time, and may be larger than the GPU's memory or the host's.

    Parameters
    ----------
    table
        A shape, as a tuple, for a seeded random table; an array, which is copied; or a `Tensor`, which is shared.
    optimizer
        `SGD`, `Adam`, `AdamW`, `AdaGrad` or `RMSProp`. With none, the table is only read.
    cache
        A `Cache`, for a table on the host or the disk.
    location, sharing, npartitions
        As for a `Tensor`. ``"auto"`` picks the fastest tier with room for the optimizer's states too.
    dtype
        By default float32, or the array's own.
    seed
        Decides a random table, whatever its location and shards.
    ids
        Whose row is whose: a vertex id for each. They are saved with the table.

    Examples
    --------
    >>> import wg_dask as wg
    >>> e = wg.Embedding((1000, 16), optimizer=wg.Adam(lr=0.1))
    >>> for _ in range(100):
    ...     e.apply_gradients([3, 7], e.gather([3, 7]) - 1)
    >>> e.gather([3]).round(1)[0, :4]
    array([1., 1., 1., 1.], dtype=float32)
    """

    extra: bytes | None = None
    """What was saved along with the checkpoint that this was opened from."""

    def __init__(
        self,
        table: Any,
        optimizer: Optimizer | None = None,
        cache: Cache | None = None,
        location: str = "auto",
        sharing: str = "auto",
        npartitions: Shards = None,
        dtype: Any = None,
        seed: int = 0,
        ids: Any = None,
    ) -> None:
        placement = Placement(location, sharing, npartitions)
        _check_cache(cache)
        if isinstance(table, Tensor):
            state_bytes(optimizer, table.shape)
            _check_shared(table, placement, dtype)
        elif isinstance(table, tuple) and not any(map(np.ndim, table)):
            description = creation.describe(table, np.dtype(np.float32), dtype, None)
            source = Random(description.shape, whole_number(seed, "seed"))
            view = creation.create(description, placement, source, state_bytes(optimizer, description.shape))
        else:
            array = table.table if isinstance(table, Embedding) else table if hasattr(table, "shape") else take(table)
            extra_bytes = state_bytes(optimizer, (0, *array.shape[1:]) if len(array.shape) == 2 else array.shape)
            view = creation.from_array(array, placement, dtype, extra_bytes=extra_bytes)
        self._owns_table = not isinstance(table, Tensor)
        ids = table.ids if ids is None and isinstance(table, Embedding) else ids
        self._assemble(Tensor(view) if self._owns_table else table, {}, checkpoint.Notes(optimizer, ids=ids), cache)

    def _assemble(
        self, table: Tensor, saved: Mapping[str, Source], notes: checkpoint.Notes, cache: Cache | None
    ) -> None:
        self._table, self._view, self._optimizer = table, table._view, notes.optimizer
        if notes.steps:
            self._view.whole.everywhere(update.count_steps, notes.steps)
        self.extra, self.ids = notes.extra, _check_ids(notes.ids, len(table))
        if self.ids is None:
            self.ids = table.ids
        table.ids = self.ids
        self._states = make_states(self._view, notes.optimizer, saved)
        self._closed, self._lock, self.cache = False, threading.Lock(), cache
        if cache:
            caching.install(self._wholes(), cache)

    @classmethod
    def _load(cls, saved: checkpoint.Saved, placement: Placement, cache: Cache | None, path: Location) -> "Embedding":
        _check_cache(cache)
        extra_bytes = state_bytes(saved.notes.optimizer, saved.description.shape)
        embedding = cls.__new__(cls)
        embedding._owns_table = True
        table = Tensor(creation.create(saved.description, placement, saved.table, extra_bytes))
        embedding._assemble(table, saved.states, saved.notes, cache)
        embedding._saved_at(path)
        return embedding

    @classmethod
    def open(
        cls,
        path: Any,
        location: str = "auto",
        cache: Cache | None = None,
        sharing: str = "auto",
        npartitions: Shards = None,
        storage_options: Options = None,
    ) -> "Embedding":
        """Go on from a checkpoint that `save` wrote, with any number of shards. Training never changes it."""
        folder = Location.of(path, storage_options)
        return cls._load(checkpoint.read(folder), Placement(location, sharing, npartitions), cache, folder)

    @classmethod
    def from_wholegraph(
        cls,
        prefix: Any,
        dim: int,
        dtype: Any = "float32",
        optimizer: Optimizer | None = None,
        rows: int | None = None,
        location: str = "auto",
        cache: Cache | None = None,
        sharing: str = "auto",
        npartitions: Shards = None,
        storage_options: Options = None,
    ) -> "Embedding":
        """Load WholeGraph's checkpoint files, which say neither their width, their dtype nor their optimizer.

        ``rows`` cuts off the padding at the end of a cached table.
        """
        place = Location.of(prefix, storage_options)
        saved = checkpoint.read_wholegraph(place, dim, dtype, optimizer, rows)
        return cls._load(saved, Placement(location, sharing, npartitions), cache, place)

    @progress("save")
    def save(self, path: Any, extra: bytes | None = None, storage_options: Options = None) -> None:
        """Write the table, the optimizer and its states, and the caller's ``extra`` bytes, in one atomic save.

        Examples
        --------
        >>> import tempfile, wg_dask as wg
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     wg.Embedding((10, 4), wg.SGD(lr=0.5)).save(folder, extra=b"epoch 3")
        ...     e = wg.Embedding.open(folder)
        >>> e.optimizer, e.extra
        (SGD(lr=0.5, weight_decay=0.0), b'epoch 3')
        """
        if not isinstance(extra, bytes | bytearray | memoryview | None):
            raise DTypeError(f"extra must be bytes, not {type(extra).__name__}")
        folder = Location.of(path, storage_options)
        with self._lock:
            steps = max(self.table._view.whole.everywhere(update.count_steps, 0))
            notes = checkpoint.Notes(self._optimizer, steps, self.ids, None if extra is None else bytes(extra))
            checkpoint.save(folder, self._view, self._state_views(), notes)
        self._saved_at(folder)

    @progress("save")
    def to_wholegraph(self, prefix: Any, parts: int | None = None, storage_options: Options = None) -> None:
        """Write WholeGraph's checkpoint files: by default, one part for each shard."""
        with self._lock:
            checkpoint.write_wholegraph(Location.of(prefix, storage_options), self._view, self._state_views(), parts)

    def gather(self, ids: Any, dtype: Any = None) -> Any:
        """The rows with these ids, as `Tensor.gather` gives them."""
        return self.table.gather(ids, dtype)

    def apply_gradients(self, ids: Any, gradients: Any, lr: float | None = None, comm: Any = None) -> None:
        """Sum the gradients of each id, and step its row once. A bad id or shape changes nothing.

        ``lr``, if given, takes the place of the optimizer's for this step. With ``comm``, all its ranks must call
        this, and their gradients are summed into one step.
        """
        table, optimizer = self.table._view, self._optimizer
        if optimizer is None:
            raise ArgumentError("the embedding has no optimizer: make it with one, such as wg.Adam(lr=0.01)")
        step = (optimizer if lr is None else replace(optimizer, lr=lr)).step
        with self._lock:
            step_rows(table, self._states, ids, gradients, step, comm)

    def nearest(self, vectors: Any, k: int = 10, metric: str = "cosine") -> tuple[Any, Any]:
        """For each vector, the ``k`` rows with the highest ``"cosine"`` or ``"dot"`` product, and those scores.

        The search is exact, and streams the table. Ties go to the lowest row.

        Examples
        --------
        >>> import wg_dask as wg
        >>> wg.Embedding([[1.0, 0.0], [0.0, 1.0], [3.0, 4.0]]).nearest([0, 2], k=2)
        (array([1, 2]), array([1. , 0.8]))
        """
        return nearest(self.table._view, vectors, k, metric)

    @property
    def table(self) -> Tensor:
        """The vectors. Reads and writes of it agree with any cache."""
        if self._closed:
            raise ClosedError("the embedding is closed")
        return self._table

    @property
    def optimizer(self) -> Optimizer | None:
        """It may be replaced by one with the same states, as a schedule of learning rates does."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        state_bytes(optimizer, self.shape)
        if not (optimizer and self._optimizer and optimizer.state_names == self.state_names):
            raise ArgumentError(f"optimizer must have the same states as {self._optimizer}, and {optimizer} does not")
        self._optimizer = optimizer

    @property
    def state_names(self) -> tuple[str, ...]:
        """The names that `state` takes."""
        return self._optimizer.state_names if self._optimizer else ()

    def state(self, name: str) -> Tensor:
        """One of the optimizer's float32 states, with a row for each of the table's."""
        views = self._state_views()
        if name not in self.state_names:
            raise NotFoundError(f"the optimizer has no state {name!r}; there are {list(views)}")
        return Tensor(views[name], Tensor(View.of(views[name].whole)))

    def writeback(self) -> None:
        """Write the cache's changed rows to the table. No result depends on it."""
        for whole in self._wholes():
            caching.everywhere(whole, caching.flush, False)

    def drop_cache(self) -> None:
        """Write back the cache, and empty it."""
        for whole in self._wholes():
            caching.everywhere(whole, caching.flush, True)

    def cache_stats(self, reset: bool = False) -> CacheStats:
        """The ``capacity`` of the table's cache, and its ``hits``, ``misses`` and ``hit_rate`` since any reset."""
        return CacheStats(*map(sum, zip(*caching.everywhere(self._wholes()[0], caching.stats, reset), strict=True)))

    def close(self) -> None:
        """Free the table, the states and the cache. A table that was given as a `Tensor` is left open, and current."""
        if self._closed:
            return
        table, *states = self._wholes()
        if self._owns_table:
            table.close()
        elif self.cache and table.homes:
            caching.install([table], None)
        for whole in states:
            whole.close()
        self._closed = True

    def _wholes(self) -> list[Whole]:
        return [view.whole for view in (self.table._view, self._states) if view]

    def _state_views(self) -> dict[str, View]:
        columns = self._optimizer.state_columns(self.table.shape[1]) if self._optimizer else {}
        return {name: self._states.columns(*where) for name, where in columns.items() if self._states}

    def _saved_at(self, place: Location) -> None:
        for whole in self._wholes():
            whole.saved_at(place)

    def __repr__(self) -> str:
        notes = [repr(self._table).removeprefix("<Tensor: ")[:-1], self._optimizer, self.cache]
        return "<Embedding: closed>" if self._closed else f"<Embedding: {'; '.join(map(str, filter(None, notes)))}>"

    def _repr_html_(self) -> str:
        facts = {"optimizer": self._optimizer, "cache": self.cache}
        return table_card("Embedding", self._view, facts, self._states, self._closed)

    def __getstate__(self) -> dict[str, Any]:
        if self._view.whole.is_local:
            raise DTypeError(
                "an embedding that this process holds cannot be pickled: save() writes it, with its states"
            )
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


def _check_cache(cache: Any) -> None:
    if not isinstance(cache, Cache | None):
        raise DTypeError(f"cache must be one such as wg.Cache(ratio=0.1), not {cache!r}")


def _check_shared(table: Tensor, placement: Placement, dtype: Any) -> None:
    view, whole = table._view, table._view.whole
    whole.shard(0)
    located = placement.location in ("auto", whole.location) or (
        placement.location == "device" and not whole.settings.device_memory and whole.location == "host"
    )
    is_alike = dtype is None or Description.check(table.shape, dtype).dtype == table.dtype
    is_placed = (
        located
        and placement.sharing in ("auto", whole.sharing)
        and (placement.npartitions is None or partition_plan(len(table), placement.npartitions) == whole.plan)
    )
    if view.window != View.of(whole).window or not (is_alike and is_placed):
        found = table if table.root is table else "a view"
        raise ArgumentError(
            f"an embedding shares a whole tensor as it is, and this is {found}: "
            "Tensor.from_array makes a copy with other options"
        )


def _check_ids(ids: Any, rows: int) -> Any:
    if ids is None:
        return None
    import pandas as pd

    ids = ids.compute() if hasattr(ids, "__dask_graph__") else ids
    given = to_numpy(take(ids))
    found = np.array(ids, object) if given.dtype.kind == "U" else given.copy()
    if found.shape != (rows,) or pd.api.types.infer_dtype(found, skipna=False) not in ("integer", "string", "empty"):
        raise ArgumentError(f"ids must be {rows:,} integers or strings, one for each row")
    if (repeated := pd.Index(found).duplicated()).any():
        raise DataError(f"ids has {found[repeated][0]!r} more than once")
    return found
