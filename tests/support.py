"""Test data and independent references."""

import os
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

DATA = Path(os.environ.get("WG_DASK_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
LOCATIONS = ["device", "host", "disk"]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def data_file(name):
    if not DATA.is_dir():
        pytest.skip(f"the public test graphs are not in {DATA}; WG_DASK_TEST_DATA says where they are")
    return DATA / name


def whole(tables):
    return pa.concat_tables(tables)


def skewed_edges(vertices, edges, seed=0, skew=4):
    """Arcs with hubs at both ends, parallel arcs and loops."""
    rng = np.random.default_rng(seed)
    shuffle = rng.permutation(vertices)
    src, dst = (shuffle[(rng.random(edges) ** skew * vertices).astype(int)] for _ in range(2))
    return pd.DataFrame({"src": src, "dst": dst, "weight": rng.random(edges).astype(np.float32)})


def canonical(edges):
    return edges.sort_values(list(edges.columns), ignore_index=True)


def computed(frame):
    """A Dask frame's rows, once their dtypes are seen to be those it promised."""
    result = frame.compute().reset_index(drop=True)
    assert result.dtypes.to_dict() == frame.dtypes.to_dict()
    return result


def assert_frames_match(found, expected, rtol=1e-9):
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), expected.reset_index(drop=True), check_dtype=False, rtol=rtol, atol=1e-12
    )


def networkx_ranks(edges, directed=True, vertices=(), **options):
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(vertices)
    weights = edges["weight"] if "weight" in edges else np.ones(len(edges))
    graph.add_weighted_edges_from(zip(edges["src"], edges["dst"], map(float, weights), strict=True))
    return pd.Series(nx.pagerank(graph, tol=1e-10 / len(graph), max_iter=1000, **options)).sort_index()


def l1_distance(ranks, expected):
    assert ranks["vertex"].tolist() == expected.index.tolist()
    return np.abs(ranks["pagerank"].to_numpy() - expected.to_numpy()).sum()


def run_python(*arguments, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env={**os.environ, **(env or {})}, capture_output=True, text=True, **options)


def on_host(array):
    """A NumPy, CuPy or PyTorch array as NumPy's."""
    return array.cpu().numpy() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else np.asarray(array)


def assert_same(found, expected):
    """The same shape, dtype and bits."""
    found, expected = on_host(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    bits = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(bits), expected.view(bits))
