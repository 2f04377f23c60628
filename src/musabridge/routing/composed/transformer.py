"""The fused layers that nn.MultiheadAttention and nn.TransformerEncoderLayer take when they infer.

Their values are not those of training. Any entry of a mask that is not zero masks, a wholly masked row is
NaN, and on CUDA the GELU is the one made with tanh.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.routing.composed.elementwise import is_float
from musabridge.routing.composed.registry import composes

_OF_KEYS = 1


def _attends(query: Tensor, width: int, heads: int, weight: Tensor) -> bool:
    return (
        is_float(query)
        and query.shape[2:] == (width,)
        and weight.shape == (3 * width, width)
        and heads > 0
        and width % heads == 0
    )


@composes(
    "_native_multi_head_attention",
    accepts=lambda query, key, value, width, heads, weight: (
        _attends(query, width, heads, weight) and key.shape == value.shape and key.dim() == 3
    ),
)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    wants_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if query is key is value:
        projected = F.linear(query, weight, bias).chunk(3, 2)
    else:
        projected = tuple(map(F.linear, (query, key, value), weight.chunk(3), bias.chunk(3)))
    q, k, v = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in projected)
    if mask is not None:
        mask = mask.bool()[:, None, None] if mask_type == _OF_KEYS and mask.dim() == 2 else mask.bool()
    weights = None
    if wants_weights:
        scores = (q * q.size(3) ** -0.5) @ k.mT
        weights = (scores if mask is None else scores.masked_fill_(mask, -torch.inf)).softmax(3)
        y, weights = weights @ v, weights.mean(1) if averages else weights
    elif mask is None:
        y = F.scaled_dot_product_attention(q, k, v)
    else:
        y = F.scaled_dot_product_attention(q, k, v, ~mask).masked_fill_(mask.all(-1, True), torch.nan)
    return F.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _activated(x: Tensor, is_gelu: bool) -> Tensor:
    return F.gelu(x, approximate="tanh") if is_gelu else x.relu_()


@composes("_addmm_activation", accepts=is_float)
def _activated_product(
    x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1, use_gelu: bool = False
) -> Tensor:
    return _activated(torch.addmm(x, a, b, beta=beta, alpha=alpha), use_gelu)


@composes("_transformer_encoder_layer_fwd", accepts=_attends)
def _encoder_layer(
    query: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    is_gelu: bool,
    is_norm_first: bool,
    epsilon: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = weight, bias, out_weight, out_bias
        return _attention(x, x, x, width, heads, *weights, mask, False, True, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear(_activated(F.linear(x, up_weight, up_bias), is_gelu), down_weight, down_bias)

    x = query
    for block, gain, shift in (attend, first_gain, first_shift), (feed_forward, second_gain, second_shift):
        if is_norm_first:
            x = x + block(F.layer_norm(x, (width,), gain, shift, epsilon))
        else:
            x = F.layer_norm(x + block(x), (width,), gain, shift, epsilon)
    return x
