import numpy as np
import pytest

import wg_dask as wg
from tests.support import LOCATIONS, run_python

torch = pytest.importorskip("torch")
from wg_dask.interop.torch import Embedding, Optimizer  # noqa: E402


@pytest.fixture
def place(device):
    return "cuda" if device == "gpu" else "cpu"


@pytest.mark.parametrize("location", LOCATIONS)
def test_training_matches_pytorchs_own_embedding(place, location):
    torch.manual_seed(0)
    theirs = torch.nn.Embedding(30, 5, device=place)
    ours = Embedding(wg.Embedding(theirs.weight, wg.AdaGrad(0.1, epsilon=1e-10), location=location))
    optimizers = Optimizer(torch.nn.Sequential(ours)), torch.optim.Adagrad(theirs.parameters(), 0.1)
    schedules = [torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5) for optimizer in optimizers]
    for _ in range(5):
        ids, other = torch.randint(30, (2, 8, 3), device=place)
        for lookup, optimizer, schedule in zip((ours, theirs), optimizers, schedules, strict=True):
            lookup(ids).sum().backward()
            optimizer.zero_grad()
            # Two lookups and two backward passes make one step.
            (lookup(ids) * lookup(other)).sin().sum().backward()
            lookup(ids[0]).sum().backward()
            optimizer.step()
            schedule.step()
    np.testing.assert_allclose(ours.table.compute(), theirs.weight.detach().cpu(), rtol=1e-4, atol=1e-5)


def test_nothing_is_collected_when_no_gradient_is_wanted(place):
    lookup, ids = (
        Embedding(wg.Embedding((4, 2), wg.SGD(1), dtype="bfloat16"), torch.float32),
        torch.tensor([1], device=place),
    )
    with torch.no_grad():
        assert not lookup(ids).requires_grad
    assert (lookup(ids).requires_grad, lookup(ids).dtype, lookup.gradients) == (True, torch.float32, [])
    assert not lookup.requires_grad_(False)(ids).requires_grad
    frozen = Embedding(wg.Embedding((4, 2)))
    assert not frozen(ids).requires_grad
    with pytest.raises(ValueError, match="no wg_dask Embedding that has an optimizer"):
        Optimizer(frozen)


def test_a_reused_id_buffer_and_a_second_step_change_nothing(place):
    lookup, ids = Embedding(wg.Embedding(np.zeros((3, 1)), wg.SGD(1))), torch.tensor([1], device=place)
    optimizer, rows = Optimizer(lookup), lookup(ids)
    ids[0] = 2
    rows.sum().backward()
    optimizer.step()
    optimizer.step()
    assert lookup.table.compute().ravel().tolist() == [0, -1, 0]


def test_work_queued_on_another_stream_is_waited_for(place):
    if place == "cpu":
        pytest.skip("only a GPU has streams")
    g = wg.Graph.from_edges({"src": np.arange(100), "dst": np.arange(100) + 1})
    for location in LOCATIONS:
        t = wg.Tensor.from_array(np.arange(101.0)[:, None], location=location)
        with torch.cuda.stream(torch.cuda.Stream()):
            for value in (5, 6, 7):
                for call in (t.gather, lambda ids: wg.sample_neighbors(g, ids, [1]).nodes[:50]):
                    ids = torch.zeros(50, dtype=torch.int64, device=place)
                    torch.cuda._sleep(20_000_000)
                    ids += value
                    assert call(ids).ravel().tolist() == [value] * 50


def test_the_package_works_with_neither_pytorch_nor_pyg():
    script = """
import sys
sys.modules["torch"] = sys.modules["torch_geometric"] = None
import wg_dask as wg
[getattr(wg, name) for name in wg.__all__]
g = wg.Graph.from_edges({"src": [0, 1], "dst": [1, 2]})
print(next(iter(wg.NeighborLoader(g, [2], [1], wg.Embedding((3, 4), wg.SGD(1))))).x.shape)
"""
    done = run_python("-c", script)
    assert done.stdout == "(2, 4)\n", done.stderr


def test_a_parent_module_can_freeze_the_table_and_clear_its_gradients(place):
    model, ids = (
        torch.nn.Sequential(Embedding(wg.Embedding([[0.0]], wg.SGD(1)))).to(place),
        torch.tensor([0], device=place),
    )
    ours, dense, gradient = Optimizer(model), torch.optim.SGD(model.parameters(), 1), torch.ones(1, 1, device=place)
    model(ids).backward(10 * gradient)
    model.zero_grad()
    model(ids).backward(gradient)
    gradient.zero_()
    for optimizer in (dense, ours):
        optimizer.step()
        optimizer.zero_grad()
    assert model(ids).item() == -1
    assert not model.requires_grad_(False)(ids).requires_grad
