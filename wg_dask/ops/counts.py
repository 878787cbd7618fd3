"""Whole numbers as arguments, and ranges of them."""

import operator
import os
from typing import Any

from wg_dask.runtime.errors import ArgumentError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def seed_of(seed: Any) -> int:
    """The caller's seed, or a new one."""
    if seed is None:
        return int.from_bytes(os.urandom(8)) >> 1
    if whole_number(seed, "seed") >= 2**64:
        raise ArgumentError(f"seed must be under 2**64, not {seed}")
    return int(seed)


def ranges(count: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, count)) for start in range(0, count, step)]


def even_ranges(size: int, count: int) -> list[tuple[int, int]]:
    """``range(size)`` in so many pieces of nearly one length, and at least one."""
    count = max(count, 1)
    return [(size * i // count, size * (i + 1) // count) for i in range(count)]
