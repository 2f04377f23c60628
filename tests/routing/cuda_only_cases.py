"""Calls of the operators that CUDA has and the CPU lacks or computes otherwise.

Each takes a device. For the CPU it gives what CUDA gives, from plain operators. Run as a program on NVIDIA,
this checks that against CUDA itself.
"""

import itertools
import traceback

import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
CASES = []


def case(*needs):
    def add(function):
        if all(hasattr(aten, name) for name in needs):
            CASES.append(function)
        return function

    return add


def assert_close(actual, expected, error):
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        tolerance = error * wanted.is_floating_point()
        torch.testing.assert_close(got.cpu(), wanted, rtol=tolerance, atol=tolerance, check_dtype=False)


def drawn(device, dtype, *shapes):
    """The same on every device, and exact in 16 bits."""
    generator = torch.Generator().manual_seed(0)
    return [
        (torch.randint(-32, 32, shape, generator=generator) / 32).to(device, dtype).requires_grad_()
        for shape in shapes
    ]


def with_gradients(y, *operands):
    weights = (torch.arange(y.numel()) % 7 / 4 - 0.5).view(y.shape).to(y)
    return y, *torch.autograd.grad(y, operands, weights)


def attended(q, k, v, bias=0, shift=0, before=99, after=99, scale=None):
    """With heads first. The own key of the first query is `shift`."""
    k, v = (x.repeat_interleave(q.size(-3) // x.size(-3), -3) for x in (k, v))
    ahead = torch.arange(k.size(-2)) - torch.arange(q.size(-2))[:, None] - shift
    scores = q @ k.mT * (scale or q.size(-1) ** -0.5) + bias
    scores = scores.masked_fill((ahead < -before) | (ahead > after), -torch.inf)
    return torch._safe_softmax(scores, -1) @ v, scores.logsumexp(-1)


def attended_in_parts(q, k, v, query_starts, key_starts, is_from_end, **band):
    """With the length first."""
    parts = zip(itertools.pairwise(query_starts), itertools.pairwise(key_starts), strict=True)
    results = [
        attended(
            *(x.transpose(0, 1) for x in (q[a:b], k[c:d], v[c:d])), 0, (d - c - b + a) * is_from_end, **band
        )
        for (a, b), (c, d) in parts
    ]
    return torch.cat([y for y, _ in results], 1).transpose(0, 1), [sums for _, sums in results]


def starts(device, *lists):
    return [torch.tensor(each, dtype=torch.int32, device=device) for each in lists]


@case()
def flash_is_causal_from_the_end(device, dtype=torch.float32):
    q, k, v = drawn(device, dtype, (2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8))
    if device == "cpu":
        y, sums = attended(q, k, v, shift=2, after=0, scale=0.5)
    else:
        y, sums, *_ = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True, scale=0.5)
    return sums, with_gradients(y, q, k, v)


@case()
def flash_of_packed_sequences_in_a_window(device, dtype=torch.float32):
    q, k, v = drawn(device, dtype, (7, 2, 8), (9, 2, 8), (9, 2, 8))
    bounds = [0, 2, 7], [0, 4, 9]
    if device == "cpu":
        y, parts = attended_in_parts(q, k, v, *bounds, True, before=2, after=1)
        sums = torch.cat(parts, 1)
    else:
        window = {"window_size_left": 2, "window_size_right": 1}
        y, sums, *_ = aten._flash_attention_forward(
            q, k, v, *starts(device, *bounds), 5, 5, 0.0, False, False, **window
        )
    return sums, with_gradients(y, q, k, v)


@case("_flash_attention_forward_no_dropout_inplace")
@torch.no_grad()
def flash_over_pages(device, dtype=torch.float32):
    q, k, v = drawn(device, dtype, (3, 2, 8), (3, 256, 2, 8), (3, 256, 2, 8))
    if device == "cpu":
        k, v = (torch.cat([x[2], x[0, :4], x[1, :5]]) for x in (k, v))
        return attended_in_parts(q, k, v, [0, 1, 3], [0, 260, 265], True, before=999, after=0)[0]
    own, counts, table = starts(device, [0, 1, 3], [260, 5], [[2, 0], [1, 0]])
    aten._flash_attention_forward_no_dropout_inplace(
        out := torch.empty_like(q),
        q,
        k,
        v,
        own,
        None,
        2,
        260,
        0.0,
        True,
        False,
        seqused_k=counts,
        block_table=table,
    )
    return out


@case()
def efficient_is_causal_from_the_start(device, dtype=torch.float32):
    q, k, v, bias = drawn(device, dtype, (2, 2, 3, 8), (2, 2, 16, 8), (2, 2, 16, 16), (2, 2, 3, 16))
    if device == "cpu":
        y, sums = attended(q, k, v, bias, after=0)
    else:
        y, sums, *_ = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, 0.0, True)
        assert sums.shape == (2, 2, 32)
    return sums[..., :3], with_gradients(y, q, k, v, bias)


