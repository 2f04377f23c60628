"""Whole LSTM and GRU layers."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.usefixtures("no_fallback")


def results(layer, x, device, twice=False):
    layer, x = copy.deepcopy(layer).to(device), x.to(device, copy=True).requires_grad_()
    batch = x.size(0 if layer.batch_first else 1)
    state = (
        torch.full((layer.num_layers * (1 + layer.bidirectional), batch, layer.hidden_size), 0.5)
        .to(x)
        .requires_grad_()
    )
    outputs = tree_leaves(layer(x, (state, state * 2) if isinstance(layer, nn.LSTM) else state))
    leaves = [x, state, *layer.parameters()]
    gradients = torch.autograd.grad([each.sin().sum() for each in outputs], leaves, create_graph=twice)
    if twice:
        gradients = torch.autograd.grad(gradients[0].square().sum(), leaves)
    return [each.detach().cpu() for each in (*outputs, *gradients)]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 2, "bidirectional": True, "batch_first": True},
        {"bias": False, "dtype": torch.float64},
    ],
)
@pytest.mark.parametrize("twice", [False, True])
def test_values_and_gradients_are_the_cpus(kind, options, twice, launches):
    layer, x = kind(5, 6, **options), torch.randn(9, 11, 5, dtype=options.get("dtype"))
    with torch.backends.mkldnn.flags(enabled=False):
        expected = results(layer, x, "cpu", twice)
    torch.testing.assert_close(results(layer, x, "cuda", twice), expected, rtol=1e-4, atol=1e-4)
    assert 0 < sum(each.startswith("sequences") for each in launches) <= 2 * layer.num_layers


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_under_autocast(kind):
    layer, x = kind(8, 16, bidirectional=True), torch.randn(12, 3, 8)
    with torch.autocast("cuda", torch.float16):
        actual = results(layer, x, "cuda")
    assert actual[0].dtype == torch.float16
    torch.testing.assert_close(actual, results(layer, x, "cpu"), rtol=2e-2, atol=2e-2, check_dtype=False)


@pytest.mark.filterwarnings("ignore")
def test_other_calls_are_left_to_torch(launches):
    x = torch.randn(9, 2, 5)
    for layer, given in (nn.LSTM(5, 6, proj_size=3), x), (nn.LSTM(5, 6), x[:3]):
        expected = layer(given)[0]
        layer.cuda()
        with torch.inference_mode():
            torch.testing.assert_close(layer(given.cuda())[0].cpu(), expected)
    assert set(launches) == {"cells.lstm"}
    traced = torch.jit.trace(layer, x.cuda(), check_trace=False)
    assert "aten::lstm" in str(traced.graph)
    torch.testing.assert_close(traced(x.cuda())[0][:3].cpu(), expected)
