"""What the operator sweep computes. `x` and `y` have the shape (2, 4, 5, 6), and no two equal elements."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Expression = Callable[[Tensor, Tensor], Any]

_UNARY = """
    abs acos atan ceil cos erf exp expm1 floor isfinite isinf isnan log log10 log1p log2 logical_not neg
    reciprocal relu round rsqrt sigmoid sign sin sqrt tan tanh trunc
"""
_ACTIVATIONS = "elu gelu hardsigmoid hardswish leaky_relu mish silu softplus"
_BINARY = """
    add div eq floor_divide fmod ge gt le logical_and logical_or logical_xor lt maximum minimum mul ne
    remainder sub
"""
_WITH_NUMBER = "add div eq ge gt le lt mul ne pow"
_OVER_ALL = "all any argmax argmin max mean min std sum var"
_OVER_ONE = """
    all amax amin any argmax argmin cumprod cumsum log_softmax logsumexp max mean min prod softmax std sum var
"""


def _each(names: str, suffix: str, call: Callable[[Any, Tensor, Tensor], Any]) -> dict[str, Expression]:
    def expression(name: str) -> Expression:
        return lambda x, y: call(getattr(torch, name, None) or getattr(F, name), x, y)

    return {name + suffix: expression(name) for name in names.split()}


def _index(x: Tensor) -> Tensor:
    """A permutation along the last dimension."""
    return ((torch.arange(x.numel()) * 5 + 1) % 6).view(x.shape).to(x.device)


def _attention(x: Tensor, y: Tensor, queries: int = 5, **options: Any) -> Tensor:
    """Heads of 64, which the flash form takes."""
    query, key = (each.repeat(1, 1, 1, 11)[..., :64] / 4 for each in (x[:, :, :queries], y))
    return F.scaled_dot_product_attention(query, key, key.flip(2), **options)


def _batch_norm(x: Tensor, y: Tensor, training: bool) -> tuple[Tensor, ...]:
    mean, variance = x.new_zeros(4), x.new_ones(4)
    return F.batch_norm(x, mean, variance, y[0, :, 0, 0], y[1, :, 0, 0], training), mean, variance


EXPRESSIONS: dict[str, Expression] = {
    **_each(f"{_UNARY} {_ACTIVATIONS}", "", lambda f, x, y: f(x)),
    **_each(_BINARY, "", lambda f, x, y: (f(x, y), f(x, y[0, :, :1]))),
    **_each(_WITH_NUMBER, "_number", lambda f, x, y: f(x, 3)),
    **_each(_OVER_ALL, "_of_all", lambda f, x, y: f(x)),
    **_each(_OVER_ONE, "", lambda f, x, y: (f(x, 1), f(x, -1))),
    "sum_of_broadcast": lambda x, y: (x[:1, :1, :1, :1].expand_as(x).sum((0, 2)), x.sum(1, keepdim=True)),
    "vector_norm": lambda x, y: [torch.linalg.vector_norm(x, order, 2) for order in (1, 2, 3)],
    "gelu_tanh": lambda x, y: F.gelu(x, approximate="tanh"),
    "pow": lambda x, y: x.abs().pow(y.abs() % 3),
    "div_trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "clamp": lambda x, y: (x.clamp(0, 1), x.clamp_min(1), x.clamp_max(1)),
    "lerp": lambda x, y: x.lerp(y, 0.25),
    "addcmul": lambda x, y: x.clone().addcmul_(x, y, value=2),
    "addcdiv": lambda x, y: x.addcdiv(x, y, value=2),
    "where": lambda x, y: torch.where(x > y, x, y),
    "masks": lambda x, y: (a := x > y, b := x > 1, a & b, a | b, a ^ b, ~a),
    "arange": lambda x, y: (
        torch.arange(3, 900, 7, device=x.device),
        torch.arange(4, -5, -2, device=x.device),
    ),
    "fill": lambda x, y: (x.clone().fill_(3), x.clone().zero_(), x.masked_fill(x > y, 1)),
    "cast": lambda x, y: (x.float(), x.long(), x.bool(), x.half()),
    "mm": lambda x, y: (x[0, 0] @ y[0, 0].T, torch.addmm(y[0, 0, 0, :5], x[0, 0], y[0, 1].T, beta=2)),
    "bmm": lambda x, y: (x[0] @ y[0].mT, torch.baddbmm(y[1, :, :, :5], x[0], y[0].mT, alpha=2)),
    "linear": lambda x, y: F.linear(x, y[0, 0], y[0, 1, :, 0]),
    "sort": lambda x, y: (x.sort(dim=1, stable=True), x.sort(descending=True, stable=True)),
    "topk": lambda x, y: (x.topk(3), x.topk(2, 1, largest=False)),
    "cat": lambda x, y: (torch.cat([x, y[:, ::2]], 1), torch.cat([x, y, x], 2), torch.stack([x, y], -1)),
    "gather": lambda x, y: x.gather(3, _index(x)),
    "index_select": lambda x, y: x.index_select(3, _index(x)[0, 0, 0, :4]),
    "scatter": lambda x, y: (x.scatter(3, _index(x), y), x.scatter(3, _index(x)[..., :2], 1)),
    "scatter_add": lambda x, y: x.scatter_add(3, _index(x) // 2, y),
    "embedding": lambda x, y: F.embedding(_index(x)[0, 0], y[0, 0].T),
    "mask": lambda x, y: (x[x > y], (x > y).nonzero()),
    "cross_entropy": lambda x, y: F.cross_entropy(x.flatten(0, 2), _index(x).flatten()[:40]),
    "conv1d": lambda x, y: F.conv1d(x[0], y[0, :, :, :3], padding=1),
    "conv2d": lambda x, y: F.conv2d(x, y[..., :3, :3], y[:, 0, 0, 0], stride=2, padding=1),
    "conv2d_grouped": lambda x, y: F.conv2d(x, y[:, :2, :2, :2], dilation=2, groups=2),
    "conv_transpose2d": lambda x, y: F.conv_transpose2d(x, y.transpose(0, 1)[..., :2, :2], stride=2),
    "max_pool2d": lambda x, y: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "avg_pool2d": lambda x, y: [F.avg_pool2d(x, 3, 2, 1, count_include_pad=pad) for pad in (True, False)],
    "ceil_mode": lambda x, y: (F.max_pool2d(x, 2, ceil_mode=True), F.avg_pool2d(x, 2, ceil_mode=True)),
    "adaptive_pool2d": lambda x, y: (F.adaptive_max_pool2d(x, (2, 4)), F.adaptive_avg_pool2d(x, (2, 4))),
    "layer_norm": lambda x, y: [F.layer_norm(x, (6,), y[0, 0, 0], bias) for bias in (y[0, 0, 1], None)],
    "rms_norm": lambda x, y: F.rms_norm(x, (6,), y[0, 0, 0], eps=1e-5),
    "group_norm": lambda x, y: F.group_norm(x, 2, y[0, :, 0, 0], y[1, :, 0, 0]),
    "batch_norm": lambda x, y: (_batch_norm(x, y, training=True), _batch_norm(x, y, training=False)),
    "attention": _attention,
    "attention_causal": lambda x, y: [_attention(x, y, queries, is_causal=True) for queries in (5, 3)],
    "attention_masked": lambda x, y: [
        _attention(x, y, attn_mask=y.detach()[part][..., :5])
        for part in ((0, 0), (slice(None), slice(1), slice(1)), ...)
    ],
}
