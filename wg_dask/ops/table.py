"""Tables: named columns whose arrays are blocks in the store. Every operator takes and returns them."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.sizeof import sizeof

from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.tensor_spec import Range, TensorSpec
from wg_dask.ops.types import TEXT, is_text, storage_dtype
from wg_dask.runtime.block import Block
from wg_dask.runtime.store import DEVICE
from wg_kernels.arrays import take
from wg_kernels.language import Array
from wg_kernels.lookup import Strings
from wg_kernels.targets import Target, get_target


@dataclass(frozen=True)
class Labels:
    """Distinct strings in byte order, which is code point order. They never go to the device."""

    block: Block
    count: int

    @classmethod
    def encode(cls, strings: pa.ChunkedArray) -> tuple["Labels", Array]:
        """The labels of some strings, and the int32 code of each; a null's is 0."""
        coded = strings.dictionary_encode().unify_dictionaries().combine_chunks()
        order = pc.sort_indices(coded.dictionary).to_numpy()
        ranks = np.zeros(max(len(order), 1), np.int32)
        ranks[order] = np.arange(len(order), dtype=np.int32)
        codes = ranks[coded.indices.fill_null(order[0].item() if len(order) else 0).to_numpy()]
        return cls.of_sorted(coded.dictionary.cast(TEXT).take(order)), codes

    @classmethod
    def of_sorted(cls, strings: pa.Array) -> "Labels":
        _, offsets, data = strings.buffers()
        count = len(strings)
        offsets = np.frombuffer(offsets, np.int64, count + 1, 8 * strings.offset) if count else np.zeros(1, np.int64)
        return cls(Block(Strings(offsets, np.frombuffer(data or b"", np.uint8, offsets[-1]))), count)

    def strings(self) -> Strings:
        return self.block.get(get_target("cpu"))

    def arrow(self) -> pa.Array:
        """The labels where they lie, so that taking a few from disk reads only those."""
        return pa.Array.from_buffers(TEXT, self.count, [None, *map(pa.py_buffer, self.block.peek())])


@dataclass(frozen=True)
class Column:
    """Where ``valid`` is false the value is zero. Strings are codes into ``labels``, so they sort alike."""

    type: pa.DataType
    values: Block
    valid: Block | None = None
    labels: Labels | None = None

    @classmethod
    def of(cls, array: Array) -> "Column":
        return cls(Field.of(array.dtype).type, Block(array))

    @classmethod
    def empty(cls, spec: Field) -> "Column":
        labels = Labels.of_sorted(pa.array([], TEXT)) if is_text(spec.type) else None
        valid = Block(np.empty(0, np.bool_)) if spec.nullable else None
        return cls(spec.type, Block(np.empty(0, storage_dtype(spec.type))), valid, labels)

    @property
    def field(self) -> Field:
        labels = (self.labels.count, self.labels.block.nbytes) if self.labels else (0, 0)
        return Field(self.type, self.valid is not None, *labels)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, target: Target, order: Array) -> "Column":
        def pick(block: Block) -> Block:
            return Block(take(target, block.get(target), order))

        return replace(self, values=pick(self.values), valid=self.valid and pick(self.valid))

    def slice(self, target: Target, start: int, stop: int) -> "Column":
        valid = self.valid and self.valid.slice(target, start, stop)
        return replace(self, values=self.values.slice(target, start, stop), valid=valid)

    def without_idle_mask(self, target: Target) -> "Column":
        """This column, no longer nullable if it has no null."""
        return replace(self, valid=None) if self.valid and self.valid.get(target).all() else self


Slices = Sequence[tuple[int, int]]


def stack_columns(target: Target, columns: Sequence[Column], slices: Slices) -> Column:
    """A slice of each column, end to end. Only the slices are fetched."""
    xp, parts = target.xp, list(zip(columns, slices, strict=True))
    values = [column.values.part(target, *rows) for column, rows in parts]
    valid = labels = None
    if any(column.valid for column in columns):
        masks = [c.valid.part(target, a, b) if c.valid else xp.ones(b - a, np.bool_) for c, (a, b) in parts]
        valid = xp.concatenate(masks)
    if columns[0].labels:
        labels, values = _relabel(target, columns, values)
    joined = xp.concatenate(values)
    if labels and valid is not None:
        joined *= valid
    return Column(columns[0].type, Block(joined), None if valid is None else Block(valid), labels)


def _relabel(target: Target, columns: Sequence[Column], codes: list[Array]) -> tuple[Labels, list[Array]]:
    """One set of labels for the strings that these codes use, and the codes into it."""
    cpu, strings, inverses = get_target("cpu"), [], []
    for column, part in zip(columns, codes, strict=True):
        assert column.labels
        used, inverse = np.unique(cpu.asarray(part), return_inverse=True)
        # An all-null column has codes but no labels.
        strings.append(column.labels.arrow().take(used) if column.labels.count else pa.nulls(len(used), TEXT))
        inverses.append(inverse)
    labels, ranks = Labels.encode(pa.chunked_array(strings, TEXT))
    pieces = np.split(ranks, np.cumsum([len(s) for s in strings])[:-1])
    return labels, [target.asarray(piece[inverse]) for piece, inverse in zip(pieces, inverses, strict=True)]


@dataclass(frozen=True, eq=False)
class Table:
    columns: Mapping[str, Column]
    extras: Mapping[str, Block] = field(default_factory=dict)

    @classmethod
    def of(cls, **arrays: Array) -> "Table":
        return cls({name: Column.of(array) for name, array in arrays.items()})

    @classmethod
    def empty(cls, spec: TableSpec) -> "Table":
        return cls({name: Column.empty(f) for name, f in spec.fields.items()})

    def __len__(self) -> int:
        return next((len(column) for column in self.columns.values()), 0)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def array(self, target: Target, name: str) -> Array:
        return self.columns[name].values.get(target)

    def take(self, target: Target, order: Array) -> "Table":
        return Table({name: column.take(target, order) for name, column in self.columns.items()})

    def select(self, names: Sequence[str]) -> "Table":
        return Table({name: self.columns[name] for name in names})

    def blocks(self) -> Iterator[Block]:
        for column in self.columns.values():
            yield from filter(None, (column.values, column.valid, column.labels and column.labels.block))
        yield from self.extras.values()

    @functools.cached_property
    def spec(self) -> TableSpec:
        extras = {
            name: TensorSpec((len(b),), b.dtype) if b.dtype is not None else TensorSpec.vector(b.nbytes)
            for name, b in self.extras.items()
        }
        return TableSpec(Range.of(len(self)), {name: c.field for name, c in self.columns.items()}, extras)


def stack(target: Target, tables: Sequence[Table], slices: Slices | None = None) -> Table:
    """Tables with the same columns, or a slice of each, end to end."""
    if slices is None:
        if len(tables) == 1:
            return Table(tables[0].columns)
        slices = [(0, len(table)) for table in tables]
    return Table({name: stack_columns(target, [t[name] for t in tables], slices) for name in tables[0].columns})


@sizeof.register(Table)
def _sizeof(table: Table) -> int:
    return sum(block.nbytes for block in table.blocks())


@functools.cache
def register_with_dask_cuda() -> None:
    """Tell dask-cuda which tables hold device memory. It spills them by pickling, which copies to the host."""
    from dask_cuda.is_device_object import is_device_object

    def on_device(table: Any) -> bool:
        return any(block.tier == DEVICE for block in table.blocks())

    is_device_object.register(Table, on_device)
