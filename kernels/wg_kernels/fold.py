"""The loop behind every reduction and map: fold each segment's elements into one state."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from wg_kernels.codegen import Writer, bound
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, is_serial, items, lane, lane_bits, steps
from wg_kernels.pieces import Batch, Plan, plan_pieces
from wg_kernels.reducers import Reducer, componentwise
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, Operand, Term, cast, load, scalar, variable

NOTHING = componentwise((), ())
STRIDE, SHORT = 8, 16
AHEAD = 512
"""How many elements ahead a CPU fetches what it reads in order. Among random reads its own prefetcher falls behind."""


class Store(NamedTuple):
    """``array[at] = value`` for each element."""

    array: Array | Operand
    value: Term
    at: Term = ELEMENT
    update: str | None = None
    """Instead of assigning: an atomic such as ``fetch_add``, for when elements share a place."""


def hole(*variables: Any) -> Any:
    """A statement or a condition that generated code replaces. Its arguments show what that code may use."""


start = absorb = look_ahead = set_aside = commit = gathers = reduces = hole
# Each of the first three fetches another state, which the last takes in.
recall = ask_lane = resume = merge = hole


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
        start()
        if is_serial() and gathers():
            stop = first + sizes[piece]
            at = first + (sizes[piece] & (STRIDE - 1))
            for element in range(first, at):
                absorb(segment, element)
            while at < stop:
                look_ahead(at)
                # A stride is folded by itself, so that it need not wait for the one before.
                set_aside()
                for step in range(STRIDE):
                    element = at + step
                    absorb(segment, element)
                recall()
                merge()
                at += STRIDE
        elif is_serial() and reduces():
            at = first
            look_ahead(at)
            # Short pieces would mispredict the branches that pick among a vectorised loop's versions.
            at += sizes[piece] & (SHORT - 1)
            for element in range(first, at):
                absorb(segment, element)
            for element in range(at, first + sizes[piece]):
                absorb(segment, element)
        else:
            # A counted loop, which the compilers can unroll.
            for step in steps((sizes[piece] - lane() + (1 << lane_bits()) - 1) >> lane_bits()):
                element = first + (step << lane_bits())
                absorb(segment, element)
        for level in range(lane_bits()):
            ask_lane(level)
            merge()
        if lane() == 0:
            place = np.uint64(piece if spilling else segment)
            if placing:
                place = np.uint64(places[place])
            if resuming:
                resume(place)
                merge()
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
        state, other, earlier = (
            [variable(f"{letter}{i}", v.dtype) for i, v in enumerate(reducer.identity)] for letter in "soe"
        )
        identity = [scalar(v, v.dtype) for v in reducer.identity]

        def fetch(sources: Sequence[str]) -> None:
            for term, source in zip(other, sources, strict=True):
                writer.line(f"{term.payload} = {source}")

        writer.hole("start")
        writer.assign(state, identity)
        writer.hole("absorb")
        writer.guard(guards)
        writes = [(writer.value(cast(s.at, np.uint64)), writer.value(cast(s.value, s.array.dtype))) for s in stores]
        fetch([writer.value(cast(value, s.dtype)) for value, s in zip(values, state, strict=True)])
        writer.assign(state, merged := reducer.combine(state, other))
        for store, array, (at, value) in zip(stores, stored, writes, strict=True):
            writer.line(f"{store.update}({array}, {at}, {value})" if store.update else f"{array}[{at}] = {value}")
        for name, holds in {"gathers": writer.gathers, "reduces": bool(state) and not stores}.items():
            writer.hole(name)
            writer.line(str(holds))
        writer.hole("look_ahead")
        for array in writer.streamed:
            writer.line(f"prefetch({array}, at + {AHEAD})")
        writer.hole("set_aside")
        writer.assign([*earlier, *state], [*state, *identity])
        writer.hole("recall")
        fetch([e.payload for e in earlier])
        writer.hole("ask_lane")
        fetch([f"exchange({s.payload}, 1 << level)" for s in state])
        writer.hole("resume")
        fetch([f"{output}[place]" for output in outputs])
        writer.hole("merge")
        writer.assign(state, merged)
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
