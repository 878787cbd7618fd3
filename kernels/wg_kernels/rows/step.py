"""Sum the gradients of each id, and step its row, in one pass.

An id's followers are listed in whatever order threads reached them, so sums are taken in float64, which hides the
order. The list is cut into blocks that are summed side by side beforehand, so that a hot id holds up nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wg_kernels.chance import draw
from wg_kernels.compiler.kernel import Kernel, kernel
from wg_kernels.compiler.recording import Fixed
from wg_kernels.language import (
    Array,
    In,
    Int,
    Out,
    helper,
    is_serial,
    item_count,
    items,
    lane,
    lane_bits,
    prefetch,
    sync_lanes,
)
from wg_kernels.rows.codecs import Codec, decode, settle
from wg_kernels.rows.groups import BAD, HEAD, LISTED, Groups
from wg_kernels.rows.move import Rows, lanes_for, unused
from wg_kernels.targets import Target

ONE = np.float32(1)
F = np.float32
ROWS_AHEAD = 4
"""How far ahead a CPU fetches."""
PREFETCH = 16
"""The float32 values in a cache line."""


@helper
def rule(g: F, first: Array, second: Array, at: Int, a: F, b: F, epsilon: F, unbias_a: F, unbias_b: F) -> F:
    """Update one value's states, and return the direction in which it falls. This one is plain descent."""
    return g


@helper
def counts_steps() -> bool:
    return False


@helper
def _always() -> bool:
    return True


@helper
def adagrad(g: F, first: Array, second: Array, at: Int, a: F, b: F, epsilon: F, unbias_a: F, unbias_b: F) -> F:
    total = first[at] + g * g
    first[at] = total
    return g / (np.sqrt(total) + epsilon)


@helper
def rmsprop(g: F, first: Array, second: Array, at: Int, a: F, b: F, epsilon: F, unbias_a: F, unbias_b: F) -> F:
    mean = a * first[at] + (ONE - a) * g * g
    first[at] = mean
    return g / (np.sqrt(mean) + epsilon)


@helper
def adam(g: F, first: Array, second: Array, at: Int, a: F, b: F, epsilon: F, unbias_a: F, unbias_b: F) -> F:
    m = a * first[at] + (ONE - a) * g
    v = b * second[at] + (ONE - b) * g * g
    first[at] = m
    second[at] = v
    return m * unbias_a / (np.sqrt(v * unbias_b) + epsilon)


class Step(NamedTuple):
    """A row's states lie side by side: ``width`` values each for up to two, and then Adam's two powers."""

    rule: Callable[..., Any]
    lr: F
    decay: F
    """The share of a weight that is added to its gradient."""
    shrink: F
    """The share that is taken off the weight itself."""
    a: F
    b: F
    epsilon: F


@helper
def _sum_listed(gradients: Array, followers: Array, start: Int, stop: Int, width: Int, column: Int) -> np.float64:
    total = np.float64(0)
    for at in range(start, stop):
        total += np.float64(gradients[np.int64(followers[at]) * width + column])
    return total


@kernel
def _sum_blocks(
    gradients: In[F],
    width: int,
    scratch: In[np.int32],
    leaders: In[np.int32],
    starts: In[np.int32],
    followers: In[np.int32],
    bits: int,
    sums: Out[np.float64],
) -> None:
    """For each block, the sum of a run that enters it, and then that of a run that starts in it and leaves."""
    for i in items():
        chunks = 1 + ((width - 1) >> lane_bits())
        if i < chunks * ((np.int64(scratch[LISTED]) + (1 << bits) - 1) >> bits):
            block = i // chunks
            column = ((i - block * chunks) << lane_bits()) + lane()
            first = block << bits
            last = first + (1 << bits)
            if column < width:
                leader = leaders[followers[first]]
                stop = np.int64(starts[leader]) + np.int64(scratch[HEAD + leader])
                if starts[leader] < first:
                    total = _sum_listed(gradients, followers, first, stop if stop < last else last, width, column)
                    sums[2 * block * width + column] = total
                if last < scratch[LISTED]:
                    start = np.int64(starts[leaders[followers[last]]])
                    if start >= first and start < last:
                        total = _sum_listed(gradients, followers, start, last, width, column)
                        sums[(2 * block + 1) * width + column] = total


