"""Put the results of a job's parts together: end to end, or merged by key."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from wg_dask.operators.job import Job
from wg_dask.operators.tiles import placed
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.errors import OperatorError
from wg_kernels.language import Array
from wg_kernels.rows.merge import merge
from wg_kernels.targets import Target


def check_parts(job: Job, parts: Sequence[Job]) -> None:
    """Raise unless the parts' outputs can be joined into what ``infer`` gives for the whole."""
    forms = [[(str(spec.dtype), spec.shape[1:]) for spec in part.outputs] for part in (job, *parts)]
    if other := next((form for form in forms if form != forms[0]), None):
        raise OperatorError(
            f"{job.definition.name}: infer must give tiles of any size like rows, not {forms[0]} and {other}"
        )
    for whole, *pieces in zip(job.outputs, *(part.outputs for part in parts), strict=True):
        if job.definition.ufuncs is None and (rows := sum(spec.rows for spec in pieces)) not in Range.of(whole.rows):
            raise OperatorError(
                f"{job.definition.name}: infer gives {whole} for the whole input, but {rows} rows for its "
                f"{len(parts)} tiles end to end. An operator that reduces across rows needs combine="
            )


class Combiner:
    """Takes the results of parts from any thread, and writes those of a known size straight to their place."""

    def __init__(self, target: Target, job: Job, parts: Sequence[Job]) -> None:
        check_parts(job, parts)
        self._target, self._ufuncs = target, parts[0].definition.ufuncs
        self._pieces: list[list[Any]] = [[None] * len(parts) for _ in parts[0].results]
        self._places: dict[int, tuple[Array, list[int]]] = {}
        for i, specs in enumerate(zip(*(part.results for part in parts), strict=True)):
            if self._ufuncs is None and not any(isinstance(spec.rows, Range) for spec in specs):
                starts = [*accumulate((spec.rows for spec in specs), initial=0)]
                self._places[i] = target.xp.empty((starts[-1], *specs[0].shape[1:]), specs[0].dtype), starts

    def put(self, part: int, arrays: Sequence[Array]) -> None:
        for i, array in enumerate(arrays):
            array = array if isinstance(array, self._target.array_type) else placed(self._target, array)
            if i in self._places:
                whole, starts = self._places[i]
                whole[starts[part] : starts[part + 1]] = array
            else:
                self._pieces[i][part] = array

    def compact(self) -> None:
        """Merge the parts so far once they have doubled, so that memory follows the distinct keys."""
        first, *rest = [len(piece) for piece in self._pieces[0] if piece is not None] or [0]
        if self._ufuncs is not None and sum(rest) > first:
            self._pieces = [[array] + [None] * (len(self._pieces[0]) - 1) for array in self.finish()]

    def finish(self) -> list[Array]:
        join = self._target.xp.concatenate
        arrays = [
            self._places[i][0] if i in self._places else join([piece for piece in pieces if piece is not None])
            for i, pieces in enumerate(self._pieces)
        ]
        return arrays if self._ufuncs is None else merge(self._target, arrays, self._ufuncs)
