import numpy as np
import pytest

from tests.operators.examples import blend, by_key, energy, evens, lists, near, points

torch = pytest.importorskip("torch")


@pytest.fixture
def tensor(device):
    return lambda array: torch.as_tensor(array, device="cuda" if device == "gpu" else "cpu")


@pytest.fixture
def custom_op():
    from wg_dask.interop.torch import custom_op

    return custom_op


def test_opcheck_passes_on_each_kind_of_operator(tensor, custom_op):
    x, keys, ragged = tensor(points(20)), tensor(np.arange(20) % 3), lists(20)
    for op, outputs, arguments, attrs in [
        (blend, 1, (x, None, []), {}),
        (blend, 1, (x, x + 1, [x.to(torch.int8)]), {"share": 0.1}),
        (energy, 1, (x,), {}),
        (near, 2, (x, x[:2]), {"radius": 0.5, "norm": "max"}),
        (by_key, 4, (keys, x), {}),
        (evens, 2, (tensor(ragged.offsets), tensor(ragged.values)), {}),
    ]:
        assert {*torch.library.opcheck(custom_op(op, outputs), arguments, attrs).values()} == {"SUCCESS"}
    assert torch.ops.wg_dask.by_key(keys, x)[3].tolist() == [7, 7, 6]


def test_one_trace_serves_every_size_and_takes_a_gradient(tensor, custom_op):
    exported, traces = custom_op(energy), []
    exported.register_autograd(
        lambda ctx, grad: (2 * ctx.saved_tensors[0] * grad[:, None]).float(),
        setup_context=lambda ctx, inputs, keyword_only_inputs, output: ctx.save_for_backward(inputs[0]),
    )

    @torch.compile(backend=lambda graph, inputs: traces.append(graph) or graph.forward, dynamic=True, fullgraph=True)
    def loss(x):
        return exported(x).sum()

    for rows in (5, 11):
        x = tensor(points(rows)).requires_grad_()
        loss(x).backward()
        torch.testing.assert_close(x.grad, 2 * x.detach())
    assert len(traces) == 1


def test_tensors_go_straight_in_unless_a_gradient_would_be_lost(tensor, custom_op):
    x = tensor(points(4))
    torch.testing.assert_close(blend(x), x / 2)
    with pytest.raises(TypeError, match="blend: x requires a gradient"):
        blend(x.clone().requires_grad_())
    with pytest.raises(TypeError, match="outputs=2"):
        custom_op(near)(x, x, radius=1.0)
