"""The rotation that flash_attn has as a Triton kernel. It needs no Triton here."""

import torch
from torch import Tensor

from musabridge.stand_ins.flash import rotation
from musabridge.stand_ins.flash.checks import refusal


def _packed_positions(count: int, starts: Tensor, offsets: int | Tensor) -> Tensor:
    tokens, starts = torch.arange(count, device=starts.device), starts.long()
    sequences = torch.bucketize(tokens, starts[1:], right=True).clamp(max=starts.size(0) - 2)
    positions = tokens - starts[sequences] + (offsets[sequences] if isinstance(offsets, Tensor) else offsets)
    return positions.masked_fill(tokens >= starts[-1], 0)


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """For [batch, length, heads, width], or with `cu_seqlens` for [tokens, heads, width]."""
    rotation.check_tables(x, cos, sin)
    if x.dim() != (4 if cu_seqlens is None else 3):
        raise refusal(
            f"x has the shape {list(x.shape)}.",
            "Give it the shape [batch, length, heads, width], or [tokens, heads, width] with cu_seqlens.",
        )
    rows: Tensor | slice
    if cu_seqlens is not None:
        rows = _packed_positions(x.size(0), cu_seqlens, seqlen_offsets)
    elif isinstance(seqlen_offsets, Tensor):
        rows = seqlen_offsets[:, None] + torch.arange(x.size(1), device=x.device)
    elif 0 <= seqlen_offsets <= cos.size(0) - x.size(1):
        rows = slice(seqlen_offsets, seqlen_offsets + x.size(1))
    else:
        raise refusal(
            f"cos has {cos.size(0)} positions, for {x.size(1)} tokens from position {seqlen_offsets} on.",
            "Make longer tables.",
        )
    result = rotation.rotated(x, cos[rows], -sin[rows] if conjugate else sin[rows], interleaved)
    return rotation.overwrite(x, result) if inplace else result
