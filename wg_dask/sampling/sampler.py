"""Run the hops of one sample over an index.

If the kernels can reach the whole topology and the sample's bound fits, scratch is sized by that bound and the
launches are recorded for the batches that follow. Otherwise each hop waits for its true size, and fetches what it
needs of the arrays that are out of reach.
"""

import contextlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from wg_dask.ops.counts import whole_number
from wg_dask.ops.interchange import Kind, kind_of
from wg_dask.runtime import machine
from wg_dask.runtime.errors import ArgumentError, BudgetError, LimitError, PositionError
from wg_dask.sampling.index import Index
from wg_dask.sampling.sample import Sample, has_ids
from wg_dask.sampling.topology import Arrays, gather_runs
from wg_kernels import lookup
from wg_kernels.compiler.recording import Recording, size_class
from wg_kernels.language import Array
from wg_kernels.sampling.draws import MOST_IN_ROUNDS
from wg_kernels.sampling.hops import Hops
from wg_kernels.sampling.numbering import UNSEEN
from wg_kernels.sampling.result import ITEM_ROOM, items_needed, suits
from wg_kernels.sampling.tally import EDGES, FAULT, NODES, STRIDE
from wg_kernels.targets import Target
from wg_kernels.targets.base import Tape, address_of, to_numpy

MOST_HOPS = 1000
EDGE_BYTES = 64
"""The scratch for each edge of a sample, with its share of the vertices', and of the result."""
MOST_PLANS = 4
MOST_BOUND = {"cpu": 1 << 16, "gpu": 1 << 28}
"""Past so many edges, running kernels for the bound costs more than waiting for the true size."""
HEADROOM = 1.1
"""The room for a result, over the size of the one before."""
INT64 = np.dtype(np.int64)


class Recipe(NamedTuple):
    fanouts: tuple[int, ...]
    only_new: bool
    inward: bool

    @classmethod
    def check(cls, fanouts: Any, expand: str, direction: str) -> "Recipe":
        listed = tuple(fanouts) if hasattr(fanouts, "__iter__") else (fanouts,)
        if len(listed) > MOST_HOPS:
            raise LimitError(f"fanouts has {len(listed):,} hops, and the limit is {MOST_HOPS:,}")
        if expand not in ("all", "new"):
            raise ArgumentError(f"expand must be 'all' or 'new', not {expand!r}")
        sizes = tuple([whole_number(k, "each of fanouts", -1) for k in listed])
        return cls(tuple([k if k < UNSEEN else -1 for k in sizes]), expand == "new", direction == "in")


@dataclass
class _Plan:
    hops: Hops
    draw: Tape
    finish: Tape


class _Reach(NamedTuple):
    """What a target holds for all the samples of an index."""

    arrays: Arrays
    ids: Array
    directory: lookup.Directory | None
    numbers: Array


def sample(
    index: Index, seeds: Any, recipe: Recipe, key: np.uint64, origin: int = 0, are_positions: bool = False
) -> Sample:
    """``origin`` is the place of the first seed among all that share the key."""
    kind = kind_of(seeds)
    if kind.on_gpu or index.target.name == "cpu" or _integers(seeds) is None:
        return _sample(index, kind, seeds, recipe, key, origin, are_positions)
    with index.working_on(index.target):
        moved = index.target.xp.asarray(kind.take(seeds))
    # Only for arrays that are where the kernels run can their launches be recorded.
    found = _sample(index, kind_of(moved), moved, recipe, key, origin, are_positions)
    return Sample(kind.give(found._data[: found._used]), found._tally, index.vertices, recipe.inward)


def _integers(seeds: Any) -> Array:
    """The seeds as kernels take them, if they are such an array."""
    given = kind_of(seeds).take(seeds) if hasattr(seeds, "shape") else None
    return given if given is not None and given.ndim == 1 and given.dtype in (np.int32, np.int64) else None


def _sample(
    index: Index, kind: Kind, seeds: Any, recipe: Recipe, key: np.uint64, origin: int, are_positions: bool
) -> Sample:
    operand, label = kind.operand(seeds), None
    if operand and len(operand[1]) == 1 and operand[1][0]:
        label = recipe, kind, operand[0], are_positions, size_class(operand[1][0])
    with index.lock:
        if (plan := index.kept.get(label)) and (found := _replay(index, plan, recipe, kind, operand, key, origin)):
            return found
        arguments = index, seeds, recipe, key, origin, are_positions, kind, label
        if index.target.name == "gpu":
            # A sample too large for the device is the same on the CPU.
            with contextlib.suppress(MemoryError):
                return _Run(index.target, *arguments).sample()
        return _Run(machine.cpu(), *arguments).sample()


