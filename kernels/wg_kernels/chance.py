"""Random numbers as a function of a key and a counter, so that they are the same wherever they are drawn."""

import numpy as np
from numpy.typing import NDArray

from wg_kernels.language import Int, helper

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


@helper
def draw(key: np.uint64, counter: Int) -> np.uint64:
    """Value number ``counter`` of the SplitMix64 stream that starts at ``key``. It can be another stream's key."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * SECOND_MULTIPLIER
    return bits ^ (bits >> np.uint64(31))


@helper
def fraction(bits: np.uint64) -> np.float32:
    """Random bits as a float in [0, 1)."""
    return np.float32(np.int32(bits >> np.uint64(40))) * np.float32(5.9604644775390625e-08)


def key_of(*numbers: int) -> np.uint64:
    """The key that ``draw`` reaches from 0 through these counters, in Python's integers."""
    bits = 0
    for number in numbers:
        bits = (bits + (number + 1) * int(GOLDEN)) % 2**64
        bits = (bits ^ bits >> 30) * int(FIRST_MULTIPLIER) % 2**64
        bits = (bits ^ bits >> 27) * int(SECOND_MULTIPLIER) % 2**64
        bits ^= bits >> 31
    return np.uint64(bits)


def shuffled(count: int, key: np.uint64) -> NDArray[np.intp]:
    """A permutation of ``range(count)``. No two draws of a stream are equal, so every sort gives the same one."""
    return np.argsort(draw(key, np.arange(count)))  # type: ignore[arg-type]
