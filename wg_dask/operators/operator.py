"""``@wg.operator``, what it makes, and the registry."""

import functools
import importlib.metadata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.base import is_dask_collection

from wg_dask.operators.binding import bind
from wg_dask.operators.concrete import run_now
from wg_dask.operators.definition import Definition
from wg_dask.operators.ragged import Ragged
from wg_dask.ops.interchange import NUMPY, Kind, kind_of, take
from wg_dask.ops.tensor_spec import TensorSpec
from wg_dask.runtime.errors import DTypeError, NotFoundError
from wg_dask.tensor.tensor import Tensor

ENTRY_POINTS = "wg_dask.operators"
_registry: dict[str, "UserOperator"] = {}


class UserOperator:
    """Made by `operator`. Arrays give arrays of the same kind at once; a Dask array or a tensor gives a lazy result."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.__name__, self.__doc__ = definition.name, definition.body.__doc__
        self.__signature__ = definition.prototype.signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        job, arrays = bind(self.definition, args, kwargs)
        if any(isinstance(array, TensorSpec) for array in arrays):
            raise DTypeError(f"{self.__name__} runs on arrays; {self.__name__}.infer takes specs")
        if any(map(is_dask_collection, arrays)):
            from wg_dask.operators.lazy import run_later

            return run_later(job, arrays)
        return run_now(job, arrays, self._kind(args, kwargs))

    def _kind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Kind:
        """That of the first input that is more than NumPy's."""
        given = [*args, *(kwargs.get(each.name) for each in self.definition.prototype.inputs)]
        kinds = (kind_of(value.values if isinstance(value, Ragged) else value) for value in given)
        return next((kind for kind in kinds if kind is not NUMPY), NUMPY)

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """The specs of the outputs, for inputs that are arrays, tensors or specs. The operator does not run."""
        job, _ = bind(self.definition, args, kwargs, needs_sizes=True)
        return job.inferred if self.definition.ufuncs is None else tuple(job.results)

    def to_tensor(self, *args: Any, **kwargs: Any) -> Tensor:
        """Run now, tile by tile, into a new tensor with the layout and the placement that ``infer`` gives."""
        spec = self.infer(*args, **kwargs)
        if not isinstance(spec, TensorSpec) or spec.is_packed:
            raise DTypeError(f"{self.__name__}: a tensor holds one output of numbers, not {spec}")
        values, spare = self(*args, **kwargs), 0
        if spec.layout.kind == "padded":
            spare = spec.stored.shape[1] - spec.shape[1]
            widen = functools.partial(np.pad, pad_width=((0, 0), (0, spare)))
            if is_dask_collection(values):
                values = values.map_blocks(widen, chunks=(values.chunks[0], spec.stored.shape[1]), meta=values._meta)
            else:
                values = widen(take(values))
        quantize = f"int{spec.layout.sub}" if spec.layout.sub else None
        tensor = Tensor.from_array(values, location=spec.placement or "auto", quantize=quantize)
        return tensor[:, :-spare] if spare else tensor

    def __repr__(self) -> str:
        return f"<operator {self.__name__}{self.__signature__}>"


def operator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    infer: Callable[..., Any] | str = "broadcast",
    verify: Callable[..., None] | None = None,
    tiling: Callable[..., Any] | None = None,
    combine: str | Sequence[str] = "concatenate",
    whole: str | Sequence[str] = (),
    placement: str | None = None,
    name: str | None = None,
) -> Any:
    """Make a function of arrays, or a kernel, an operator: lazy, cut into tiles by rows, and held to the budget.

    Its positional parameters are the inputs, and its keyword-only ones the attributes. A hook takes whichever
    of those it names, with a `TensorSpec` for each array.

    Parameters
    ----------
    infer
        Gives the spec of the output, or a tuple of them. ``"broadcast"`` is NumPy's rule, and ``"like"`` gives
        the first input's spec.
    verify
        Raises if the arguments will not do.
    tiling
        Gives a `Tile`, and may also take ``budget`` and ``device``.
    combine
        ``"concatenate"``, or for a merge by key a word for each output: ``"key"``, and then ``"sum"``, ``"min"``
        or ``"max"``.
    whole
        The inputs that every tile needs in full.
    placement
        ``"host"`` for a function that cannot take CuPy arrays.
    name
        For messages and `get_operator`; by default the function's.

    Examples
    --------
    >>> import numpy as np, wg_dask as wg
    >>> @wg.operator(infer=lambda x: x.replace(rows=wg.Range(0, x.rows)))
    ... def above(x, *, limit: float = 0):
    ...     return x[x > limit]
    >>> above(np.array([3, -1, 4]), limit=3)
    array([4])
    """

    def register(body: Callable[..., Any]) -> UserOperator:
        made = UserOperator(Definition.of(body, name, infer, verify, tiling, combine, whole, placement))
        # A cell that is run again takes the name over.
        _registry[made.__name__] = made
        return made

    return register if function is None else register(function)


def get_operator(name: str) -> UserOperator:
    """The operator last defined under this name, or else the one that an installed package offers under it.

    A package offers one with an entry point in the group ``wg_dask.operators``.

    Examples
    --------
    >>> import wg_dask as wg
    >>> _ = wg.operator(lambda x: 2 * x, name="double")
    >>> wg.get_operator("double")([1, 2])
    array([2, 4])
    """
    if name in _registry:
        return _registry[name]
    offered = importlib.metadata.entry_points(group=ENTRY_POINTS)
    if name not in offered.names:
        raise NotFoundError(f"there is no operator called {name!r}, only {sorted({*_registry, *offered.names})}")
    found = offered[name].load()
    if not isinstance(found, UserOperator):
        raise DTypeError(f"the entry point {name!r} names {offered[name].value}, which is not an operator")
    return found
