"""The CPU target: Numba kernels, shared out over threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wg_kernels.compiler import cache
from wg_kernels.compiler.source import Dialect
from wg_kernels.language import Array
from wg_kernels.targets.base import Launch, Parameter, Recorded, Tape, Target, Variable, index_dtype, to_numpy
from wg_kernels.targets.threads import share_out

WORK_PER_THREAD = 1 << 16
"""Waking a thread costs about as much as touching this many elements."""
SHARES_PER_THREAD = 4
BLOCKS_PER_SHARE = 32
REPLICATED_SLOTS = 1 << 23
SPAN_BYTES = 1 << 21


def _index_bits(keys: Array) -> int:
    return max(len(keys) - 1, 1).bit_length()


class Cpu(Target):
    name = "cpu"
    xp = np
    array_type = np.ndarray

    def __init__(self, threads: int) -> None:
        self.threads = threads
        primitives = Path(__file__).with_name("cpu_primitives.py").read_text()
        self.dialect = Dialect(
            header=f"# primitives {cache.digest(primitives)}\n"
            "import numpy as np\nfrom wg_kernels.targets.cpu_primitives import *\nsteps = range",
            helper_decorator="@inner",
            parameters=("_first", "_count", "_block", "_stride", "_replica"),
            loop="for _start in range(_first, _count, _stride):\n"
            "    for ITEM in range(_start, min(_start + _block, _count)): pass",
            macros={
                "item_count": "_count",
                "is_serial": "True",
                "lane": "0",
                "lane_bits": "0",
                "replica": "_replica",
                "ballot": "np.int64(bool({0}))",
                "broadcast": "{0}",
                "sync_lanes": "None",
            },
        )

    def compile(self, name: str, text: str, parameters: tuple[Parameter, ...]) -> Launch:
        from wg_kernels.targets.cpu_primitives import compile_entry

        # One signature to a module: processes that add to the same Numba index can mix up its entries.
        module = cache.load_module(name, f"# {parameters}\n{text}")
        scalar = Parameter(np.dtype(np.int64), is_array=False, written=False)
        entry = compile_entry(module.entry, (scalar,) * len(self.dialect.parameters) + parameters)
        written = [i for i, parameter in enumerate(parameters) if parameter.written]

        def launch(cpu: Cpu, count: int, args: tuple[Any, ...], lanes: int, replicas: int, work: int) -> None:
            for i in written:
                if not args[i].flags.writeable:
                    raise ValueError(f"{name}: argument {i} is read-only")
            threads = min(replicas or cpu.threads, cpu.threads, max(count, work) // WORK_PER_THREAD)
            if threads <= 1:
                entry(0, count, count, count, 0, *args)
                return
            # Each share is blocks from all along the items, since their cost may fall from first to last.
            shares = threads * SHARES_PER_THREAD
            block = -(-count // (shares * BLOCKS_PER_SHARE))
            share_out(shares, threads, lambda i, thread: entry(i * block, count, block, shares * block, thread, *args))

        return launch

    def asarray(self, array: Array) -> Array:
        array = to_numpy(array)
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()

    def copy_to_host(self, array: Array) -> NDArray[Any]:
        if array.nbytes < 2 * SPAN_BYTES:
            return array.copy()
        copy = np.empty(array.shape, array.dtype)
        self._in_spans(array, lambda span: np.copyto(copy[span], array[span]))
        return copy

    def replicas(self, slots: int) -> int:
        return max(1, min(self.threads, REPLICATED_SLOTS // slots))

    def sort(self, keys: Array) -> None:
        # NumPy's vectorised sort runs on one thread, so halve at the median until each thread has a part.
        parts = [keys]
        while len(parts) < self.threads and len(parts[0]) > 2 * WORK_PER_THREAD:
            self._each(parts, lambda part: part.partition(len(part) // 2))
            parts = [half for part in parts for half in np.split(part, [len(part) // 2])]
        self._each(parts, np.ndarray.sort)

    def sort_with_order(self, keys: Array, bits: int) -> tuple[Array, Array]:
        # Sorting keys with their index in the low bits is several times faster than argsort, and stable.
        # Keys too wide for that go a digit at a time, lowest first.
        digit_bits = 64 - _index_bits(keys)
        if bits <= digit_bits:
            return self._sort_digits(keys)
        order = self._sort_digits(keys)[1]
        for shift in range(digit_bits, bits, digit_bits):
            order = order[self._sort_digits(keys[order] >> shift)[1]]
        return keys[order], order

    def _sort_digits(self, keys: Array) -> tuple[Array, Array]:
        """``sort_with_order`` of as many of the keys' low bits as leave room for an index."""
        index_bits = _index_bits(keys)
        packed = np.empty(len(keys), np.uint64)

        def pack(span: slice) -> None:
            part = np.left_shift(keys[span], index_bits, out=packed[span])
            part |= np.arange(span.start, span.stop, dtype=np.uint64)

        def unpack(span: slice) -> None:
            np.bitwise_and(packed[span], (1 << index_bits) - 1, out=order[span], casting="unsafe")
            packed[span] >>= index_bits

        self._in_spans(packed, pack)
        self.sort(packed)
        order = np.empty(len(keys), index_dtype(len(keys)))
        self._in_spans(packed, unpack)
        return packed, order

    def flags(self, count: int) -> tuple[Array, NDArray[np.int32]]:
        flags = np.zeros(count, np.int32)
        return flags, flags

    def tape(self, launches: Sequence[Recorded], arrays: int, scalars: Sequence[np.dtype[Any]]) -> Tape:
        return _CpuTape(self, launches, arrays)

    def wait(self) -> None:
        """A launch returns only when it has ended."""

    def _in_spans(self, array: Array, action: Callable[[slice], None]) -> None:
        """Share out slices of the array's rows, each small enough to stay in cache."""
        rows, spans = len(array), array.nbytes // SPAN_BYTES
        if spans <= 1:
            action(slice(0, rows))
        else:
            self._each([slice(rows * i // spans, rows * (i + 1) // spans) for i in range(spans)], action)

    def _each(self, parts: list[Any], action: Callable[[Any], None]) -> None:
        share_out(len(parts), self.threads, lambda i, thread: action(parts[i]))


@dataclass
class _CpuTape(Tape):
    cpu: Cpu
    launches: Sequence[Recorded]
    arrays: int

    def __call__(self, count: int, variables: Sequence[Any], stream: int) -> bool:
        def value(place: int, dtype: np.dtype[Any]) -> Any:
            return variables[place].reshape(-1).view(dtype) if place < self.arrays else variables[place]

        for launch, fixed, arguments, lanes, work in self.launches:
            given = tuple([value(*a) if type(a) is Variable else a for a in arguments])
            launch(self.cpu, fixed or count, given, lanes, 0, (fixed or count) * work)
        return True
