from typing import Any

import numpy as np
import pytest

from wg_kernels.compiler.kernel import kernel
from wg_kernels.language import (
    In,
    Out,
    ballot,
    bits_of,
    broadcast,
    compare_swap,
    fetch_add,
    fetch_max,
    fetch_min,
    fetch_swap,
    float_of,
    float_to_half,
    fresh,
    half_to_float,
    high_product,
    items,
    lane,
    lane_bits,
    leading_zeros,
    popcount,
    sync_lanes,
)
from wg_kernels.targets.base import to_numpy

COUNT = 400_000


@kernel
def contend(cells: Out[np.integer[Any]], tickets: Out[np.int64], displaced: Out[np.int64]) -> None:
    for i in items():
        tickets[i] = fetch_add(cells, 0, 1)
        fetch_min(cells, 1, 5 - i)
        fetch_max(cells, 2, i)
        displaced[i] = fetch_swap(cells, 3, i + 1)
        if fresh(cells, 4) == 0 and compare_swap(cells, 4, 0, i + 1) == 0:
            fetch_add(cells, 5, 1)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_atomics_lose_no_update(target, dtype):
    cells, tickets, displaced = (target.xp.zeros(n, d) for n, d in [(6, dtype), (COUNT, "int64"), (COUNT, "int64")])
    contend(target, COUNT, cells, tickets, displaced)
    cells = cells.tolist()
    assert (cells[:3], cells[5]) == ([COUNT, 6 - COUNT, COUNT - 1], 1)
    assert np.array_equal(np.sort(to_numpy(tickets)), np.arange(COUNT))
    assert np.array_equal(np.sort([*displaced.tolist(), cells[3]]), np.arange(COUNT + 1))


@kernel
def count_bits(values: In[np.uint64], out: Out[np.uint64]) -> None:
    for i in items():
        out[4 * i] = np.uint64(popcount(values[i]))
        out[4 * i + 1] = np.uint64(leading_zeros(values[i]))
        out[4 * i + 2] = high_product(values[i], values[i])
        out[4 * i + 3] = bits_of(-float_of(values[i] >> np.uint64(2)))


def test_bit_primitives_match_pythons_integers(target):
    values, out = [0, 1, 2**40 + 5, 2**64 - 1], target.xp.zeros(16, np.uint64)
    count_bits(target, 4, target.asarray(np.array(values, np.uint64)), out)
    assert out.reshape(4, 4).tolist() == [
        [v.bit_count(), 64 - v.bit_length(), v * v >> 64, v >> 2 | 2**63] for v in values
    ]


@kernel
def third_of_half(bits: In[np.uint16], out: Out[np.uint16]) -> None:
    for i in items():
        out[i] = float_to_half(half_to_float(bits[i]) / np.float32(3))


def test_every_half_float_converts_as_numpys_does(target):
    bits, out = np.arange(2**16, dtype=np.uint16), target.xp.zeros(2**16, np.uint16)
    third_of_half(target, len(bits), target.asarray(bits), out)
    with np.errstate(invalid="ignore"):
        expected = (bits.view(np.float16).astype(np.float32) / 3).astype(np.float16)
    assert np.array_equal(to_numpy(out).view(np.float16), expected, equal_nan=True)


@kernel
def count_odd(values: In[np.int64], out: Out[np.int64]) -> None:
    for i in items():
        # Groups of one warp loop for different lengths.
        total = 0
        for start in range(0, i, 1 << lane_bits()):
            total += popcount(ballot(start + lane() < i and values[start + lane()] % 2 == 1))
        sync_lanes()
        out[i] = broadcast(total + lane(), 0)


@pytest.mark.parametrize("lanes", [1, 4, 32])
def test_lanes_vote_within_their_own_group(target, lanes):
    values, out = np.random.default_rng(0).integers(9, size=100), target.xp.zeros(100, np.int64)
    count_odd(target, 100, target.asarray(values), out, lanes=lanes)
    assert out.tolist() == [0, *np.cumsum(values % 2)[:-1]]
