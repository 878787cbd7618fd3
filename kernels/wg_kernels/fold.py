"""The loop behind every reduction and map: fold each segment's elements into one state."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from wg_kernels.codegen import Writer, bound
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, items, lane, lane_bits, steps
from wg_kernels.pieces import Batch, Plan, plan_pieces
from wg_kernels.reducers import Reducer, componentwise
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, Operand, Term, cast, gathers, load, scalar, variable

NOTHING = componentwise((), ())


class Store(NamedTuple):
    """``array[at] = value`` for each element."""

    array: Array | Operand
    value: Term
    at: Term = ELEMENT
    update: str | None = None
    """Instead of assigning: an atomic such as ``fetch_add``, for when elements share a place."""


def hole(*variables: Any) -> None:
    """A statement that generated code replaces. Its arguments show what that code may use."""


start = absorb = merge_lanes = resume = commit = hole


@kernel
def fold_pieces(
    starts: In[np.int64],
    sizes: In[np.int32],
    segments: In[np.int32],
    spilling: bool,
    resuming: bool,
    placing: bool,
    places: In[np.int32],
    *operands: Any,
) -> None:
    for piece in items():
        segment = np.int64(segments[piece])
        first = starts[piece] + lane()
        is_light = False
        start()
        # A counted loop, which the compilers can unroll.
        for step in steps((sizes[piece] - lane() + (1 << lane_bits()) - 1) >> lane_bits(), is_light):
            element = first + (step << lane_bits())
            absorb(segment, element)
        for level in range(lane_bits()):
            merge_lanes(level)
        if lane() == 0:
            place = np.uint64(piece if spilling else segment)
            if placing:
                place = np.uint64(places[place])
            if resuming:
                resume(place)
            commit(place)


class Fold:
    """The code that combines the ``values`` of each segment's elements with that segment's state.

    Elements that fail a guard are skipped; the others also make the ``stores``.
    """

    def __init__(
        self,
        values: Sequence[Term] = (),
        reducer: Reducer = NOTHING,
        guards: Sequence[Term] = (),
        stores: Sequence[Store] = (),
    ) -> None:
        writer = Writer()
        outputs = [writer.operand(nth(i, v.dtype), written=True) for i, v in enumerate(reducer.identity)]
        stored = [writer.operand(store.array, written=True) for store in stores]
        state = [variable(f"s{i}", v.dtype) for i, v in enumerate(reducer.identity)]
        other = [variable(f"o{i}", v.dtype) for i, v in enumerate(reducer.identity)]

        def merge_with(sources: Sequence[str]) -> None:
            for term, source in zip(other, sources, strict=True):
                writer.line(f"{term.payload} = {source}")
            writer.assign(state, reducer.combine(state, other))

        writer.hole("start")
        writer.assign(state, [scalar(v, v.dtype) for v in reducer.identity])
        writer.line(f"is_light = {not (stores or gathers([*values, *guards]))}")
        writer.hole("absorb")
        writer.guard(guards)
        writes = [(writer.value(cast(s.at, np.uint64)), writer.value(cast(s.value, s.array.dtype))) for s in stores]
        merge_with([writer.value(cast(value, s.dtype)) for value, s in zip(values, state, strict=True)])
        for store, array, (at, value) in zip(stores, stored, writes, strict=True):
            writer.line(f"{store.update}({array}, {at}, {value})" if store.update else f"{array}[{at}] = {value}")
        writer.hole("merge_lanes")
        merge_with([f"exchange({s.payload}, 1 << level)" for s in state])
        writer.hole("resume")
        merge_with([f"{output}[place]" for output in outputs])
        writer.hole("commit")
        for output, s in zip(outputs, state, strict=True):
            writer.line(f"{output}[place] = {s.payload}")
        self.reducer, self._arguments = reducer, writer.arguments[len(outputs) :]
        self._kernel = fold_pieces.filled(writer.filling())

    def __call__(
        self,
        target: Target,
        plan: Plan,
        into: Sequence[Array] = (),
        inputs: Any = None,
        places: Array = None,
        resuming: bool = True,
    ) -> None:
        """Update the states ``into``: each segment's own, or the one at its place, which no other shares.

        Only one group of lanes has each segment, so no atomics are needed. Unless ``resuming``, the states of
        the plan's segments are overwritten.
        """
        arguments = bound(self._arguments, inputs)

        def launch(batch: Batch, spilling: bool, states: Sequence[Array], places: Array) -> None:
            lanes, work, *pieces = batch
            placing = (False, batch.segments) if places is None else (True, places)
            given = *pieces, spilling, resuming and not spilling, *placing, *states, *arguments
            self._kernel(target, len(batch.starts), *given, lanes=lanes, work=work)

        # A hub's pieces each leave a state of their own, and a smaller fold combines those.
        spilled = []
        if plan.hubs is not None:
            spilled = self.reducer.empty(target, len(plan.hubs.starts))
            launch(plan.hubs, True, spilled, plan.slots)
        for batch in plan.whole:
            launch(batch, False, into, places)
        if plan.gather is not None and spilled:
            fold_of_states(self.reducer)(target, plan.gather, into, spilled, places, resuming)


def nth(index: int, dtype: DTypeLike) -> Operand:
    """An operand for a launch whose inputs are a list of arrays."""
    return Operand(np.dtype(dtype), operator.itemgetter(index))


def state_loads(reducer: Reducer, at: Term, first: int = 0) -> list[Term]:
    """The state at an index of the arrays that a launch's inputs hold from ``first`` on."""
    return [load(nth(i, v.dtype), at) for i, v in enumerate(reducer.identity, first)]


@functools.lru_cache(maxsize=256)
def fold_of_states(reducer: Reducer) -> Fold:
    """The fold whose elements are states already, and its inputs their arrays."""
    return Fold(state_loads(reducer, ELEMENT), reducer)


# Few, since on a GPU they count against the budget and cannot be evicted.
@functools.lru_cache(maxsize=32)
def one_segment(target: Target, count: int) -> Plan:
    """The plan for ``count`` elements in a row."""
    return plan_pieces(target, np.array([0, count]))


def evaluate(target: Target, count: int, terms: Sequence[Term]) -> list[Array]:
    """An array of each term's value at ``count`` elements."""
    arrays = [target.xp.empty(count, term.dtype) for term in terms]
    Fold(stores=[*map(Store, arrays, terms)])(target, one_segment(target, count))
    return arrays


@functools.lru_cache(maxsize=256)
def _merging(reducer: Reducer) -> Fold:
    at = load(nth(-1, np.int32), ELEMENT)
    held = state_loads(reducer, at)
    merged = reducer.combine(held, state_loads(reducer, ELEMENT, len(held)))
    return Fold(stores=[Store(old.payload, new, at) for old, new in zip(held, merged, strict=True)])


def merge_at(target: Target, into: Sequence[Array], places: Array, states: Sequence[Array], reducer: Reducer) -> None:
    """Combine each of ``states`` with the one at its int32 place, which no other shares."""
    _merging(reducer)(target, one_segment(target, len(places)), inputs=[*into, *states, places])
