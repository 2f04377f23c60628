"""Nested, quantized and sparse tensors give on the GPU what they give on the CPU."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("ignore")]


def values(*shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device)


def plain(x):
    if x.is_nested:
        return [each.detach().cpu() for each in x.unbind()]
    return [x.int_repr().cpu(), x.dequantize().cpu()] if x.is_quantized else x.detach().cpu()


def assert_as_on_cpu(call, on_cpu=None):
    actual, expected = tree_leaves(call("cuda")), tree_leaves((on_cpu or call)("cpu"))
    assert all(each.is_cuda for each in actual)
    torch.testing.assert_close(list(map(plain, actual)), list(map(plain, expected)), atol=1e-4, rtol=1e-4)


def rows(device):
    return [values(length, 8, device=device) for length in (2, 5, 3)]


def nested(device, **options):
    return torch.nested.nested_tensor(rows("cpu"), device=device, **options)


def by_head(x):
    return x.reshape(3, -1, 2, 4).transpose(1, 2)


DIFFERENTIABLE = {
    "arithmetic": lambda x: (x * 2 + x * x).abs().neg(),
    "activations": lambda x: F.gelu(F.silu(x.relu())),
    "linear": lambda x: F.linear(x, values(3, 8, device=x.device), values(3, device=x.device)),
    "layer_norm": lambda x: F.layer_norm(x, (8,), values(8, device=x.device), values(8, device=x.device)),
    "softmax": lambda x: x.softmax(2),
    "bmm": lambda x: x.bmm(x.transpose(1, 2)),
    "matmul": lambda x: by_head(x) @ by_head(x).transpose(2, 3),
    "attention": lambda x: F.scaled_dot_product_attention(*[by_head(x).contiguous()] * 3).contiguous(),
    "views": lambda x: x.unsqueeze(2).squeeze(2).clone(),
}


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_strided_with_gradients(name):
    def call(device):
        x = nested(device, requires_grad=True)
        y = DIFFERENTIABLE[name](x).to_padded_tensor(0.5)
        return y, torch.autograd.grad(y.sin().sum(), x)

    assert_as_on_cpu(call)


def inferring(module, x, *more):
    torch.manual_seed(0)
    return module().eval().to(x.device)(x, *more)


STRIDED = {
    "functions": lambda x: (x.sin(), x.cos(), x.tanh(), x.sgn(), x.abs().sqrt(), x / 2, x - x.cos()),
    "in place": lambda x: x.clone().mul_(2).add_(x).relu_().tanh_().neg_(),
    "comparisons": lambda x: (x > 0, x >= 0, x == 0, x.isnan(), (x > 0).logical_not()),
    "masks": lambda x: x.masked_fill(x > 0, 3),
    "like": lambda x: (
        torch.ones_like(x),
        torch.zeros_like(x),
        torch.empty_like(x).copy_(x),
        x.clone().fill_(2),
    ),
    "parts": lambda x: (x.chunk(2, 2), x.split([3, 5], 2), x.select(2, 1), x[1], x.narrow(0, 1, 2)),
    "cat": lambda x: (torch.cat([x, x]), torch.cat([x, x], 2)),
    "embedding": lambda x: F.embedding(
        (x > 0).long().select(2, 0).contiguous(), values(2, 3, device=x.device)
    ),
    "moves": lambda x: (x.to("cpu").to(x.device).double(), x.cpu().to(x.device.type)),
    "from a mask": lambda x: torch._nested_tensor_from_mask(y := x.to_padded_tensor(0), y[..., 0] != 0),
    "from a dense tensor": lambda x: torch.nested.as_nested_tensor(x.to_padded_tensor(0)),
    "MultiheadAttention": lambda x: inferring(lambda: nn.MultiheadAttention(8, 2, batch_first=True), x, x, x),
    "encoder layer": lambda x: inferring(lambda: nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), x),
}


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("name", STRIDED)
@torch.no_grad()
def test_strided(name):
    assert_as_on_cpu(lambda device: STRIDED[name](nested(device)))


@pytest.mark.usefixtures("no_fallback")
def test_a_dense_operand_is_broadcast_over_each_sequence():
    def expected(device):
        pairs = zip(rows(device), values(3, 1, 8, device=device), strict=True)
        return torch.nested.nested_tensor([(x + y) * y for x, y in pairs])

    assert_as_on_cpu(lambda device: (nested(device) + (y := values(3, 1, 8, device=device))) * y, expected)


def test_a_norm_over_the_ragged_dimension_is_refused():
    with pytest.raises(RuntimeError):
        F.layer_norm(nested("cuda"), (2, 8))


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_jagged_attention(is_causal, dtype):
    def attend(x):
        heads = x.unflatten(-1, (1, 8)).transpose(-3, -2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=is_causal).transpose(-3, -2)

    parts = [each.to(dtype).requires_grad_() for each in rows("cuda")]
    y = attend(torch.nested.as_nested_tensor(parts, layout=torch.jagged)).values()
    expected = torch.cat(list(map(attend, parts)))
    gradients = (torch.autograd.grad(each.sin().sum(), parts) for each in (y, expected))
    error = 1e-4 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close((y, next(gradients)), (expected, next(gradients)), atol=error, rtol=error)


def per_tensor(device):
    return torch.quantize_per_tensor(values(2, 3, 4, 4, device=device), 0.0371, 5, torch.qint8)


def per_channel(device):
    scales, zeros = values(3, device=device).abs() / 9 + 0.01, torch.arange(3, device=device)
    return torch.quantize_per_channel(values(2, 3, 4, device=device), scales, zeros + 100, 1, torch.quint8)


def reloaded(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def assigned(x):
    x[torch.tensor([1], device=x.device)] = torch.tensor(0.7, device=x.device)
    return x


QUANTIZED = {
    "views": lambda x: (x[1, :, ::2], x.view(6, 16), x.transpose(0, 2).contiguous(), x[None].squeeze()),
    "functions": lambda x: (x.relu(), x.clone().relu_(), F.gelu(x)),
    "pooling": lambda x: (F.max_pool2d(x, 2), F.adaptive_avg_pool2d(x[..., :3, :3], (1, 3))),
    "extremes": lambda x: (x.max(1).values, x.min(2).values),
    "selection": lambda x: (x.flip(1), x.index_select(1, torch.tensor([2, 0], device=x.device))),
    "fills": lambda x: (x.clone().fill_(0.3), x.clone().masked_fill_(x.int_repr() > 9, -1), assigned(x)),
    "a copy of floats": lambda x: x.copy_(values(2, 3, 4, 4, device=x.device) * 9),
    "a copy takes the scale": lambda x: x.copy_(
        torch.quantize_per_tensor(x.dequantize(), 0.0913, 0, x.dtype)
    ),
}


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized(name):
    assert_as_on_cpu(lambda device: QUANTIZED[name](per_tensor(device)))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("make", [per_tensor, per_channel])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_quantized_tensor_moves_and_is_saved(make, mode):
    def call(device):
        x = make(device)
        with mode():
            return x, x.clone(), x.cpu().to(device), make("cpu").to(device), copy.deepcopy(x), reloaded(x)

    assert_as_on_cpu(call)
    assert "scale=" in repr(make("cuda"))


def test_a_quantized_tensor_stays_on_its_card(two_devices):
    x = per_channel("cuda:1")
    assert x.clone().device == x.dequantize().device == torch.device("cuda:1")
    assert x.to("cuda:0").dequantize().tolist() == x.dequantize().tolist()


def test_a_zero_point_out_of_range_is_refused():
    x = torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="zero_point"):
        torch.quantize_per_tensor(x, 0.1, 300, torch.quint8)
    with pytest.raises(RuntimeError, match="zero_point"):
        torch.quantize_per_channel(x, x, x.long() * 300, 0, torch.quint8)


def test_batched_products_of_compressed_matrices():
    a, b = values(2, 3, 4, device="cuda"), values(2, 4, 3, device="cuda")
    compressed, addend = a.cpu().to_sparse_csr().cuda(), a[..., :3]
    torch.testing.assert_close(torch.bmm(compressed, b), a @ b)
    torch.testing.assert_close(torch.baddbmm(addend, compressed, b, beta=2), 2 * addend + a @ b)


def test_the_legacy_sparse_types():
    kind = torch.cuda.sparse.FloatTensor
    places, numbers = torch.tensor([[0, 1], [1, 0]], device="cuda"), torch.tensor([3.0, 5.0], device="cuda")
    for x in kind(places, numbers), kind(places, numbers, torch.Size([2, 2])):
        assert isinstance(x, kind) and x.to_dense().tolist() == [[0, 3], [5, 0]]
    assert kind(2, 3).is_cuda and kind(2, 3).to_dense().tolist() == [[0] * 3] * 2
    assert x.cpu().type(torch.cuda.sparse.DoubleTensor).type() == "torch.cuda.sparse.DoubleTensor"
    assert not isinstance(numbers, kind) and not isinstance(x, torch.cuda.FloatTensor)
