"""Combine states that share a key, by sorting the keys. It takes any reducer."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.arrays import bits_for, differs, run_offsets, take
from wg_kernels.fold import Fold, nth, state_loads
from wg_kernels.language import Array
from wg_kernels.pieces import Plan, plan_pieces
from wg_kernels.reducers import Reducer
from wg_kernels.targets import Target
from wg_kernels.terms import ELEMENT, load


class Groups(NamedTuple):
    """Which elements share each key. It depends on the keys alone, so many reductions can use it."""

    keys: Array
    """The distinct keys, rising."""
    order: Array
    plan: Plan


def group(target: Target, keys: Array, bound: int) -> Groups:
    """Group int64 keys in ``range(bound)``."""
    ordered, order = target.sort_with_order(keys.view(np.uint64), bits_for(bound))
    offsets = run_offsets(target, differs(target, ordered))
    return Groups(take(target, ordered, offsets[:-1]).view(np.int64), order, plan_pieces(target, offsets))


@functools.lru_cache(maxsize=256)
def _combining(reducer: Reducer, order: np.dtype[Any]) -> Fold:
    return Fold(state_loads(reducer, load(nth(-1, order), ELEMENT)), reducer)


def combine(target: Target, groups: Groups, states: Sequence[Array], reducer: Reducer) -> list[Array]:
    """One state for each of ``groups.keys``."""
    merged = reducer.empty(target, len(groups.keys))
    _combining(reducer, groups.order.dtype)(target, groups.plan, merged, [*states, groups.order], resuming=False)
    return merged


def reduce_sparse(target: Target, keys: Array, bound: int, states: Sequence[Array], reducer: Reducer) -> list[Array]:
    """The distinct keys and their states, for when most occur once: only the repeats are planned and folded."""
    xp = target.xp
    ordered, order = target.sort_with_order(keys.view(np.uint64), bits_for(bound))
    first = differs(target, ordered)
    leaders, repeats = order[first], xp.flatnonzero(~first)
    merged = [take(target, state, leaders) for state in states]
    if len(repeats):
        runs = (repeats - xp.arange(1, len(repeats) + 1)).astype(np.int32)
        offsets = run_offsets(target, differs(target, runs))
        plan = plan_pieces(target, offsets, names=take(target, runs, offsets[:-1]))
        _combining(reducer, order.dtype)(target, plan, merged, [*states, take(target, order, repeats)])
    return [ordered[first].view(np.int64), *merged]
