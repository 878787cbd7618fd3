"""All of a tensor's rows as one worker reads them: directly where it can, and else by asking their owners."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from wg_dask.runtime.remote import Request
from wg_dask.tensor.backing import Backing, blank
from wg_dask.tensor.shard import Shard
from wg_kernels.language import Array
from wg_kernels.rows.move import Rows, joined, move, within
from wg_kernels.targets import Target
from wg_kernels.targets.base import to_numpy


class Spread(Backing):
    """It takes no owner's lock, so a read that overlaps a write may see some of a row's old values and some new."""

    read_only = True

    def __init__(
        self,
        homes: Sequence[Any],
        parts: Sequence[Backing | None],
        location: str,
        row_bytes: int,
        ask: Callable[..., Any],
    ) -> None:
        """There is a part for each home, or None if it must be asked."""
        self.location, self.row_bytes, self.count, self._ask = location, row_bytes, homes[-1].stop, ask
        self._parts = [(home, part) for home, part in zip(homes, parts, strict=True) if home.stop > home.start]
        self._joined: dict[Target, tuple[Rows, Array] | None] = {}

    def suits(self, target: Target) -> bool:
        return all(part.suits(target) if part else target.name == "cpu" for _, part in self._parts)

    def reads_by_kernels(self, target: Target) -> bool:
        return bool(self._parts) and all(part and part.reads_by_kernels(target) for _, part in self._parts)

    def read(self, target: Target, ids: Array, out: Rows, writes: Array = None, fault: Array = None) -> None:
        if whole := self._as_one(target):
            return move(target, whole[0], out, ids, writes, fault, leaps=whole[1])
        by_kernels, requests, places = self.reads_by_kernels(target), [], []
        if not by_kernels:
            move(target, blank(target, 0, self.row_bytes), out, target.xp.full(len(ids), -1), writes)
        for i, (home, part) in enumerate(self._parts):
            # The first part also zeroes the padding, and finds the bad ids.
            rows, to = within(target, ids, home.start, home.stop, self.count if by_kernels and not i else 0, writes)
            if not by_kernels:
                rows, to = rows[to >= 0], to[to >= 0]
            if part and len(rows):
                part.read(target, rows, out, to, fault)
            elif len(rows):
                distinct, inverse = target.xp.unique(rows, return_inverse=True)
                requests.append(Request(_stored_rows, (home.shard, to_numpy(distinct))))
                places.append((inverse, to))
        for (inverse, to), found in zip(places, self._ask(requests), strict=True):
            move(target, Rows.of_bytes(target.asarray(found)), out, inverse, to)

    def _as_one(self, target: Target) -> tuple[Rows, Array] | None:
        """What one pass reads, if the target reaches every part at full speed."""
        if target not in self._joined:
            near = [rows for _, part in self._parts if part and (rows := part.near(target))]
            is_whole = len(near) == len(self._parts) and len({rows.stride for rows in near}) == 1
            self._joined[target] = joined(target, near) if is_whole else None
        return self._joined[target]

    def _only_read(self, *arguments: Any, **options: Any) -> NoReturn:
        raise AssertionError("all else is the owners' business")

    write = span = expose = overlaps = _only_read


def _stored_rows(shard: Shard, ids: Array) -> Array:
    result = np.empty((len(ids), shard.row_bytes), np.uint8)
    shard.gather_stored(np.array(ids), Rows.of_bytes(result))
    return result