@helper
def _sum_run(
    gradients: Array, followers: Array, sums: Array, bits: Int, start: Int, count: Int, width: Int, column: Int
) -> np.float64:
    first = start >> bits
    last = (start + count - 1) >> bits
    if first == last:
        return _sum_listed(gradients, followers, start, start + count, width, column)
    total = sums[(2 * first + 1) * width + column]
    for block in range(first + 1, last + 1):
        total += sums[2 * block * width + column]
    return total


@kernel
def _sum_runs(
    picks: In[np.int64],
    gradients: In[F],
    width: int,
    scratch: In[np.int32],
    starts: In[np.int32],
    followers: In[np.int32],
    bits: int,
    sums: In[np.float64],
    out: Out[F],
) -> None:
    for i in items():
        leader = picks[i]
        count = np.int64(scratch[HEAD + leader])
        for j in range(lane(), width, 1 << lane_bits()):
            total = np.float64(gradients[leader * width + j])
            if count > 0:
                total += _sum_run(gradients, followers, sums, bits, np.int64(starts[leader]), count, width, j)
            out[i * width + j] = np.float32(total)


@helper
def _descend(
    gradient: F,
    table: Array,
    at: Int,
    column: Int,
    first: Array,
    second: Array,
    state: Int,
    noise: np.uint64,
    lr: F,
    decay: F,
    shrink: F,
    a: F,
    b: F,
    epsilon: F,
    unbias_a: F,
    unbias_b: F,
) -> None:
    w = decode(table, at, column)
    g = gradient + decay * np.float32(w)
    fall = rule(g, first, second, np.uint64(state + column), a, b, epsilon, unbias_a, unbias_b)  # type: ignore[arg-type]
    table[np.uint64(at + column)] = settle(w - shrink * w - lr * fall, draw(noise, column))


@kernel
def _step(
    ids: In[np.integer[Any]],
    gradients: In[F],
    width: int,
    staged: bool,
    scratch: In[np.int32],
    leaders: In[np.int32],
    starts: In[np.int32],
    followers: In[np.int32],
    bits: int,
    sums: In[np.float64],
    table: Out[Any],
    stride: int,
    first: Out[F],
    second: Out[F],
    state_stride: int,
    key: np.uint64,
    origin: int,
    lr: F,
    decay: F,
    shrink: F,
    a: F,
    b: F,
    epsilon: F,
) -> None:
    for i in items():
        row = i if staged else np.int64(ids[i])
        # With no short cut, so that the three reads wait together.
        if staged or (leaders[i] == i) & (scratch[BAD] == 0) & (row >= 0):
            count = 0 if staged else np.int64(scratch[HEAD + i])
            at = row * stride
            state = row * state_stride
            soon = i
            if is_serial() and i + ROWS_AHEAD < item_count():
                soon = i + ROWS_AHEAD
            coming = soon if staged else np.int64(ids[soon])
            for j in range(lane() * PREFETCH, width, PREFETCH << lane_bits()):
                prefetch(table, coming * stride + j)
                prefetch(gradients, soon * width + j)
            for j in range(lane() * PREFETCH, state_stride, PREFETCH << lane_bits()):
                prefetch(first, coming * state_stride + j)
            over_a = ONE
            over_b = ONE
            if counts_steps():
                power_a = second[state + width] * a
                power_b = second[state + width + 1] * b
                sync_lanes()
                if lane() == 0:
                    second[state + width] = power_a
                    second[state + width + 1] = power_b
                over_a = ONE / (ONE - power_a)
                over_b = ONE / (ONE - power_b)
            noise = draw(key, origin + np.int64(ids[i]))
            # A loop with no other inside it is vectorised.
            for j in range(lane(), 0 if count > 0 else width, 1 << lane_bits()):
                g = gradients[np.uint64(i * width + j)]
                _descend(g, table, at, j, first, second, state, noise, lr, decay, shrink, a, b, epsilon, over_a, over_b)
            for j in range(lane(), width if count > 0 else 0, 1 << lane_bits()):
                rest = _sum_run(gradients, followers, sums, bits, np.int64(starts[i]), count, width, j)
                g = np.float32(np.float64(gradients[np.uint64(i * width + j)]) + rest)
                _descend(g, table, at, j, first, second, state, noise, lr, decay, shrink, a, b, epsilon, over_a, over_b)


