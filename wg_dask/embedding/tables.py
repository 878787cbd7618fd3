"""The tensors behind an embedding: its table, and its optimizer's states side by side in another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wg_dask.embedding.optimizers import Optimizer
from wg_dask.ops.counts import ranges
from wg_dask.runtime.errors import ArgumentError, DTypeError
from wg_dask.tensor.access import View
from wg_dask.tensor.creation import Source, fill
from wg_dask.tensor.description import Description, is_float
from wg_dask.tensor.whole import Placement, Whole
from wg_kernels.chance import key_of
from wg_kernels.language import Array
from wg_kernels.rows.move import random_rows
from wg_kernels.targets import Target


@dataclass
class Random(Source):
    """Uniform within one over the root of the width, so that a row's length does not grow with it."""

    shape: tuple[int, ...]
    seed: int
    dtype = np.dtype(np.float32)

    def pieces(self, target: Target, start: int, stop: int, step: int) -> Iterator[Array]:
        for a, b in ranges(stop - start, step):
            yield random_rows(target, key_of(self.seed), start + a, start + b, self.shape[1], self.shape[1] ** -0.5)


class _Ones(Source):
    def pieces(self, target: Target, start: int, stop: int, step: int) -> Iterator[Array]:
        for a, b in ranges(stop - start, step):
            yield target.xp.ones((b - a, 2), np.float32)


def state_bytes(optimizer: Any, shape: tuple[int, ...]) -> int:
    """What the optimizer keeps for each row of a table of this shape."""
    if optimizer is not None and (not isinstance(optimizer, Optimizer) or type(optimizer) is Optimizer):
        raise DTypeError(f"optimizer must be one such as wg.Adam(lr=0.01), not {optimizer!r}")
    if len(shape) != 2:
        raise ArgumentError(f"an embedding has two dimensions, not the shape {shape}")
    return 4 * optimizer.state_width(shape[1]) if optimizer else 0


def make_states(table: View, optimizer: Optimizer | None, saved: Mapping[str, Source]) -> View | None:
    """The optimizer's states, as saved or else fresh, beside the table's shards and in its tier if they fit."""
    whole = table.whole
    if optimizer and (not is_float(table.dtype) or whole.description.layout.sub):
        found = "a quantised one" if is_float(table.dtype) else table.dtype
        raise DTypeError(f"an optimizer needs a table of plain floats, not {found}")
    if not optimizer or not optimizer.state_names:
        return None
    rows, dim = table.shape
    description = Description.check((rows, optimizer.state_width(dim)), np.float32)
    placement = Placement("auto", "auto" if whole.is_local else "distributed", np.diff(whole.plan))
    owners = [] if whole.is_local else [home.shard.address for home in whole.homes]
    states = Whole.reserve(description, placement, replace(whole.settings, workers=tuple(sorted({*owners}))), owners)
    states.allocate(states.choose_location("auto", description.row_bytes, fastest=whole.location))
    view = View.of(states)
    for name, columns in optimizer.state_columns(dim).items():
        if source := saved.get(name, _Ones() if name == "beta12t" else None):
            fill(view.columns(*columns), source)
    return view
