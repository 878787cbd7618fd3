"""The loop behind every reduction and map: fold each segment's elements into one state."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.arrays import map_arrays
from wg_kernels.codegen import Writer
from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import Array, In, items, lane, lane_bits
from wg_kernels.pieces import Batch, Plan, plan_pieces
from wg_kernels.reducers import Reducer, componentwise
from wg_kernels.targets import Target, get_target
from wg_kernels.terms import ELEMENT, SEGMENT, Term, cast, load, scalar, variable, where

NOTHING = componentwise((), ())
_PIECE, _SPILLING = variable("piece", np.int64), variable("spilling", np.bool_)


class Store(NamedTuple):
    """``array[at] = value`` for each element."""

    array: Array
    value: Term
    at: Term = ELEMENT


def hole(*variables: Any) -> None:
    """A statement that generated code replaces. Its arguments show what that code may use."""


start = absorb = merge_lanes = commit = hole


@kernel
def fold_pieces(
    starts: In[np.int64], sizes: In[np.int32], segments: In[np.int32], spilling: bool, *operands: Any
) -> None:
    for piece in items():
        segment = np.int64(segments[piece])
        first = starts[piece] + lane()
        start()
        # A counted loop, which the compilers unroll to keep several loads in flight.
        for step in range((sizes[piece] - lane() + (1 << lane_bits()) - 1) >> lane_bits()):
            element = first + (step << lane_bits())
            absorb(segment, element)
        for level in range(lane_bits()):
            merge_lanes(level)
        if lane() == 0:
            commit(segment, piece, spilling)


def fold(
    target: Target,
    plan: Plan,
    values: Sequence[Term] = (),
    reducer: Reducer = NOTHING,
    into: Sequence[Array] = (),
    *,
    place: Term = SEGMENT,
    guards: Sequence[Term] = (),
    stores: Sequence[Store] = (),
) -> None:
    """Combine the ``values`` of each segment's elements with the state at ``into[...][place]``.

    Elements that fail a guard are skipped; the others also make the ``stores``. No two segments may
    share a place: that is what spares the kernel any atomics.
    """
    writer = Writer()
    outputs = [writer.operand(array, written=True) for array in into]
    stored = [writer.operand(store.array, written=True) for store in stores]
    state = [variable(f"s{i}", v.dtype) for i, v in enumerate(reducer.identity)]
    other = [variable(f"o{i}", v.dtype) for i, v in enumerate(reducer.identity)]

    def merge_with(sources: Sequence[str]) -> None:
        for term, source in zip(other, sources, strict=True):
            writer.line(f"{term.payload} = {source}")
        writer.assign(state, reducer.combine(state, other))

    writer.hole("start")
    writer.assign(state, [scalar(v, v.dtype) for v in reducer.identity])
    writer.hole("absorb")
    writer.guard(guards)
    writes = [
        f"{name}[{writer.value(cast(store.at, np.uint64))}] = {writer.value(cast(store.value, store.array.dtype))}"
        for name, store in zip(stored, stores, strict=True)
    ]
    merge_with([writer.value(cast(value, s.dtype)) for value, s in zip(values, state, strict=True)])
    for line in writes:
        writer.line(line)
    writer.hole("merge_lanes")
    merge_with([f"exchange({s.payload}, 1 << level)" for s in state])
    writer.hole("commit")
    at = writer.value(cast(where(_SPILLING, _PIECE, place), np.uint64))
    merge_with([f"{output}[{at}]" for output in outputs])
    for output, s in zip(outputs, state, strict=True):
        writer.line(f"{output}[{at}] = {s.payload}")

    compiled, rest = fold_pieces.filled(writer.filling()), writer.arguments[len(into) :]

    def launch(batch: Batch, spilling: bool, arrays: Sequence[Array]) -> None:
        lanes, work, *pieces = batch
        compiled(target, len(batch.starts), *pieces, spilling, *arrays, *rest, lanes=lanes, work=work)

    # A hub's pieces each leave a state of their own, and a smaller fold combines those.
    spilled = []
    if plan.hubs is not None:
        spilled = reducer.blank(target, len(plan.hubs.starts))
        launch(plan.hubs, True, spilled)
    for batch in plan.whole:
        launch(batch, False, into)
    if plan.gather is not None and spilled:
        fold(target, plan.gather, [load(array, ELEMENT) for array in spilled], reducer, into, place=place)


@functools.lru_cache(maxsize=256)
def one_segment(target: Target, count: int) -> Plan:
    """The plan for ``count`` elements in a row. It is small, so the host makes it without a wait."""
    return map_arrays(target.asarray, plan_pieces(get_target("cpu"), np.array([0, count]), target.name))


def evaluate(
    target: Target, count: int, terms: Sequence[Term], values: Sequence[Term] = (), reducer: Reducer = NOTHING
) -> tuple[list[Array], list[Array]]:
    """In one pass over ``count`` elements: an array of each term, and the reduction of ``values``."""
    arrays, state = [target.xp.empty(count, term.dtype) for term in terms], reducer.blank(target, 1)
    fold(target, one_segment(target, count), values, reducer, state, stores=[*map(Store, arrays, terms)])
    return arrays, state


def merge_at(target: Target, into: Sequence[Array], places: Array, states: Sequence[Array], reducer: Reducer) -> None:
    """Combine each of ``states`` with the one at its place, which no other shares."""
    at = load(places, ELEMENT)
    merged = reducer.combine([load(array, at) for array in into], [load(array, ELEMENT) for array in states])
    stores = [Store(array, value, at) for array, value in zip(into, merged, strict=True)]
    fold(target, one_segment(target, len(places)), stores=stores)
