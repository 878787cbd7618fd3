"""Mini-batches for training: samples with their features, made ahead while the model runs."""

import collections
import contextvars
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from wg_dask.graph.graph import Graph
from wg_dask.ops.counts import seed_of, whole_number
from wg_dask.ops.interchange import kind_named, kind_of
from wg_dask.runtime.errors import ArgumentError
from wg_dask.runtime.ranks import check_run
from wg_dask.sampling.features import Features
from wg_dask.sampling.index import index_of
from wg_dask.sampling.sample import Sample
from wg_dask.sampling.sampler import Recipe, sample
from wg_kernels.chance import key_of, shuffled


@dataclass
class Batch:
    """Its seeds are the first ``batch_size`` of its vertices."""

    sample: Sample
    rows: Any
    """Each vertex's row among the features: the ids to give an embedding's ``apply_gradients``."""
    x: Any
    y: Any
    """The seeds' labels."""

    @property
    def positions(self) -> Any:
        return self.sample.positions

    @property
    def batch_size(self) -> int:
        return self.sample.node_counts[0]

    @property
    def edge_index(self) -> list[Any]:
        """For each hop, that of the seeds first: its edges from neighbour to centre, as indices into ``x``."""
        return [layer.edge_index for layer in self.sample.layers]


class NeighborLoader:
    """Each pass over it is an epoch of `Batch` es. A batch depends on the seed, the epoch and its number alone.

    Parameters
    ----------
    g, seeds, fanouts, direction, expand, weight
        As in `sample_neighbors`.
    features, labels
        A `Tensor`, an `Embedding` or an array, with a row for each vertex.
    ids
        Whose row is whose. It can be left out if the graph's ids are 0 to N - 1 and the tables have N rows,
        or for an embedding that has its own.
    batch_size
        The seeds in each batch but the last.
    shuffle
        Take the seeds in another order in each epoch.
    seed
        Decides every batch. By default it is drawn anew, and kept in `state_dict`.
    comm
        Anything with a ``rank`` and a ``size``. Ranks, which need one ``seed``, get disjoint seeds in equally
        many batches.
    output
        ``"numpy"``, ``"cupy"``, or ``"torch"`` on the device that computes. By default the seeds' kind of array.
    prefetch
        How many batches to make ahead.

    Examples
    --------
    >>> import numpy as np, wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [0, 1, 2], "dst": [1, 2, 0]})
    >>> loader = wg.NeighborLoader(g, [0, 1, 2], [1], features=np.eye(3), batch_size=2, shuffle=False)
    >>> [(batch.positions.tolist(), batch.edge_index[0].tolist()) for batch in loader]
    [([0, 1, 2], [[2, 0], [0, 1]]), ([2, 1], [[1], [0]])]
    """

    def __init__(
        self,
        g: Graph,
        seeds: Any,
        fanouts: Sequence[int],
        features: Any = None,
        labels: Any = None,
        ids: Any = None,
        direction: str = "in",
        expand: str = "all",
        batch_size: int = 1024,
        shuffle: bool = True,
        seed: int | None = None,
        comm: Any = None,
        weight: str | None = None,
        output: str | None = None,
        prefetch: int = 2,
    ) -> None:
        self._recipe, self._shuffle = Recipe.check(fanouts, expand, direction), bool(shuffle)
        self._batch_size, self._prefetch = whole_number(batch_size, "batch_size", 1), whole_number(prefetch, "prefetch")
        self._rank, self._ranks = (0, 1) if comm is None else (int(comm.rank), int(comm.size))
        if not 0 <= self._rank < self._ranks:
            raise ArgumentError(f"comm has the rank {self._rank}, but the size {self._ranks}")
        if self._ranks > 1 and shuffle and seed is None:
            raise ArgumentError("with comm=, seed must be given, so that every rank shuffles alike")
        self._seed, self._epoch, self._next = seed_of(seed), 0, 0
        self._index = index_of(g, direction, weight)
        vertices, seeds = self._index.vertices, seeds.compute() if hasattr(seeds, "__dask_graph__") else seeds
        self._kind = kind_of(seeds) if output is None else kind_named(output, bool(self._index.settings.device_memory))
        self._seeds = vertices.positions(seeds, "seeds")
        if 0 < len(self._seeds) < self._ranks:
            raise ArgumentError(f"there are {len(self._seeds)} seeds, too few for {self._ranks} ranks")
        self._features = None if features is None else Features(vertices, features, ids, "features")
        self._labels = None if labels is None else Features(vertices, labels, ids, "labels")
        self._is_resuming = False

    def __len__(self) -> int:
        return -(-(len(self._seeds) // self._ranks) // self._batch_size)

    def state_dict(self) -> dict[str, int]:
        """Where the loader stands: after the last batch that it handed out."""
        return {"seed": self._seed, "epoch": self._epoch, "batch": self._next, **self._layout()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from where a loader with the same seeds and batch size stood."""
        if wrong := [name for name, value in self._layout().items() if state.get(name) != value]:
            raise ArgumentError(f"the state has {wrong[0]}={state.get(wrong[0])}, not {self._layout()[wrong[0]]}")
        self._epoch, self._next = (whole_number(state.get(name), f"the state's {name}") for name in ("epoch", "batch"))
        self._seed, self._is_resuming = seed_of(whole_number(state.get("seed"), "the state's seed")), True

    def _layout(self) -> dict[str, int]:
        return {"seeds": len(self._seeds), "batch_size": self._batch_size, "ranks": self._ranks}

    def __iter__(self) -> Iterator[Batch]:
        if self._next and not self._is_resuming:
            # The last pass was left early.
            self._epoch, self._next = self._epoch + 1, 0
        self._is_resuming = False
        return self._epoch_from(self._seed, self._epoch, self._next)

    def _epoch_from(self, seed: int, epoch: int, first: int) -> Iterator[Batch]:
        order = self._seeds[shuffled(len(self._seeds), key_of(seed, epoch))] if self._shuffle else self._seeds
        own, count, size = order[self._rank :: self._ranks], len(self), self._batch_size
        # The context says which worker this is, if it is one.
        aside, context = self._kind.aside(), contextvars.copy_context()

        def make(number: int) -> tuple[Batch, Any]:
            # A rank with one seed more than another has it in its last batch.
            seeds = own[number * size : (number + 1) * size if number + 1 < count else None].copy()
            with aside():
                return self._make(seeds, key_of(seed, epoch, self._rank, number))

        with ThreadPoolExecutor(1, "wg-loader") as thread:
            ahead: collections.deque[Future[tuple[Batch, Any]]] = collections.deque()
            numbers = iter(range(first, count))
            try:
                for number in range(first, count):
                    ahead.extend(
                        thread.submit(context.run, make, n)
                        for n in itertools.islice(numbers, self._prefetch + 1 - len(ahead))
                    )
                    batch = self._hand_over(*ahead.popleft().result())
                    self._epoch, self._next = (epoch, number + 1) if number + 1 < count else (epoch + 1, 0)
                    yield batch
            finally:
                thread.shutdown(cancel_futures=True)

    def _make(self, seeds: Any, key: Any) -> tuple[Batch, Any]:
        """A batch, and the versions of the tables that it was read from."""
        versions, features = self._versions(), self._features
        found = sample(self._index, self._kind.give(seeds), self._recipe, key, are_positions=True)
        batch = Batch(found, features.rows(found.positions) if features else found.positions, None, None)
        # The steps that come between would leave the rows of a table that is being trained stale.
        if features and features.is_trained:
            return batch, None
        self._read(batch)
        return batch, versions

    def _versions(self) -> list[tuple[int, ...]]:
        return [table.versions() for table in (self._features, self._labels) if table]

    def _read(self, batch: Batch) -> None:
        batch.x = self._features and self._features.tensor.gather(batch.rows)
        batch.y = self._labels and self._labels.gather(batch.positions[: batch.batch_size])

    def _hand_over(self, batch: Batch, versions: Any) -> Batch:
        check_run()
        self._kind.adopt([array for array in (batch.positions, batch.rows, batch.x, batch.y) if array is not None])
        if versions != self._versions():
            self._read(batch)
        return batch