@case()
def efficient_of_packed_sequences(device, dtype=torch.float32):
    q, k, v = drawn(device, dtype, (7, 2, 8), (9, 2, 8), (9, 2, 8))
    bounds = [0, 2, 7], [0, 4, 9]
    if device == "cpu":
        y, sums = attended_in_parts(q, k, v, *bounds, True, after=0)
    else:
        operands = q[None], k[None], v[None], None, *starts(device, *bounds)
        y, sums, *_ = aten._efficient_attention_forward(*operands, 5, 5, 0.0, 2, True)
        y, sums = y[0], [sums[0, :, :2], sums[1, :, :5]]
    return sums, with_gradients(y, q, k, v)


@case()
def cudnn_attention(device, dtype=torch.float32):
    q, k, v = drawn(device, dtype, *[(2, 2, 64, 64)] * 3)
    if device == "cpu":
        y, sums = attended(q, k, v, after=0)
    else:
        y, sums, *_ = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, True)
    return sums.view(2, 2, 64), with_gradients(y, q, k, v)


@case()
def convolutions(device, dtype=torch.float32):
    x, w, b, z, single = drawn(device, dtype, (2, 4, 5, 6), (4, 2, 3, 3), (4,), (2, 4, 4, 2), (4, 1, 3, 3))
    stride, padding, dilation, tuning = [1, 2], [1, 0], [1, 1], (False, True, False)
    window, deep = (stride, padding, dilation), (x[:, :, None], single[:, :, None])
    z = z[:, :, :1].expand(-1, -1, 5, -1).contiguous()
    if device == "cpu":
        plain = F.conv2d(x, w, None, *window, 2)
        transposed = F.conv_transpose2d(x, w, None, stride, padding, [0, 1], 2)
        depthwise = F.conv2d(x, single, b, *window, 4)
        others = (
            (plain + b[:, None, None]).relu(),
            (plain + b[:, None, None] + 2 * z).relu(),
            F.conv3d(*deep, groups=4),
        )
    else:
        plain = aten.cudnn_convolution(x, w, padding, stride, dilation, 2, *tuning)
        transposed = aten.cudnn_convolution_transpose(x, w, padding, [0, 1], stride, dilation, 2, *tuning)
        depthwise = aten._conv_depthwise2d(x, single, [3, 3], b, *window)
        others = (
            aten.cudnn_convolution_relu(x, w, b, *window, 2),
            aten.cudnn_convolution_add_relu(x, w, z, 2, b, *window, 2),
            aten.conv_depthwise3d(*deep, [1, 3, 3], None, [1] * 3, [0] * 3, [1] * 3),
        )
    return (
        with_gradients(plain, x, w),
        with_gradients(transposed, x, w),
        depthwise,
        others,
    )


@case()
def batch_norm(device, dtype=None):
    x, weight, bias = drawn(device, torch.float32, (4, 3, 2, 2), (3,), (3,))
    running = torch.zeros(3, device=device), torch.ones(3, device=device)
    normalize = torch.native_batch_norm if device == "cpu" else torch.cudnn_batch_norm
    y, mean, inverse, *_ = normalize(x, weight, bias, *running, True, 0.1, 1e-5)
    if device != "cpu":
        halves = zip(*(torch.batch_norm_stats(half, 1e-5) for half in x.detach().chunk(2)), strict=True)
        mean, inverse = torch.batch_norm_gather_stats(
            x.detach(), *map(torch.stack, halves), None, None, 0.1, 1e-5, 8
        )
    return with_gradients(y, x, weight, bias), running, mean, inverse


@case()
def grids(device, dtype=None):
    x, theta = drawn(device, torch.float32, (2, 3, 4, 5), (2, 2, 3))
    theta = theta * 0.93 + 0.011  # So that no sample lies on a pixel, where the gradient jumps.
    if device == "cpu":
        y = F.grid_sample(x, F.affine_grid(theta, [2, 3, 3, 4], True), align_corners=True)
    else:
        y = torch.cudnn_grid_sampler(x, torch.cudnn_affine_grid_generator(theta, 2, 3, 3, 4))
    return with_gradients(y, x, theta)


