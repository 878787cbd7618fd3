"""Reduce elements whose key changes within a segment, in a hash table that grows with the keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wg_kernels import codegen
from wg_kernels.arrays import bits_for, take
from wg_kernels.by_key import combine, group, reduce_sparse
from wg_kernels.compiler.kernel import kernel
from wg_kernels.fold import Fold, Store, hole
from wg_kernels.language import Array, In, Out, atomic_claim, helper, items, lane, lane_bits, replica
from wg_kernels.pieces import Plan
from wg_kernels.reducers import Reducer
from wg_kernels.targets import Target
from wg_kernels.terms import Term, apply, cast, scalar

FIRST_BITS = 20
FEWEST_BITS = 8
GROWTH_BITS = 2
MOST_PROBES = 64
SPARSE_SHARE = 8
"""Sorting beats a table that has a slot for this part of the elements."""
GOLDEN = np.uint64(0x9E3779B97F4A7C15)

absorb = hole


@helper
def first_slot(key: int, bits: int) -> int:
    mixed = np.uint64(key) * GOLDEN
    mixed = (mixed ^ (mixed >> np.uint64(32))) * GOLDEN
    return np.int64(mixed >> np.uint64(64 - bits))  # type: ignore[return-value]


@helper
def claim_slot(table: Array, region: int, bits: int, direct: bool, key: int) -> int:
    """The key's slot in the region's ``2**bits``, or -1 if full. A ``direct`` key is its own slot."""
    slot = key if direct else first_slot(key, bits)
    for probe in range(MOST_PROBES):
        at = region + ((slot + probe) & ((1 << bits) - 1))
        if atomic_claim(table, at, key) == key:
            return at
    return -1


@kernel
def scatter_pieces(
    starts: In[np.int64],
    sizes: In[np.int32],
    segments: In[np.int32],
    table: Out[np.int64],
    bits: int,
    direct: bool,
    overflow: Out[np.int32],
    *operands: Any,
) -> None:
    for piece in items():
        if overflow[0] == 0:
            segment = np.int64(segments[piece])
            region = replica() << bits
            for element in range(starts[piece] + lane(), starts[piece] + sizes[piece], 1 << lane_bits()):
                absorb(segment, element, region, table, direct)


def reduce_in_table(
    target: Target,
    plan: Plan,
    key: Term,
    bound: int,
    values: Sequence[Term],
    reducer: Reducer,
    guards: Sequence[Term],
    most_slots: int,
    inputs: Any = None,
    elements: int = 0,
) -> tuple[Array, list[Array]]:
    """The distinct keys, which lie in ``range(bound)``, rising, and the state of each.

    The table starts small and grows. Once it would pass ``most_slots``, the keys are taken a range at a time.
    Given the number of ``elements``, which the plan must cover, it sorts them instead if few share a key.
    """
    xp, most_bits = target.xp, max(most_slots.bit_length() - 1, FEWEST_BITS)
    first_bits = min(FIRST_BITS, most_bits, bits_for(2 * sum(batch.work for batch in plan.batches)))
    pending, parts = [(0, max(bound, 1), first_bits)], []
    while pending:
        low, high, bits = pending.pop()
        direct = bits_for(high - low) <= bits
        bits = min(bits, bits_for(high - low))
        local = cast(apply("subtract", key, scalar(low, np.int64)), np.uint64)
        inside = apply("less", local, scalar(high - low, np.uint64))
        replicas = min(target.replicas(1 << bits), 1 << (most_bits - bits))
        found = _fill_table(target, plan, local, values, reducer, [*guards, inside], bits, direct, replicas, inputs)
        if found is not None:
            groups = group(target, found[0], high - low)
            parts.append([groups.keys + low, *combine(target, groups, found[1], reducer)])
        elif 0 < elements <= SPARSE_SHARE << (bits + GROWTH_BITS) and not parts and not pending:
            parts = _by_sorting(target, plan, elements, key, bound, values, reducer, guards, most_slots, inputs)
        elif bits < most_bits:
            pending.append((low, high, min(bits + GROWTH_BITS, most_bits)))
        else:
            pending += [((low + high) // 2, high, bits), (low, (low + high) // 2, bits)]
    keys, *states = parts[0] if len(parts) == 1 else (xp.concatenate(column) for column in zip(*parts, strict=True))
    return keys, states


def _by_sorting(
    target: Target,
    plan: Plan,
    elements: int,
    key: Term,
    bound: int,
    values: Sequence[Term],
    reducer: Reducer,
    guards: Sequence[Term],
    most: int,
    inputs: Any,
) -> list[list[Array]]:
    """The keys and states of rising ranges of keys, each of which has at most so many elements if it can."""
    xp = target.xp
    keys, states = xp.full(elements, -1, np.int64), [xp.empty(elements, value.dtype) for value in reducer.identity]
    Fold(guards=guards, stores=[*map(Store, [keys, *states], [key, *values])])(target, plan, inputs=inputs)
    pending, parts = [(0, bound)], []
    while pending:
        low, high = pending.pop()
        inside = (keys >= low) & (keys < high)
        if high - low > 1 and int(xp.count_nonzero(inside)) > most:
            pending += [((low + high) // 2, high), (low, (low + high) // 2)]
        else:
            chosen = xp.flatnonzero(inside)
            some_keys, *some_states = (take(target, array, chosen) for array in (keys, *states))
            del chosen
            parts.append(reduce_sparse(target, some_keys, high, some_states, reducer))
    return parts


def _fill_table(
    target: Target,
    plan: Plan,
    key: Term,
    values: Sequence[Term],
    reducer: Reducer,
    guards: Sequence[Term],
    bits: int,
    direct: bool,
    replicas: int,
    inputs: Any,
) -> tuple[Array, list[Array]] | None:
    """The keys and states in ``replicas`` tables of ``2**bits`` slots, or None if they do not fit."""
    assert reducer.ufuncs is not None, "a table needs a reducer that can be applied atomically"
    xp = target.xp
    table, overflow = xp.full(replicas << bits, -1, np.int64), xp.zeros(1, np.int32)
    states = reducer.blank(target, len(table))
    writer = codegen.Writer()
    writer.hole("absorb")
    writer.guard(guards)
    writer.line(f"at = claim_slot(table, region, bits, direct, {writer.value(cast(key, np.int64))})")
    updates = [
        f"atomic_{ufunc}({writer.operand(state, written=True)}, at, {writer.value(cast(value, state.dtype))})"
        for ufunc, state, value in zip(reducer.ufuncs, states, values, strict=True)
    ]
    for line in ["if at < 0:", "    overflow[0] = 1", "    break", *updates]:
        writer.line(line)
    launch = writer.code().launcher(scatter_pieces, inputs)
    for lanes, work, *pieces in plan.batches:
        launch(
            target, len(pieces[0]), *pieces, table, bits, direct, overflow, lanes=lanes, replicas=replicas, work=work
        )
    if overflow[0]:
        return None
    used = xp.flatnonzero(table >= 0)
    return take(target, table, used), [take(target, state, used) for state in states]
