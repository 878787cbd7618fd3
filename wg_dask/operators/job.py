"""One call of an operator on a range of rows: its outputs' specs, its memory, and how to cut it."""

import bisect
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wg_dask.operators.definition import RULES, Definition, Parcel, Tile
from wg_dask.operators.kernels import UserKernel
from wg_dask.operators.prototype import Input
from wg_dask.operators.ragged import Ragged
from wg_dask.ops.counts import even_ranges
from wg_dask.ops.tensor_spec import PLAIN, Range, TensorSpec
from wg_dask.runtime.errors import ArgumentError, DTypeError, OperatorError
from wg_kernels.language import Array
from wg_kernels.rows.merge import accumulator

TEMPORARIES = 2
"""With no tiling hook, a function may allocate this many times its inputs and outputs."""
SORT_BYTES = 64
"""What grouping by key takes for each row."""


@dataclass(frozen=True, eq=False)
class Operand:
    input: Input
    spec: TensorSpec
    """Of the array, or of a ragged one's values."""
    offsets: Any = None

    @property
    def is_cut(self) -> bool:
        return not self.input.whole and self.spec.ndim > 0

    @property
    def rows(self) -> int:
        return self.spec.rows if self.offsets is None else self.offsets.shape[0] - 1

    @functools.cached_property
    def nbytes(self) -> int:
        return in_memory(self.spec).max_nbytes + (0 if self.offsets is None else 8 * (self.rows + 1))

    def span(self, start: int, stop: int) -> slice:
        """The part of the array that these rows need."""
        if self.offsets is None:
            return slice(start, stop)
        return slice(int(self.offsets[start] - self.offsets[0]), int(self.offsets[stop] - self.offsets[0]))

    def between(self, start: int, stop: int) -> "Operand":
        if not self.is_cut:
            return self
        span, offsets = self.span(start, stop), None if self.offsets is None else self.offsets[start : stop + 1]
        return Operand(self.input, self.spec.replace(rows=span.stop - span.start), offsets)


def in_memory(spec: TensorSpec) -> TensorSpec:
    """The array that a function takes or returns. Only a tensor pads or quantises its rows."""
    return spec.stored if spec.layout is PLAIN else replace(spec, layout=PLAIN)


