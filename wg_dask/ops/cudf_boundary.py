"""All that touches cuDF, through its documented Arrow and CuPy interchange only."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def is_cudf(value: Any) -> bool:
    """Whether it is a cuDF object, or a Dask frame of them."""
    return type(getattr(value, "_meta", value)).__module__.partition(".")[0] == "cudf"


def export_column(series: Any) -> Any:
    """A CuPy array of plain numbers, else an Arrow array: ``to_cupy`` turns integers with nulls into floats."""
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
    return series.to_cupy() if plain and not series.null_count else series.to_arrow()


def make_frame(columns: Mapping[str, Any], index: Any) -> Any:
    """A cuDF frame that takes over these CuPy and Arrow arrays."""
    import cudf

    def series(values: Any) -> Any:
        # By default a NaN would become a null.
        on_device = hasattr(values, "__cuda_array_interface__")
        return cudf.Series(values, nan_as_null=False) if on_device else cudf.Series.from_arrow(values)

    frame = cudf.DataFrame({name: series(values) for name, values in columns.items()})
    frame.index = cudf.RangeIndex(index.start, index.stop) if isinstance(index, range) else cudf.Index(index)
    return frame


def enable_dask_frames() -> None:
    """Register cuDF's frames with Dask."""
    import dask_cudf  # noqa: F401
