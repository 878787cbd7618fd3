import json
import threading
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import wg_dask as wg
from tests.support import LOCATIONS, on_host, skewed_edges

EDGES = skewed_edges(200, 3000) * [10, 10, 1]
IDS = np.random.default_rng(0).permutation(220) * 10
"""Whose row is whose. Twenty rows are of no vertex."""
X = np.stack([IDS, -IDS], axis=1).astype(np.float32)


@pytest.fixture
def g(device):
    return wg.Graph.from_edges(EDGES, vertices=np.arange(200) * 10)


def loader(g, **options):
    defaults = {"features": X, "labels": IDS % 7, "ids": IDS, "batch_size": 16, "seed": 3}
    return wg.NeighborLoader(g, np.arange(0, 1000, 10), [3, 2], **defaults | options)


def digest(batches):
    return [[on_host(a).tolist() for a in (b.positions, b.x, b.y, *b.edge_index)] for b in batches]


def test_rows_attach_to_their_vertices_and_edges_run_to_the_centre(g):
    arcs, seen = set(zip(EDGES["src"], EDGES["dst"], strict=True)), []
    batches = list(loader(g))
    assert [batch.batch_size for batch in batches] == [16] * 6 + [4]
    for batch in batches:
        ids = g.ids(batch.positions)
        assert batch.x.tolist() == np.stack([ids, -ids], axis=1).tolist()
        assert batch.y.tolist() == (ids[: batch.batch_size] % 7).tolist()
        assert IDS[batch.rows].tolist() == ids.tolist()
        assert set(zip(*ids[np.concatenate(batch.edge_index, axis=1)], strict=True)) <= arcs
        assert batch.edge_index[0][1].max() < batch.batch_size
        seen += ids[: batch.batch_size].tolist()
    assert sorted(seen) == list(range(0, 1000, 10)) != seen


def test_rows_that_could_attach_to_the_wrong_vertex_are_refused(g):
    with pytest.raises(ValueError, match="ids= must say whose row is whose"):
        loader(g, ids=None, features=X[:200], labels=None)
    with pytest.raises(ValueError, match="the vertex 0 has no rows in features"):
        loader(g, ids=IDS + 10)
    with pytest.raises(ValueError, match="the vertex 0 has 2 rows"):
        loader(g, ids=np.where(IDS == 2100, 0, IDS))
    with pytest.raises(ValueError, match="ids has 219 values, but features has 220 rows"):
        loader(g, ids=IDS[1:])
    with pytest.raises(ValueError, match="has 3 rows for 2 vertices"):
        wg.NeighborLoader(wg.Graph.from_edges({"src": [0], "dst": [1]}), [0], [1], np.eye(3))
    own = loader(g, features=wg.Embedding(X, ids=IDS), labels=None, ids=None)
    assert next(iter(own)).x.tolist() == next(iter(loader(g))).x.tolist()


@pytest.mark.parametrize("stop", [0, 3, 7, 9])
def test_epochs_differ_and_a_state_resumes_mid_epoch(g, stop):
    whole = loader(g, prefetch=0)
    expected = digest(whole) + digest(whole) + digest(whole)
    assert expected[:7] != expected[7:14]
    first = loader(g)
    batches = (batch for _ in range(2) for batch in first)
    assert digest(next(batches) for _ in range(stop)) == expected[:stop]
    second = loader(g, seed=None, prefetch=5)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert digest(second) + digest(second) == expected[stop : 14 + 7 * (stop >= 7)]
    with pytest.raises(ValueError, match="batch_size=16, not 8"):
        loader(g, batch_size=8).load_state_dict(first.state_dict())


def test_leaving_early_ends_the_thread_and_the_epoch(g):
    reference, left = loader(g), loader(g)
    for _ in left:
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("wg-loader")]
    assert digest(left) == (digest(reference), digest(reference))[1]


def test_batches_are_made_while_the_caller_works(g, monkeypatch):
    made, gather = threading.Semaphore(0), wg.NeighborLoader._read
    monkeypatch.setattr(wg.NeighborLoader, "_read", lambda *arguments: (gather(*arguments), made.release()))
    batches = iter(loader(g, prefetch=2))
    next(batches)
    assert all(made.acquire(timeout=60) for _ in range(3))