def _replay(
    index: Index, plan: _Plan, recipe: Recipe, kind: Kind, seeds: Any, key: np.uint64, origin: int
) -> Sample | None:
    draw, finish, stream, kept = plan.draw, plan.finish, kind.stream(), index.kept
    # Should this be interrupted, the scratch is left half used, and must not be used again.
    index.kept = {}
    if not draw.start(count := seeds[1][0], (seeds[3], count, key, origin), stream):
        index.kept = kept
        return None

    def write(items: int) -> Any:
        data, out = kind.empty((ITEM_ROOM * items,), INT64)
        finish.start(items, out[3:], stream)
        return data

    try:
        # A GPU is still drawing, so these counts are the last sample's, which make a good guess.
        shape = len(recipe.fanouts), has_ids(index.vertices)
        guess = math.ceil(items_needed(plan.hops.seen.tolist(), *shape) * HEADROOM)
        data = write(guess)
        draw.wait()
        if (tally := plan.hops.seen.tolist())[FAULT]:
            return None
        if not suits(guess, needed := int(items_needed(tally, *shape))):
            data = write(needed)
        found = Sample(data, tally, index.vertices, recipe.inward)
    except BaseException:
        draw.wait()
        raise
    finally:
        finish.wait()
    index.kept = kept
    return found


