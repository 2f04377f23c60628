"""Rotary position embedding, in torch's own operators."""

import torch
from torch import Tensor

from musabridge.stand_ins.flash.checks import refusal


def check_tables(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    if cos.dim() != 2 or cos.shape != sin.shape or 2 * cos.size(1) > x.size(-1):
        raise refusal(
            f"cos and sin are {list(cos.shape)} and {list(sin.shape)}, for heads of {x.size(-1)}.",
            "Give both the shape [positions, rotary_dim / 2], where rotary_dim is at most a head's width.",
        )


def rotated(x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool) -> Tensor:
    """`cos` and `sin` have a row for each token of `x`, which is [..., heads, width]."""
    half = cos.size(-1)
    cos, sin = cos.detach().float().unsqueeze(-2), sin.detach().float().unsqueeze(-2)
    axis = -1 if is_interleaved else -2
    a, b = x[..., : 2 * half].float().unflatten(-1, (half, 2) if is_interleaved else (2, half)).unbind(axis)
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(-2).to(x.dtype)
    return turned if 2 * half == x.size(-1) else torch.cat([turned, x[..., 2 * half :]], -1)


def overwrite(x: Tensor, result: Tensor) -> Tensor:
    """Like flash_attn's kernels, this writes `x` unseen by autograd, so `x` may be a leaf or any view."""
    if not x.requires_grad:
        return x.copy_(result)
    x.data.copy_(result.detach())
    return result if result.requires_grad else x