@case()
def dropout_that_keeps_a_share(device, dtype=None):
    x = torch.ones(4000, device=device, requires_grad=True)
    if device == "cpu":
        return [torch.tensor(True)] * 4
    y, mask = torch._fused_dropout(x, 0.8)
    (gradient,) = torch.autograd.grad(y.sum(), x)
    scaled = torch._masked_scale(x.detach(), mask, 1.25)
    return [
        (mask.float().mean() - 0.8).abs() < 0.04,
        *((each == mask * 1.25).all() for each in (y, gradient, scaled)),
    ]


@case()
@torch.no_grad()
def fused_layers(device, dtype=None):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval().to(device)
    x, a, b = drawn(device, torch.float32, (2, 3, 8), (3, 8), (8, 8))
    activated = torch._addmm_activation(b[0], a, b, use_gelu=True)
    if device == "cpu":
        activated = F.gelu(torch.addmm(b[0], a, b), approximate="tanh")
    return layer(x), layer.self_attn(x, x, x), activated


@case()
@torch.no_grad()
def quantization(device, dtype=None):
    x, scales = drawn(device, torch.float32, (3, 5), (3,))
    scales, zeros = scales.abs() / 9 + 0.0013, torch.arange(3, device=device)
    made = (
        torch.quantize_per_tensor(x, 0.0037, 9, torch.qint8),
        torch.quantize_per_tensor(x, scales[0], zeros[2], torch.quint8),
        torch.quantize_per_channel(x, scales, zeros, 0, torch.qint32),
        torch._make_per_tensor_quantized_tensor((x * 99).char(), 0.5, 3),
        torch._make_per_channel_quantized_tensor((x * 99).char(), scales.double(), zeros, 0),
    )
    return [(each.int_repr(), each.dequantize()) for each in made]


def packed_by_rule(codes, tiles):
    """CUDA's layout, a nibble at a time. The rule is that of `matrix_to_m16n8k16_Bint4_layout` in torch."""
    packed = torch.zeros(len(codes) // 8, codes.size(1) // (16 * tiles), 32, tiles // 2, dtype=torch.int64)
    block, span, lane, word = torch.meshgrid(*map(torch.arange, packed.shape), indexing="ij")
    for nibble, offset in enumerate((0, 8, 16, 24, 1, 9, 17, 25)):
        column = span * 16 * tiles + word * 32 + lane % 4 * 2 + offset
        packed |= codes[block * 8 + lane // 4, column] << 4 * nibble
    return packed.int()


def int4_product(device, dtype, inputs, tiles, group, columns=256):
    codes = torch.randint(16, (16, columns), generator=torch.Generator().manual_seed(0))
    x, scales = (each.detach() for each in drawn(device, dtype, (inputs, columns), (columns // group, 16, 2)))
    scales = scales / 8
    if device == "cpu":
        scale, offset = scales.float().repeat_interleave(group, 0).unbind(2)
        weights = ((codes.T - 8) * scale + offset).to(dtype)
        return packed_by_rule(codes, tiles), (x.float() @ weights.float()).to(dtype)
    packed = torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).byte().to(device), tiles)
    return packed, torch._weight_int4pack_mm(x, packed, group, scales)


@case()
def weights_of_4_bits(device, dtype=torch.float32):
    dtype = torch.float32 if dtype == torch.float32 else torch.bfloat16
    return [int4_product(device, dtype, 3, tiles, group) for tiles, group in ((2, 32), (4, 64), (8, 256))]


@case()
@torch.no_grad()
def weights_of_8_bits(device, dtype=None):
    x, weight, scales = drawn(device, torch.float32, (3, 32), (4, 32), (4,))
    weight = (weight * 99).char()
    return x @ weight.float().T * scales if device == "cpu" else torch._weight_int8pack_mm(x, weight, scales)


if __name__ == "__main__":
    assert not hasattr(torch, "musa")
    differing = []
    for each in CASES:
        try:
            assert_close(each("cuda", torch.float16), each("cpu"), 2e-2)
            print(each.__name__, "agrees")
        except (AssertionError, RuntimeError):
            traceback.print_exc()
            differing.append(each.__name__)
    assert not differing, differing
