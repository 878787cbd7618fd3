"""Repeat a gather, a scatter or a step on a shard of this process by playing the launches of an earlier one.

Only the long way checks arguments and plans kernels. A shortcut serves calls with the same label, and hands any
that it cannot finish back to the long way.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wg_dask.ops.interchange import Kind, Operand, kind_of
from wg_kernels.compiler.recording import Recording, size_class
from wg_kernels.language import Array
from wg_kernels.rows.move import Rows
from wg_kernels.targets import Target
from wg_kernels.targets.base import Tape, address_of

if TYPE_CHECKING:
    from wg_dask.tensor.shard import Shard

MOST_KEPT = 256


Attempt = tuple[Any, Kind, tuple[Operand, Operand], bool]
"""A call as a shortcut sees it: its label, its kind, the ids and the rows, and whether it writes.

It is a plain tuple, since a small gather takes only microseconds.
"""
Repeater = Callable[[], Callable[[Any], Any] | None]
"""A weak reference to a kind's `gatherer`."""


def attempt_at(what: Any, kind: Kind, ids: Operand, rows: Operand, writes: bool) -> Attempt:
    """A recording's scratch serves only the counts of its size class."""
    return (what, writes, kind, ids[0], rows[0], size_class(ids[1][0])), kind, (ids, rows), writes


def attempt_to_write(what: Any, ids: Any, rows: Any, row_shape: tuple[int, ...]) -> Attempt | None:
    kind = kind_of(ids)
    first, second = kind.operand(ids), kind.operand(rows) if type(rows) is type(ids) and kind_of(rows) is kind else None
    if not (first and second and len(first[1]) == 1 and first[1][0] and second[1] == (*first[1], *row_shape)):
        return None
    return attempt_at(what, kind, first, second, True)


class _Shortcut(NamedTuple):
    tape: Tape
    backings: int
    start: int
    stop: int
    """The addresses of the rows that it works on."""
    row_bytes: int
    """The size of each of the caller's rows."""


def take(attempt: Attempt, shard: "Shard", other: "Shard | None" = None, scalars: Sequence[Any] = ()) -> bool:
    """Say whether a shortcut did the job. If not, nothing has been written. The caller has locked any ``other``."""
    label, kind, operands, writes = attempt
    count = operands[0][1][0]
    with shard.lock:
        found = (other or shard).kept.get(label)
        if found is None:
            return False
        tape, backings, start, stop, row_bytes = found
        if backings != shard.backings or (writes and start - count * row_bytes < operands[1][2] < stop):
            return False
        shard.faulted[0] = 0
        try:
            return tape(count, (operands[0][3], operands[1][3], *scalars), kind.stream()) and not shard.faulted[0]
        finally:
            if writes:
                shard.count_write(other)


def repeater(attempt: Attempt, shard: "Shard", ids: Any) -> Repeater:
    """The shortcut that a gather has just taken, for ids of the same type, with nothing left to look up.

    Finding a shortcut takes a fifth of a small gather's time.
    """
    label, kind, operands, _ = attempt
    with shard.lock:
        if (found := shard.kept.get(label)) is None:
            return no_repeater
        # The shard keeps this function, which must not keep the shard.
        tape, backings = found.tape, found.backings
        owner, faulted, lock = weakref.ref(shard), shard.faulted, shard.lock

        def play(count: int, arrays: Sequence[Any], stream: int) -> bool:
            with lock:
                faulted[0] = 0
                is_current = (now := owner()) is not None and now.backings == backings
                return is_current and tape(count, arrays, stream) and not faulted[0]

        if (key := (label, type(ids))) not in shard.kept:
            most = size_class(len(ids))
            shard.kept[key] = kind.gatherer(type(ids), range(most // 2 + 1, most + 1), *operands, play)
        return weakref.ref(shard.kept[key])


def no_repeater() -> None:
    return None


@contextlib.contextmanager
def leaving(
    attempt: Attempt | None,
    shard: "Shard",
    target: Target,
    rows: Rows | None,
    arrays: Sequence[Array],
    other: "Shard | None" = None,
    scalars: Sequence[Any] = (),
) -> Iterator[None]:
    """Record the kernels within, if the ``arrays`` that they take are the caller's own and no part of the rows."""
    start, stop = (address_of(rows.data), address_of(rows.data) + len(rows.data)) if rows else (0, 0)
    addresses = [*map(address_of, arrays)]
    if not attempt or addresses != [o[2] for o in attempt[2]] or any(start <= at < stop for at in addresses):
        yield
        return
    with Recording(target, len(arrays[0]), arrays, scalars) as recording:
        yield
    if tape := recording.tape():
        kept = (other or shard).kept
        if len(kept) > MOST_KEPT:
            kept.clear()
        kept[attempt[0]] = _Shortcut(tape, shard.backings, start, stop, arrays[1].nbytes // len(arrays[0]))