@pytest.mark.parametrize("optimizer", [wg.SGD(1), None])
def test_prefetched_rows_are_never_stale(g, optimizer):
    e = wg.Embedding(X, optimizer)
    for batch in loader(g, features=e):
        assert batch.x.tolist() == e.compute()[batch.rows].tolist()
        e.table.scatter(batch.rows, batch.x + 1)


def test_ranks_get_disjoint_seeds_in_equally_many_batches(g):
    ranks = [list(loader(g, batch_size=11, comm=SimpleNamespace(rank=rank, size=3))) for rank in range(3)]
    assert [[batch.batch_size for batch in batches] for batches in ranks] == [[11, 11, 12], [11] * 3, [11] * 3]
    assert sorted(p for batches in ranks for b in batches for p in b.positions[: b.batch_size]) == list(range(100))


def test_batches_come_as_pytorch_tensors_where_the_work_is_done(g, device):
    pytest.importorskip("torch")
    batches = list(loader(g, output="torch"))
    assert {a.device.type for b in batches for a in (b.x, b.y, *b.edge_index)} == {{"gpu": "cuda"}.get(device, "cpu")}
    assert digest(batches) == digest(loader(g))


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("direction", ["in", "out"])
def test_aggregating_matches_scipy_with_everything_past_the_budget(device, budget, location, direction):
    edges, rng = skewed_edges(4000, 150_000, skew=6), np.random.default_rng(0)
    x, order = rng.normal(size=(4001, 33)).astype(np.float32), rng.permutation(4001)
    live = edges[edges.weight > 0.1]
    ends = (live.dst, live.src) if direction == "in" else (live.src, live.dst)
    matrix = scipy.sparse.csr_array((np.ones(len(live)), ends), (4001, 4001))
    rows = [x[row] if len(row) else np.zeros((1, 33)) for row in np.split(matrix.indices, matrix.indptr[1:-1])]
    expected = {
        "sum": matrix @ x,
        "mean": matrix @ x / np.maximum(matrix.sum(axis=1), 1)[:, None],
        "max": np.array([row.max(axis=0) for row in rows]),
        "min": np.array([row.min(axis=0) for row in rows]),
    }
    with budget("2MB" if location == "disk" else "1GB"):
        g = wg.Graph.from_edges(edges, weight="weight", vertices=range(4001)).filter(wg.edge("weight") > 0.1)
        t = wg.Tensor.from_array(x[order], location=location)
        for reduce, wanted in expected.items():
            found = wg.aggregate_neighbors(g, t, reduce, direction, ids=order)
            np.testing.assert_allclose(
                found.compute(), wanted[order], rtol=1e-4, atol=1e-3 if reduce == "sum" else 1e-6
            )


def test_aggregating_half_floats_quantised_rows_and_vectors(device):
    g = wg.Graph.from_edges({"src": [0, 1, 1], "dst": [2, 2, 2]})
    x = np.array([[127, 1], [254, -2], [0, 0]], np.float32)
    for t in (wg.Tensor.from_array(x, "bfloat16"), wg.Tensor.from_array(x, quantize="int8")):
        assert wg.aggregate_neighbors(g, t[:, 1], "sum").compute().tolist() == [0, 0, -3]
    with pytest.raises(TypeError, match="must hold floats"):
        wg.aggregate_neighbors(g, [1, 2, 3])
    with pytest.raises(ValueError, match="reduce must be"):
        wg.aggregate_neighbors(g, x, "median")


def test_ids_travel_with_frames_embeddings_and_aggregates(device):
    g, labels = wg.Graph.from_edges({"src": [0, 1], "dst": [1, 2]}), pd.Series([20, 0, 10], index=[2, 0, 1])
    for table in (labels, dd.from_pandas(labels, 2, sort=False)):
        assert next(iter(wg.NeighborLoader(g, [0, 1, 2], [], labels=table, shuffle=False))).y.tolist() == [0, 10, 20]
    e = wg.Embedding([[30.0], [20.0], [10.0]], ids=[2, 1, 0])
    for table in (e, e.table[:, :1]):
        assert wg.aggregate_neighbors(g, wg.aggregate_neighbors(g, table)).compute().ravel().tolist() == [10, 0, 0]
    with pytest.raises(ValueError, match="ids of its own, which differ"):
        wg.aggregate_neighbors(g, e, ids=g.vertices["vertex"])