def _best_bits(count: int) -> int:
    """Blocks grow as the root of the batch, which evens the longest walk within one and the longest across them."""
    return max(4, count.bit_length() // 2 - 3)


def sums_size(count: int, width: int, most_bytes: int) -> int:
    """The float64 values for the blocks of a batch. Given less room than is best, it makes do with larger blocks."""
    return 2 * width * (2 + min(count >> _best_bits(count), most_bytes // (16 * width)))


class Batch(NamedTuple):
    """Ids with their float32 gradients, laid end to end, and the scratch that groups them."""

    ids: Array
    gradients: Array
    width: int
    groups: Groups
    bits: int
    """A block has ``2**bits`` followers."""

    @classmethod
    def of(cls, ids: Array, gradients: Array, width: int, groups: Groups) -> "Batch":
        blocks, reach = len(groups.sums) // (2 * width) - 1, groups.reach(len(ids))
        return cls(ids, gradients, width, groups, max(_best_bits(reach), (reach // blocks).bit_length()))

    def prepare(self, rows: int, fault: Array) -> None:
        ids, gradients, width, groups, bits = self
        groups.collect(ids, rows, fault)
        lanes = 1 if groups.target.name == "cpu" else lanes_for(width)
        arguments = gradients, width, groups.scratch, groups.leaders, groups.starts, groups.followers, bits, groups.sums
        count = Fixed(((groups.reach(len(ids)) >> bits) + 1) * -(-width // lanes))
        _sum_blocks(groups.target, count, *arguments, lanes=lanes, like=())

    def leaders(self) -> Array:
        """The index of one occurrence of each id, in the order of the ids."""
        xp, count = self.groups.target.xp, len(self.ids)
        found = xp.flatnonzero(self.groups.leaders[:count] == xp.arange(count, dtype=np.int32))
        return found[xp.argsort(self.ids[found])]

    def summed(self, leaders: Array) -> Array:
        _, gradients, width, groups, bits = self
        out = groups.target.xp.empty(len(leaders) * width, F)
        arguments = leaders, gradients, width, groups.scratch, groups.starts, groups.followers, bits
        _sum_runs(groups.target, len(leaders), *arguments, groups.sums, out, lanes=lanes_for(width), work=len(out))
        return out


class Weights(NamedTuple):
    """A table and its states, as the kernel takes them."""

    kernel: Kernel
    arrays: tuple[Any, ...]

    @classmethod
    def of(cls, target: Target, table: Rows, state: Rows | None, step: Step) -> "Weights":
        states, stride = (unused(target, F), 0) if state is None else (state.data.view(F), state.stride // 4)
        element = table.codec.element
        # Two pointers tell the compiler that writing one state cannot change the other.
        arrays = table.data.view(element), table.stride // element.itemsize, states, states[table.width :], stride
        return cls(_stepper(table.codec, step.rule), arrays)


@functools.cache
def _stepper(codec: Codec, chosen: Callable[..., Any]) -> Kernel:
    coding = {name: getattr(codec, name) for name in ("decode", "encode", "widen", "settle")}
    return _step.using(rule=chosen, counts_steps=_always if chosen is adam else counts_steps, **coding)


def step_in_place(batch: Batch, weights: Weights, step: Step, key: np.uint64, origin: int) -> None:
    """Step the rows that a prepared batch names. ``key`` and the rows' number past ``origin`` decide the rounding."""
    ids, gradients, width, groups, bits = batch
    lists = groups.scratch, groups.leaders, groups.starts, groups.followers, bits, groups.sums
    _launch(groups.target, weights, ids, gradients, width, False, *lists, *weights.arrays, key, origin, *step[1:])


def step_staged(
    target: Target, ids: Array, gradients: Array, width: int, weights: Weights, step: Step, key: np.uint64, origin: int
) -> None:
    """Step copies of the rows with these distinct ids."""
    lists = *[unused(target, np.int32)] * 4, 0, unused(target, np.float64)
    _launch(target, weights, ids, gradients, width, True, *lists, *weights.arrays, key, origin, *step[1:])


def _launch(target: Target, weights: Weights, ids: Array, gradients: Array, width: int, *arguments: Any) -> None:
    like = ids.dtype, weights.arrays[0].dtype
    lanes = lanes_for(width >> 1)
    weights.kernel(target, len(ids), ids, gradients, width, *arguments, lanes=lanes, work=len(gradients), like=like)