@dataclass
class _Run:
    target: Target
    index: Index
    seeds: Any
    recipe: Recipe
    key: np.uint64
    origin: int
    are_positions: bool
    kind: Kind
    label: Any

    def sample(self) -> Sample:
        index, kept = self.index, self.index.kept
        index.kept = {}
        with index.working_on(self.target):
            self.reach = kept.get(self.target) or self._reach()
            self.hops = Hops(self.target, self.reach.numbers, self.recipe.fanouts, self.recipe.only_new)
            draw = self._draw()
            tally = self.hops.seen.tolist()
            if tally[FAULT]:
                if not self.are_positions:
                    index.vertices.positions(self.seeds, "seeds")
                raise PositionError(
                    f"a node is not the position of one of the graph's {index.vertices.count:,} vertices"
                )
            data, finish = self._finish(tally, recorded=bool(draw))
        kept[self.target] = self.reach
        if draw and finish:
            plans = [label for label, value in kept.items() if isinstance(value, _Plan)]
            for label in plans[: max(len(plans) + 1 - MOST_PLANS, 0)]:
                del kept[label]
            kept[self.label] = _Plan(self.hops, draw, finish)
        index.kept = kept
        return Sample(data, tally, index.vertices, self.recipe.inward)

    def _reach(self) -> _Reach:
        target, vertices = self.target, self.index.vertices
        ids = vertices.column.values.get(target) if has_ids(vertices) else None
        directory = vertices.table.extras["directory"].get(target) if has_ids(vertices) else None
        numbers = target.xp.full(vertices.count, UNSEEN, np.int32)
        return _Reach(self.index.topology.reachable(target), ids, directory, numbers)

    def _bounds(self, seeds: int) -> list[tuple[int, int]] | None:
        """The most centres and edges of each hop, if scratch of that size is worth having."""
        topology, bounds, nodes, centres = self.index.topology, [], seeds, seeds
        for k in self.recipe.fanouts:
            bounds.append((centres, min(centres * k, topology.arcs + seeds * k)))
            new = min(bounds[-1][1], topology.vertices)
            nodes = min(nodes + new, seeds + topology.vertices)
            centres = new if self.recipe.only_new else nodes
        most = min(MOST_BOUND[self.target.name], self.index.workspace // EDGE_BYTES)
        fits = -1 not in self.recipe.fanouts and seeds + sum(map(sum, bounds)) <= most
        return bounds if fits and self.reach.arrays.is_whole else None

    def _draw(self) -> Tape | None:
        target, hops, vertices = self.target, self.hops, self.index.vertices
        given = _integers(self.seeds)
        as_given = given is not None and vertices.count and (self.are_positions or vertices.fit_int64)
        seeds = target.asarray(given if as_given else vertices.positions(self.seeds, "seeds"))
        count, most = len(seeds), size_class(len(seeds))
        bounds, scalars = self._bounds(most), (np.int64(count), self.key, np.int64(self.origin))
        if bounds is None:
            most = count
            self._check_size(count)
        edges, centres = sum(e for _, e in bounds or ()), [c for c, _ in bounds or ()]
        hops.reserve(nodes=most + edges, spans=2 * max(centres, default=0), offsets=sum(centres) + len(centres))
        self._reserve_edges(edges)
        is_recorded = bounds is not None and self.label and as_given and address_of(seeds) == address_of(given)
        with Recording(target, count, [seeds], scalars) if is_recorded else contextlib.nullcontext() as recording:
            directory = self.reach.directory if as_given and not self.are_positions else None
            hops.begin(seeds, most, scalars, self.reach.ids, directory)
            hops.expect(bounds or ())
            for hop in range(len(self.recipe.fanouts)):
                self._hop(hop, bounds[hop] if bounds else None)
        target.wait()
        return recording.tape() if recording else None

    def _reserve_edges(self, edges: int) -> None:
        races = self.index.topology.running and max(self.recipe.fanouts, default=0) > MOST_IN_ROUNDS
        self.hops.reserve(arcs=edges, centres=edges, ends=edges, times=edges if races else 0)

    def _check_size(self, size: int) -> None:
        where = self.index.settings
        budget = where.host_memory if self.target.name == "cpu" else where.device_memory
        if size >= UNSEEN // 2:
            raise LimitError(f"the sample has {size:,} edges and vertices, and the limit is 2**30: use fewer seeds")
        if size * EDGE_BYTES > budget:
            raise BudgetError(
                f"the sample needs {format_bytes(size * EDGE_BYTES)}, but the host budget is {format_bytes(budget)}: "
                "use fewer seeds or smaller fanouts, or raise wg-dask.host-memory"
            )

    def _hop(self, hop: int, bound: tuple[int, int] | None) -> None:
        hops, reach, topology, xp = self.hops, self.reach.arrays, self.index.topology, self.target.xp
        (centres, edges), done, indptr, indices = bound or (0, 0), 0, reach.indptr, reach.indices
        if not bound:
            self.target.wait()
            nodes, done, listed = hops.seen[NODES + STRIDE * hop :][:STRIDE].tolist()
            first = int(hops.seen[NODES + STRIDE * (hop - 1)]) if hop and self.recipe.only_new else 0
            centres = nodes - first
            hops.reserve(spans=2 * centres, offsets=listed + centres + 1)
            if indptr is None:
                indptr = topology.indptr.gather((hops.nodes[first:nodes, None] + xp.arange(2)).ravel())
        totals = hops.measure(hop, centres, indptr, reach.indptr is None)
        if not bound:
            edges = totals.read()
            self._check_size(nodes + done + edges)
            hops.reserve(nodes=nodes + edges)
            self._reserve_edges(done + edges)
        hops.place(hop, totals, edges, topology.running is not None)
        if topology.running and self.recipe.fanouts[hop] > 0:
            self._draw_weighted(hop, centres)
        if indices is None:
            indices = topology.indices.gather(hops.arcs[done : done + edges])
        hops.number(hop, edges, indices, reach.indices is None)

    def _draw_weighted(self, hop: int, centres: int) -> None:
        hops, xp, running = self.hops, self.target.xp, self.index.topology.running
        if self.reach.arrays.running is not None:
            return hops.draw_weighted(hop, centres, self.reach.arrays.running)
        assert running is not None
        starts, degrees = hops.spans[: 2 * centres].reshape(-1, 2).T
        chosen = xp.flatnonzero(degrees > self.recipe.fanouts[hop])
        batches = to_numpy(degrees[chosen].cumsum()) // max(self.index.workspace // EDGE_BYTES, 1)
        for some in xp.split(chosen, (np.flatnonzero(np.diff(batches)) + 1).tolist()):
            sizes = degrees[some] + 1
            rows = gather_runs(running, self.target, starts[some], sizes).view(np.uint64)
            hops.draw_weighted(hop, len(some), rows, some, sizes.cumsum() - sizes)

    def _finish(self, tally: list[int], recorded: bool) -> tuple[Any, Tape | None]:
        target, hops, edge_ids = self.target, self.hops, self.index.topology.edge_ids
        if edge_ids and self.reach.arrays.edge_ids is None:
            arcs = hops.arcs[: tally[-STRIDE + EDGES - NODES]]
            arcs[:] = edge_ids.gather(arcs)
        size = ITEM_ROOM * int(items_needed(tally, len(self.recipe.fanouts), has_ids(self.index.vertices)))
        data, _ = self.kind.empty((size,), INT64)
        out = self.kind.take(data)
        if not isinstance(out, target.array_type):
            out = target.xp.empty(size, INT64)
            hops.finish(self.reach.ids, self.reach.arrays.edge_ids, out)
            return self.kind.give(out), None
        with Recording(target, size // ITEM_ROOM, [out]) as recording:
            hops.finish(self.reach.ids, self.reach.arrays.edge_ids, out)
        return data, recording.tape() if recorded else None
