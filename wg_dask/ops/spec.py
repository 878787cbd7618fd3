"""What is known of a table before it exists: its types, and bounds on its size."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.ops.types import is_text, storage_dtype


@dataclass(frozen=True)
class Field:
    """A column. Strings are stored as codes into at most ``labels`` strings of ``label_bytes`` in all."""

    type: pa.DataType
    nullable: bool = False
    labels: int = 0
    label_bytes: int = 0

    @classmethod
    @functools.cache
    def of(cls, dtype: DTypeLike) -> "Field":
        return cls(pa.from_numpy_dtype(np.dtype(dtype)))

    @classmethod
    def union(cls, fields: Iterable["Field"]) -> "Field":
        """The field of these columns, which have one type, laid end to end."""
        first, *rest = fields
        for other in rest:
            sizes = first.labels + other.labels, first.label_bytes + other.label_bytes
            first = cls(first.type, first.nullable or other.nullable, *sizes)
        return first

    @property
    def row_bytes(self) -> int:
        return storage_dtype(self.type).itemsize + self.nullable

    def max_nbytes(self, rows: int) -> int:
        return rows * self.row_bytes + self.label_bytes

    def distinct(self, rows: int) -> int:
        """The most distinct values, a null among them, that this many rows can hold."""
        kinds = self.labels if is_text(self.type) else 256 ** storage_dtype(self.type).itemsize
        return min(rows, kinds + self.nullable)


@dataclass(frozen=True)
class TableSpec:
    rows: Range
    fields: Mapping[str, Field] = field(default_factory=dict)
    extras: Mapping[str, TensorSpec] = field(default_factory=dict)
    """Arrays that go with the table but not row by row, such as an index."""

    @property
    def row_bytes(self) -> int:
        return sum(f.row_bytes for f in self.fields.values())

    @property
    def label_bytes(self) -> int:
        return sum(f.label_bytes for f in self.fields.values())

    @property
    def max_nbytes(self) -> int:
        extras = sum(extra.max_nbytes for extra in self.extras.values())
        return self.rows.hi * self.row_bytes + self.label_bytes + extras

    def select(self, names: Iterable[str]) -> "TableSpec":
        """Only these columns, and no extras."""
        return TableSpec(self.rows, {name: self.fields[name] for name in names})

    def at_most(self, rows: int) -> "TableSpec":
        return replace(self, rows=Range(0, rows))

    @classmethod
    def stack(cls, specs: "Iterable[TableSpec]") -> "TableSpec":
        """The spec of tables with the same columns, laid end to end."""
        specs = list(specs)
        rows = Range(sum(s.rows.lo for s in specs), sum(s.rows.hi for s in specs))
        return cls(rows, {name: Field.union(s.fields[name] for s in specs) for name in specs[0].fields})
