"""How the values of a row are stored, and the helpers with which kernels read and write them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wg_kernels.chance import fraction
from wg_kernels.language import Array, Int, bits_of, float_of, float_to_half, half_to_float, helper

SCALE_BYTES = 4
"""A quantised row is a float32 scale, and then the integers that it multiplies."""


@helper
def decode(array: Array, row: Int, column: Int) -> Any:
    """The value in a column of the row that starts at element ``row``."""
    return array[np.uint64(row + column)]


@helper
def encode(value: Any) -> Any:
    return value


@helper
def _decode_half(array: Array, row: Int, column: Int) -> Any:
    return half_to_float(array[np.uint64(row + column)])


@helper
def _bfloat_to_float(bits: Any) -> Any:
    return float_of(np.uint32(np.uint32(bits) << np.uint32(16)))


@helper
def _decode_bfloat(array: Array, row: Int, column: Int) -> Any:
    return _bfloat_to_float(array[np.uint64(row + column)])


@helper
def _round_to_odd(value: Any) -> Any:
    """A float32 that rounds to a half float as ``value`` itself would."""
    near = np.float32(value)
    if near < value or near > value:
        bits = np.int64(bits_of(near)) - np.int64(np.abs(near) > np.abs(value))
        near = float_of(np.uint32(bits | 1))
    return near


@helper
def _encode_half(value: Any) -> Any:
    return float_to_half(_round_to_odd(value))


@helper
def _encode_bfloat(value: Any) -> Any:
    bits = np.int64(bits_of(_round_to_odd(value)))
    return np.uint16(0x7FC0 if value != value else (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


@helper
def _scale(array: Array, row: Int) -> Any:
    low = np.int64(array[row]) | np.int64(array[row + 1]) << 8
    return float_of(np.uint32(low | np.int64(array[row + 2]) << 16 | np.int64(array[row + 3]) << 24))


@helper
def _decode_int8(array: Array, row: Int, column: Int) -> Any:
    return np.float32(np.int8(array[np.uint64(row + SCALE_BYTES + column)])) * _scale(array, row)


@helper
def signed_bits(word: Int, start: Int, bits: Int) -> Any:
    """The integer that so many of a word's bits hold in two's complement, as a float32."""
    sign = 1 << (bits - 1)
    return np.float32(np.int32((((word >> start) & (2 * sign - 1)) ^ sign) - sign))


@helper
def _decode_int4(array: Array, row: Int, column: Int) -> Any:
    pair = np.int64(array[np.uint64(row + SCALE_BYTES + (column >> 1))])
    return signed_bits(pair, (column & 1) << 2, 4) * _scale(array, row)


@helper
def settle(value: Any, noise: np.uint64) -> Any:
    """What an update stores."""
    return value


@helper
def widen(bits: Any) -> Any:
    return half_to_float(bits)


@helper
def _settle_half(value: Any, noise: np.uint64) -> Any:
    """Round up or down by chance, so that updates smaller than the gap between two halves still add up."""
    bits = encode(value)
    near = widen(bits)
    other = np.uint16(np.int64(bits) + (1 if np.abs(value) > np.abs(near) else -1))
    return other if fraction(noise) * np.abs(widen(other) - near) < np.abs(value - near) else bits


@dataclass(frozen=True, eq=False)
class Codec:
    element: np.dtype[Any]
    """The dtype in which kernels see the stored bytes."""
    bits: int
    """The size of a value."""
    decode: Callable[..., Any] = decode
    encode: Callable[..., Any] = encode
    widen: Callable[..., Any] = widen
    settle: Callable[..., Any] = settle
    header: int = 0

    def row_bytes(self, width: int) -> int:
        """Rows with a scale are padded to a multiple of its size."""
        nbytes = -(-width * self.bits // 8)
        return self.header + nbytes + (self.header and -nbytes % self.header)


BYTES = Codec(np.dtype(np.uint8), 8)
CODECS = {
    **{name: Codec(np.dtype(name), 8 * np.dtype(name).itemsize) for name in ("float32", "float64")},
    "float16": Codec(np.dtype(np.uint16), 16, _decode_half, _encode_half, widen, _settle_half),
    "bfloat16": Codec(np.dtype(np.uint16), 16, _decode_bfloat, _encode_bfloat, _bfloat_to_float, _settle_half),
    **{f"int{bits}": Codec(np.dtype(f"int{bits}"), bits) for bits in (8, 16, 32, 64)},
}
QUANTISED = {
    8: Codec(np.dtype(np.uint8), 8, _decode_int8, header=SCALE_BYTES),
    4: Codec(np.dtype(np.uint8), 4, _decode_int4, header=SCALE_BYTES),
}


def quantise(xp: Any, values: Array, bits: int) -> Array:
    """Finite float32 rows as stored bytes. A row's largest magnitude becomes the largest integer."""
    (count, width), most = values.shape, np.float32(2 ** (bits - 1) - 1)
    scales = xp.abs(values).max(axis=1, keepdims=True) / most
    # A scale so small that it lost bits can put a quotient out of range.
    numbers = xp.rint(values / xp.where(scales > 0, scales, np.float32(1))).clip(-most, most).astype(np.int8)
    packed = numbers.view(np.uint8)
    if bits == 4:
        packed, odd = packed[:, ::2] & 15, packed[:, 1::2]
        packed[:, : width // 2] |= odd << 4
    rows = xp.zeros((count, QUANTISED[bits].row_bytes(width)), np.uint8)
    rows[:, :SCALE_BYTES] = scales.view(np.uint8)
    rows[:, SCALE_BYTES : SCALE_BYTES + packed.shape[1]] = packed
    return rows
