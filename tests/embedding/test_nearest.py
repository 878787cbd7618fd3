import numpy as np
import pytest

import wg_dask as wg
from tests.support import LOCATIONS, on_host


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_it_finds_what_a_full_sort_does(target, budget, location, metric):
    rng = np.random.default_rng(0)
    table, vectors = rng.normal(size=(5000, 12)).astype(np.float32), rng.normal(size=(30, 12))
    scores = vectors @ table.T
    if metric == "cosine":
        scores /= np.linalg.norm(vectors, axis=1)[:, None] * np.linalg.norm(table, axis=1)
    with budget("8MB"):
        ids, found = wg.Embedding(table, location=location).nearest(target.xp.asarray(vectors), 7, metric)
    assert isinstance(ids, target.array_type)
    assert on_host(ids).tolist() == np.argsort(-scores)[:, :7].tolist()
    np.testing.assert_allclose(on_host(found), -np.sort(-scores)[:, :7], rtol=1e-5)


def test_ties_go_to_the_lowest_row_and_later_rows_can_win(device):
    table = np.repeat(np.arange(1000.0) // 300, 2).reshape(-1, 2)
    e = wg.Embedding(table, dtype="float16")
    assert e.nearest([[1, 0], [-1, 0], [0, 0]], 3, "dot")[0].tolist() == [[900, 901, 902], [0, 1, 2], [0, 1, 2]]
    assert e.nearest([-1, -1], 2)[1].tolist() == [0, 0]
    assert e.nearest([1, 0], 5000, "dot")[0].tolist() == np.argsort(-table[:, 0], kind="stable").tolist()
    assert e.nearest(np.ones((0, 2)))[0].shape == (0, 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([1, 2, 3],), "shape"), (([1, np.nan],), "NaN"), (([1, 2], 0), "k must"), (([1, 2], 1, "l2"), "metric must")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        wg.Embedding((3, 2)).nearest(*arguments)