@dataclass(frozen=True, eq=False)
class Job:
    parcel: Parcel
    operands: tuple[Operand, ...]
    attrs: Mapping[str, Any]
    rows: int
    first_row: int = 0

    @property
    def definition(self) -> Definition:
        return self.parcel.definition

    def between(self, start: int, stop: int) -> "Job":
        if (start, stop) == (0, self.rows):
            return self
        operands = tuple(operand.between(start, stop) for operand in self.operands)
        return Job(self.parcel, operands, self.attrs, stop - start, self.first_row + start)

    def arrays_of(self, part: "Job", arrays: list[Array]) -> list[Array]:
        """The slices of this job's arrays that one of its parts needs."""
        start = part.first_row - self.first_row
        pairs = zip(self.operands, arrays, strict=True)
        return [array[operand.span(start, start + part.rows)] if operand.is_cut else array for operand, array in pairs]

    def named(self, values: list[Any]) -> dict[str, Any]:
        """A value for each operand, by the name of its input, and the attributes."""
        return {**self.definition.prototype.by_name([o.input for o in self.operands], values), **self.attrs}

    @functools.cached_property
    def _specs(self) -> dict[str, Any]:
        return self.named([o.spec if o.offsets is None else Ragged.spec(o.rows, o.spec) for o in self.operands])

    def verify(self) -> None:
        for name, value in self.attrs.items() if isinstance(self.definition.body, UserKernel) else ():
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                raise ArgumentError(f"{self.definition.name}: {name} must fit 64 bits, not {value}")
        if self.definition.verify:
            self._ask(self.definition.verify, self._specs)

    def _ask(self, hook: Any, *arguments: Any) -> Any:
        """A hook's complaint about the arguments is passed on under the operator's name."""
        try:
            return hook(*arguments)
        except (ValueError, TypeError, AssertionError) as error:
            kind = DTypeError if isinstance(error, TypeError) else ArgumentError
            raise kind(f"{self.definition.name}: {error}") from error

    @functools.cached_property
    def inferred(self) -> Any:
        """A spec, a ragged one, or a tuple of those."""
        if not isinstance(infer := self.definition.infer, str):
            return self._ask(infer, self._specs)
        if any(operand.offsets is not None for operand in self.operands):
            raise OperatorError(f"{self.definition.name}: an operator on a wg.Ragged needs a function as infer=")
        cut = [(o.input, o.spec) for o in self.operands if o.is_cut]
        named = {f"{each.name}[{i}]" if each.variadic else each.name: spec for i, (each, spec) in enumerate(cut)}
        return self._ask(RULES[infer], named, [o.spec for o in self.operands if not o.is_cut])

    @property
    def declared(self) -> tuple[Any, ...]:
        return self.inferred if isinstance(self.inferred, tuple) else (self.inferred,)

    @functools.cached_property
    def outputs(self) -> list[TensorSpec]:
        """The arrays that it makes, in turn. A ragged output is two: the rows' lengths, and their values."""
        flat = []
        for spec in self.declared:
            values = spec.values if isinstance(spec, Ragged) else spec
            if not isinstance(values, TensorSpec) or values.ndim < 1 + values.is_packed:
                raise self._fault(f"infer must give specs of arrays whose rows take whole bytes, not {spec!r:.200}")
            if any(isinstance(dim, Range) for dim in values.shape[1:]):
                raise self._fault(f"only an output's first dimension can be a range, not as in {values}: see wg.Ragged")
            flat += [TensorSpec((spec.rows,), np.int64)] * isinstance(spec, Ragged) + [in_memory(values)]
        self._check_outputs(flat)
        return flat

    def _check_outputs(self, flat: list[TensorSpec]) -> None:
        body, ufuncs, shown = self.definition.body, self.definition.ufuncs, ", ".join(map(str, flat))
        if not flat:
            raise self._fault("infer gives no output")
        is_plain = len(flat) == len(self.declared)
        is_exact = is_plain and not any(isinstance(spec.rows, Range) for spec in flat)
        if isinstance(body, UserKernel) and not (is_exact and len(flat) == len(body.outputs)):
            raise self._fault(f"infer must give an exact shape for each of {body.outputs}, not {shown}")
        is_wide = any(spec.max_size > Range.of(spec.rows).hi for spec in flat if spec.ndim > 1)
        if isinstance(body, UserKernel) and isinstance(self.definition.infer, str) and not body.widths and is_wide:
            raise self._fault(
                f"a kernel has one item for each row, so for {shown} it needs a parameter such as x_width"
            )
        if ufuncs is None:
            return
        if (
            not is_plain
            or len(flat) != 1 + len(ufuncs)
            or any(s.dtype.kind == "c" or s.dtype.itemsize > 8 for s in flat)
        ):
            raise self._fault(f"combine= calls for keys and {len(ufuncs)} arrays of real numbers, not {shown}")
        if flat[0].ndim != 1 or flat[0].dtype.kind not in "iu":
            raise self._fault(f"keys must be a vector of integers, not {flat[0]}")

    def _fault(self, message: str) -> OperatorError:
        return OperatorError(f"{self.definition.name}: {message}")

    @functools.cached_property
    def results(self) -> list[TensorSpec]:
        """The outputs once they are merged by key, if they are. Sums are 64-bit."""
        if self.definition.ufuncs is None:
            return self.outputs
        keys, *values = self.outputs
        most = Range.of(keys.rows).hi
        rows = Range(0, most if keys.values is None else min(most, keys.values.hi - keys.values.lo + 1))
        merged = [
            TensorSpec((rows, *spec.shape[1:]), accumulator(spec.dtype) if ufunc == "add" else spec.dtype)
            for spec, ufunc in zip(values, self.definition.ufuncs, strict=True)
        ]
        return [keys.replace(rows=rows), *merged]

    @functools.cached_property
    def output_bytes(self) -> int:
        return sum(spec.max_nbytes for spec in self.outputs)

    def tile(self, budget: int, device: str) -> Tile:
        if self.definition.tiling is None:
            cut = sum(operand.nbytes for operand in self.operands if operand.is_cut)
            return Tile(0 if isinstance(self.definition.body, UserKernel) else TEMPORARIES * (cut + self.output_bytes))
        tile = self._ask(self.definition.tiling, {**self._specs, "budget": budget, "device": device})
        if not isinstance(tile, Tile):
            raise self._fault(f"tiling must give a wg.Tile, not {tile!r:.200}")
        return tile

    def bound(self, budget: int, device: str) -> int:
        """The bytes that it needs as one tile: a copy of its inputs, two of its outputs, and the workspace."""
        nbytes = sum(o.nbytes for o in self.operands) + 2 * self.output_bytes + self.tile(budget, device).workspace
        if self.definition.ufuncs is not None:
            nbytes += SORT_BYTES * Range.of(self.outputs[0].rows).hi + 24 * sum(s.max_size for s in self.outputs)
        return nbytes

    def cut(self, budget: int, device: str, aim: int | None = None) -> list["Job"]:
        """As few parts as keep each one's bound within the budget and, unless that is wasteful, the aim."""
        if self.rows <= 1 or not self._exceeds(min(budget, aim or budget), budget, device):
            return [self]
        if not self.is_ragged:
            return self.cut_evenly(self.fitting(budget, device, aim))
        parts, start = [], 0
        while start < self.rows:
            stop = start + self.between(start, self.rows).fitting(budget, device, aim)
            parts.append(self.between(start, stop))
            start = stop
        return parts

    def fitting(self, budget: int, device: str, aim: int | None = None) -> int:
        """How many of the first rows fit one part: at least one."""
        # What every tile needs, such as a whole input, must not squeeze the tiles down to single rows.
        fixed = self.between(0, 0).bound(budget, device)
        limit = max(min(budget, max(aim or budget, 4 * fixed)), fixed + fixed // 8)
        # Most bounds grow in step with the rows, which spares the search.
        share = (limit - fixed) / max(self.bound(budget, device) - fixed, 1)
        guess = self.between(0, max(1, min(self.rows, int(0.99 * share * self.rows))))
        if not guess._exceeds(limit, budget, device) and guess.bound(budget, device) - fixed > 0.8 * (limit - fixed):
            return guess.rows
        sizes = range(2, self.rows + 1)
        return 1 + bisect.bisect_left(sizes, True, key=lambda n: self.between(0, n)._exceeds(limit, budget, device))

    def _exceeds(self, limit: int, budget: int, device: str) -> bool:
        return self.rows > (self.tile(budget, device).rows or self.rows) or self.bound(budget, device) > limit

    @property
    def is_ragged(self) -> bool:
        return any(operand.is_cut and operand.offsets is not None for operand in self.operands)

    def cut_evenly(self, most: int) -> list["Job"]:
        return [self.between(*rows) for rows in even_ranges(self.rows, -(-self.rows // most))]

    def assemble(self, flat: list[Any], offsets_of: Any) -> Any:
        """Arrays in the order of ``outputs``, in the form that ``infer`` gave."""
        rest = iter(flat)
        made = [
            Ragged(offsets_of(next(rest)), next(rest)) if isinstance(s, Ragged) else next(rest) for s in self.declared
        ]
        return tuple(made) if isinstance(self.inferred, tuple) else made[0]
