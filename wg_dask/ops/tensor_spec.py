"""What is known of an array before it exists: bounds on its shape and values, and how it is stored."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wg_dask.ops.interchange import as_dtype
from wg_dask.runtime.errors import ArgumentError
from wg_kernels.rows.codecs import QUANTISED, SCALE_BYTES

LAYOUT_KINDS = ("plain", "padded", "quantised")
BLOCKS = [1 << bits for bits in range(15)]
PACKED_BITS = {"bit": 1, "int4": 4}
PLACEMENTS = (None, "device", "host", "disk")


@dataclass(frozen=True)
class Range:
    """The numbers from ``lo`` to ``hi``, both included. ``+``, ``-``, ``*`` and ``//`` give the range of the results.

    Examples
    --------
    >>> import wg_dask as wg
    >>> 2 * wg.Range(0, 5) + 1, 7 in wg.Range(0, 5)
    (Range(lo=1, hi=11), False)
    """

    lo: int
    hi: int

    @classmethod
    def of(cls, size: "int | Range") -> "Range":
        return size if isinstance(size, Range) else cls(size, size)

    def __contains__(self, other: "int | Range") -> bool:
        other = Range.of(other)
        return self.lo <= other.lo and other.hi <= self.hi

    def __add__(self, other: "int | Range") -> "Range":
        other = Range.of(other)
        return Range(self.lo + other.lo, self.hi + other.hi)

    def __mul__(self, other: "int | Range") -> "Range":
        other = Range.of(other)
        corners = [a * b for a in (self.lo, self.hi) for b in (other.lo, other.hi)]
        return Range(min(corners), max(corners))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "int | Range") -> "Range":
        return self + -1 * other

    def __rsub__(self, other: int) -> "Range":
        return -1 * self + other

    def __floordiv__(self, divisor: int) -> "Range":
        return Range(*sorted((self.lo // divisor, self.hi // divisor)))

    def __str__(self) -> str:
        return f"{self.lo}..{self.hi}"


@dataclass(frozen=True)
class Layout:
    """How rows are stored.

    Parameters
    ----------
    kind
        ``"plain"``; ``"padded"``, so that each row takes a multiple of ``block`` bytes; or ``"quantised"``,
        as a float32 scale and integers of ``sub`` bits, 4 or 8.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.TensorSpec((10, 33), "float32", wg.Layout("padded", block=16)).stored.shape
    (10, 36)
    """

    kind: str = "plain"
    sub: int = 0
    block: int = 0

    def __post_init__(self) -> None:
        if self.kind == "quantised" and not self.block:
            object.__setattr__(self, "block", SCALE_BYTES)
        subs, blocks = {"plain": ([0], [0]), "padded": ([0], BLOCKS), "quantised": ([*QUANTISED], [SCALE_BYTES])}.get(
            self.kind, ([], [])
        )
        if self.sub not in subs or self.block not in blocks:
            raise ArgumentError(
                f"a layout is 'plain', 'padded' with block= a power of two up to {BLOCKS[-1]:,}, "
                f"or 'quantised' with sub= 4 or 8, not {self!r}"
            )

    @property
    def code(self) -> int:
        """The number that saved tables keep: the kind in bits 0-7, sub in 8-23, and 1 + log2(block) in 24-27."""
        return LAYOUT_KINDS.index(self.kind) | self.sub << 8 | self.block.bit_length() << 24


PLAIN = Layout()


@dataclass(frozen=True)
class TensorSpec:
    """An array's description.

    Parameters
    ----------
    shape
        Whole numbers, or a `Range` where the data decides.
    dtype
        A NumPy dtype, or ``"int4"`` or ``"bit"``, whose rows are packed into bytes.
    layout
        How the rows are stored.
    placement
        ``"device"``, ``"host"``, ``"disk"``, or None if that is open.
    values
        A `Range` that holds every value, if one is known.

    Examples
    --------
    >>> import wg_dask as wg
    >>> wg.TensorSpec((wg.Range(0, 100), 3), "float32").max_nbytes, wg.TensorSpec((5,), "int4").max_nbytes
    (1200, 3)
    """

    shape: tuple[Any, ...]
    dtype: Any
    layout: Layout = PLAIN
    placement: str | None = None
    values: Range | None = None

    def __post_init__(self) -> None:
        shape = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
        object.__setattr__(self, "shape", tuple(map(_dimension, shape)))
        if not isinstance(self.dtype, np.dtype) and self.dtype not in list(PACKED_BITS):
            object.__setattr__(self, "dtype", as_dtype(self.dtype))
        if self.layout is not PLAIN and not isinstance(self.layout, Layout):
            raise ArgumentError(f"layout must be a wg.Layout, not {self.layout!r}")
        if self.layout.block and (len(shape) != 2 or self.is_packed or (self.layout.sub and self.dtype != np.float32)):
            raise ArgumentError(f"only rows of numbers can be padded, and of float32 quantised, not {self}")
        if self.placement not in PLACEMENTS:
            raise ArgumentError(f"placement must be one of {PLACEMENTS}, not {self.placement!r}")
        if self.values is not None and not isinstance(self.values, Range):
            raise ArgumentError(f"values must be a wg.Range, not {self.values!r}")

    @classmethod
    def vector(cls, most: int, dtype: DTypeLike = np.uint8) -> "TensorSpec":
        """Up to ``most`` values; by default, bytes."""
        return cls((Range(0, most),), np.dtype(dtype))

    @classmethod
    def broadcast(cls, *specs: "TensorSpec") -> "TensorSpec":
        """The plain result of combining these value by value, by NumPy's broadcasting and promotion."""
        shape = []
        for axis in range(-max(spec.ndim for spec in specs), 0):
            dims = [spec.shape[axis] for spec in specs if -axis <= spec.ndim and spec.shape[axis] != 1] or [1]
            lo, hi = max(Range.of(dim).lo for dim in dims), min(Range.of(dim).hi for dim in dims)
            if lo > hi:
                raise ArgumentError(f"{' and '.join(map(str, specs))} do not broadcast")
            shape.append(Range(lo, hi))
        return cls(tuple(shape), np.result_type(*(spec.dtype for spec in specs)))

    def replace(self, **changes: Any) -> "TensorSpec":
        """A copy with other fields. ``rows`` stands for the first dimension."""
        if "rows" in changes:
            changes["shape"] = (changes.pop("rows"), *changes.get("shape", self.shape)[1:])
        return replace(self, **changes)

    def expand_dims(self, pattern: str) -> "TensorSpec":
        """With a new dimension of 1 for each ``1`` of the pattern: ``"0110"`` turns (7, 9) into (7, 1, 1, 9)."""
        if pattern.count("0") != self.ndim or pattern.strip("01"):
            raise ArgumentError(f"the pattern must have a 0 for each of {self.ndim} dimensions, and 1s: {pattern!r}")
        dims = iter(self.shape)
        return replace(self, shape=tuple(1 if mark == "1" else next(dims) for mark in pattern), layout=PLAIN)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def rows(self) -> Any:
        """The first dimension."""
        return self.shape[0]

    @property
    def is_packed(self) -> bool:
        """Whether a byte holds several values."""
        return isinstance(self.dtype, str)

    @property
    def stored(self) -> "TensorSpec":
        """The plain array that holds this one: wider if it is padded, and of bytes if it is quantised or packed."""
        if not self.is_packed and not self.layout.block:
            return self
        *outer, width = self.shape or (1,)
        dtype = np.dtype(np.uint8)
        if self.is_packed:
            width = (width * PACKED_BITS[self.dtype] + 7) // 8
        elif self.layout.sub:
            width = Range(*map(QUANTISED[self.layout.sub].row_bytes, (Range.of(width).lo, Range.of(width).hi)))
        else:
            dtype, step = self.dtype, max(self.layout.block // self.dtype.itemsize, 1)
            width = (width + (step - 1)) // step * step
        return TensorSpec((*outer, width), dtype, placement=self.placement)

    @property
    def max_size(self) -> int:
        """The most values that it can hold."""
        return math.prod(dim.hi if isinstance(dim, Range) else dim for dim in self.shape)

    @property
    def max_nbytes(self) -> int:
        """The most bytes that it can take, as stored."""
        stored = self.stored
        return stored.max_size * stored.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def _dimension(dim: Any) -> Any:
    if isinstance(dim, Range):
        lo, hi = _dimension(dim.lo), _dimension(dim.hi)
        if isinstance(lo, Range) or isinstance(hi, Range) or lo > hi:
            raise ArgumentError(f"a dimension's range must go from a whole number up to another, not {dim!r}")
        return lo if lo == hi else Range(lo, hi)
    # PyTorch traces with symbols for sizes, and making a number of one would tie the trace to it.
    if type(dim).__name__ == "SymInt":
        return dim
    if not isinstance(dim, int | np.integer) or dim < 0:
        raise ArgumentError(f"a dimension must be a whole number or a wg.Range, not {dim!r}")
    return int(dim)
