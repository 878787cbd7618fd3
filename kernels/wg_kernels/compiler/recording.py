"""Record the launches that a call makes, so that later calls like it skip the Python that planned them.

For a small batch that Python takes several times as long as the kernels do.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from wg_kernels.language import Array
from wg_kernels.targets.base import Launch, Recorded, Tape, Target, Variable, address_of

current: ContextVar["Recording | None"] = ContextVar("recording", default=None)


class Fixed(int):
    """A count of items that stays the same when a recording is played for another number of them."""


def size_class(count: int) -> int:
    """One recording serves all the counts that round up to the same power of two."""
    return 1 << (count - 1).bit_length()


def scratch_for(target: Target, count: int, dtype: type[np.generic]) -> Array:
    """An empty array that, under a recording, has room behind it for any count of its size class."""
    return target.xp.empty(size_class(count) if current.get() else count, dtype)[:count]


class Recording:
    """A context whose launches each take ``count`` items, or a `Fixed` number.

    An argument that starts where one of the ``arrays`` does, or is one of the NumPy ``scalars``, becomes a
    variable. The caller sees to it that nothing but kernels runs, and that all other arguments suit every replay.
    """

    def __init__(self, target: Target, count: int, arrays: Sequence[Array], scalars: Sequence[np.generic] = ()) -> None:
        self._target, self._count, self._scalars = target, count, scalars
        self._addresses = [address_of(array) for array in arrays]
        self._launches: list[Recorded] = []

    def __enter__(self) -> "Recording":
        self._token = current.set(self)
        return self

    def __exit__(self, *error: Any) -> None:
        current.reset(self._token)

    def add(self, launch: Launch, count: int, arguments: tuple[Any, ...], lanes: int, work: int) -> None:
        assert isinstance(count, Fixed) or count == self._count
        fixed = count if isinstance(count, Fixed) else None
        self._launches.append(Recorded(launch, fixed, tuple(map(self._marked, arguments)), lanes, work // count))

    def _marked(self, argument: Any) -> Any:
        if isinstance(argument, self._target.array_type):
            found = [i for i, at in enumerate(self._addresses) if argument.size and at == address_of(argument)]
        else:
            found = [i for i, scalar in enumerate(self._scalars, len(self._addresses)) if scalar is argument]
        return Variable(found[0], argument.dtype) if found else argument

    def tape(self) -> Tape | None:
        """What plays the launches again, unless two of the variables could not be told apart."""
        distinct = len({*self._addresses, *map(id, self._scalars)}) == len(self._addresses) + len(self._scalars)
        if not (distinct and self._count):
            return None
        return self._target.tape(self._launches, len(self._addresses), [scalar.dtype for scalar in self._scalars])
