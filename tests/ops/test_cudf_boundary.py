import dask
import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import assert_frames_match

cudf = pytest.importorskip("cudf")
dask_cudf = pytest.importorskip("dask_cudf")

EDGES = pd.DataFrame(
    {
        "src": np.array([1, 2**53 + 1]),
        "dst": np.array([2, 1], np.int32),
        "weight": np.array([0.5, 2], np.float32),
        "big": pd.array([2**62 + 1, None], "Int64"),
        "kind": ["a", "b"],
    }
)


@pytest.mark.parametrize("lazy", [False, True])
def test_cudf_in_gives_cudf_out_with_nothing_rounded(device, lazy):
    frame = cudf.from_pandas(EDGES)
    g = wg.Graph.from_edges(dask_cudf.from_cudf(frame, 2) if lazy else frame, weight="weight", attrs=["big", "kind"])
    edges = g.edges.compute()
    assert isinstance(edges, cudf.DataFrame)
    assert edges.to_arrow().to_pydict() == frame.to_arrow().to_pydict()
    assert isinstance(g.join(wg.pagerank(g)).vertices.compute(), cudf.DataFrame)


def test_the_backend_setting_gives_cudf(device):
    g = wg.Graph.from_edges(EDGES)
    with dask.config.set({"dataframe.backend": "cudf"}):
        degrees = g.degrees().compute()
    assert_frames_match(degrees.to_pandas(), g.degrees().compute())


def test_a_null_id_is_not_taken_for_a_float(device):
    with pytest.raises(ValueError, match="'src' has a null id"):
        wg.Graph.from_edges(cudf.DataFrame({"src": [1, None], "dst": [1, 2]}))
