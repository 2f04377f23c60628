"""Where torch chooses by the type of device, `cuda` gets what it gets on CUDA."""

import copy

import pytest
import torch
from torch import nn
from torch.func import grad, jacrev, vmap
from torch.nn import functional as F

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("ignore")]

LEFT = torch.tensor([[True, False, False], [False, False, False]])
MASKS = {
    "none": {},
    "padding of ones": {"src_key_padding_mask": LEFT.float()},
    "a finite bias": {"src_mask": -torch.ones(3, 3).triu(1)},
    "a wholly masked row": {"src_mask": torch.ones(3, 3).triu(1).bool(), "src_key_padding_mask": LEFT},
    "by head": {"src_mask": torch.arange(36).view(4, 3, 3) % 4 == 0},
}


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("name", MASKS)
@torch.no_grad()
def test_an_encoder_layer_infers_as_the_fused_one(name, norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True, norm_first=norm_first).eval()
    x = torch.randn(2, 3, 8)
    expected = layer(x, **MASKS[name])
    actual = layer.cuda()(x.cuda(), **{key: mask.cuda() for key, mask in MASKS[name].items()})
    torch.testing.assert_close(actual.cpu(), expected, equal_nan=True, atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("options", [{"need_weights": False}, {}, {"average_attn_weights": False}])
@torch.no_grad()
def test_multihead_attention_infers_as_the_fused_one(options):
    def call(device):
        moved = x.to(device)
        return copy.deepcopy(module).to(device)(moved, moved, moved, padding.to(device), **options)

    module, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(2, 3, 8)
    padding = torch.tensor([[True, False, False], [True, True, True]])
    torch.testing.assert_close(call("cuda"), call("cpu"), equal_nan=True, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_lstsq_has_the_default_driver_of_cuda(dtype):
    a, b = torch.randn(5, 3, dtype=dtype), torch.randn(5, 2, dtype=dtype)
    actual = torch.linalg.lstsq(a.cuda(), b.cuda())
    assert actual.residuals.shape == (2,)
    torch.testing.assert_close(actual, torch.linalg.lstsq(a, b, driver="gels"), check_device=False)


def test_the_svd_takes_a_driver():
    a = torch.randn(5, 3)
    for values in (
        torch.linalg.svd(a.cuda(), driver="gesvd").S,
        torch.linalg.svdvals(a.cuda(), driver="gesvdj"),
    ):
        torch.testing.assert_close(values.cpu(), torch.linalg.svdvals(a))


def test_transforms_in_float16():
    x = torch.randn(4, 8).half().cuda().requires_grad_()
    spectrum = torch.fft.fftshift(torch.fft.fftn(x, dim=(0, 1)))
    assert spectrum.dtype == torch.complex32
    expected = torch.fft.fftshift(torch.fft.fftn(x.detach().cpu().float()))
    torch.testing.assert_close(spectrum.cpu().cfloat(), expected, atol=2e-2, rtol=0)
    y = torch.fft.irfft(torch.fft.rfft(input=x), 8)
    torch.testing.assert_close((y, *torch.autograd.grad(y, x, x)), (x, x), atol=1e-2, rtol=0)


def test_new_takes_the_name_of_the_device():
    assert torch.ones(1, device="cuda").new([1, 2], device="cuda").tolist() == [1, 2]


def test_a_device_object_serves_as_an_index():
    card = torch.cuda.device(index := torch.cuda.device_count() - 1)
    names = "get_device_name get_device_capability memory_allocated max_memory_reserved memory_stats"
    names += " current_stream default_stream reset_peak_memory_stats synchronize"
    with torch.cuda.device(0):
        for function in (getattr(torch.cuda, name) for name in names.split()):
            assert function(card) == function(device=card) == function(index), function
        torch.cuda.set_device(card)
        assert torch.cuda.current_device() == index


SWITCHES = ("_jit_set_profiling_executor", "_jit_set_profiling_mode", "_jit_set_texpr_fuser_enabled")


@pytest.mark.parametrize("off", [SWITCHES[:1], SWITCHES[:2], SWITCHES[2:]], ids=str)
def test_scripted_code_runs_under_the_switches_for_the_old_fuser(off):
    unit = torch.jit.CompilationUnit("def gate(x, y):\n  return (x + y) * torch.sigmoid(x + y) + 1.0\n")
    x, y = torch.randn(4, 8), torch.randn(8)
    if off == SWITCHES[2:]:  # Then the profiling executor has seen the device.
        unit.gate(x.cuda(), y.cuda())
    for name in off:
        getattr(torch._C, name)(False)
    try:
        for _ in range(4):
            torch.testing.assert_close(unit.gate(x.cuda(), y.cuda()).cpu(), F.silu(x + y) + 1)
    finally:
        before = [getattr(torch._C, name)(True) for name in off]
    assert not any(before)


def attention_loss(q, k, mask, **options):
    return F.scaled_dot_product_attention(q, k, k.cos(), mask, **options).sin().sum()


TRANSFORMS = {
    "all mapped": lambda q, k, mask: vmap(grad(attention_loss, (0, 1)))(q, k, mask),
    "shared keys": lambda q, k, mask: vmap(grad(attention_loss, (0, 1)), (1, None, None))(
        q.movedim(0, 1), k[0], mask[0]
    ),
    "only the mask": lambda q, k, mask: vmap(grad(attention_loss), (None, None, 0))(q[0], k[0], mask),
    "causal": lambda q, k, mask: vmap(grad(attention_loss), (0, 0, None))(q, k, None, is_causal=True),
    "the mask's gradient": lambda q, k, mask: vmap(grad(attention_loss, 2))(q, k, mask),
    "twice": lambda q, k, mask: vmap(vmap(grad(attention_loss)), (0, None, None))(
        torch.stack([q, -q]), k, mask
    ),
    "jacrev": lambda q, k, mask: jacrev(lambda q: F.scaled_dot_product_attention(q, k[0], k[1])[0, 0, 0])(
        q[0]
    ),
    "backward outside": lambda q, k, mask: grad(lambda q: vmap(attention_loss)(q, k, mask).sum())(q),
}


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_vmap_over_attention(name):
    operands = torch.randn(3, 2, 2, 4, 8), torch.randn(3, 2, 2, 5, 8), torch.randn(3, 4, 5)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        expected = TRANSFORMS[name](*operands)
    actual = TRANSFORMS[name](*(each.cuda() for each in operands))
    torch.testing.assert_close(actual, expected, check_device=False, atol=1e-4, rtol=1e-4)
