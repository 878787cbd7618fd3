"""Disjoint sets that many threads merge at once. A parent is never larger than its child, so a root is the least
member of its set, in whatever order the merges ran."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_kernels.codegen import Code, Writer
from wg_kernels.compiler.kernel import kernel
from wg_kernels.fold import hole
from wg_kernels.language import Array, In, Out, compare_swap, fresh, helper, items, lane, lane_bits
from wg_kernels.pieces import Plan
from wg_kernels.targets import Target
from wg_kernels.terms import Term

absorb = hole


@helper
def root_of(parents: Array, vertex: int) -> int:
    """It halves the path. That needs no atomic, since any ancestor will do as a parent."""
    at = np.int64(vertex)
    parent = np.int64(fresh(parents, at))
    while parent != at:
        above = np.int64(fresh(parents, parent))
        if above != parent:
            parents[at] = above
        at = parent
        parent = above
    return at  # type: ignore[return-value]


@helper
def unite(parents: Array, one: int, other: int) -> None:
    # Most arcs lie within a set whose members already have one parent, which cached copies are enough to see.
    if parents[np.uint64(one)] != parents[np.uint64(other)]:
        left = root_of(parents, one)
        right = root_of(parents, other)
        while left != right:
            high = max(left, right)
            right = min(left, right)
            left = right if compare_swap(parents, high, high, right) == high else root_of(parents, high)


@kernel
def _unite_arcs(
    starts: In[np.int64], sizes: In[np.int32], segments: In[np.int32], parents: Out[np.int32], *operands: Any
) -> None:
    for piece in items():
        segment = np.int64(segments[piece])
        for element in range(starts[piece] + lane(), starts[piece] + sizes[piece], 1 << lane_bits()):
            absorb(segment, element, parents)


@kernel
def _unite_forests(others: In[np.int32], parents: Out[np.int32]) -> None:
    for i in items():
        unite(parents, i, others[i])


@kernel
def _find_roots(parents: Out[np.int32], found: Out[np.int32]) -> None:
    for i in items():
        found[i] = root_of(parents, i)


def uniting_code(one: Term, other: Term, guards: Sequence[Term]) -> Code:
    writer = Writer()
    writer.hole("absorb")
    writer.guard(guards)
    writer.line(f"unite(parents, {writer.value(one)}, {writer.value(other)})")
    return writer.code()


def unite_arcs(target: Target, parents: Array, plan: Plan, code: Code, inputs: Any) -> None:
    launch = code.launcher(_unite_arcs, inputs)
    for lanes, work, *pieces in plan.batches:
        launch(target, len(pieces[0]), *pieces, parents, lanes=lanes, work=work)


def unite_forests(target: Target, parents: Array, others: Array) -> None:
    _unite_forests(target, len(parents), others, parents)


def roots(target: Target, parents: Array) -> Array:
    found = target.xp.empty_like(parents)
    _find_roots(target, len(parents), parents, found)
    return found
