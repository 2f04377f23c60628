"""Rotary position embedding, as functions and as a module."""

import torch
from torch import Tensor

from flash_attn.ops.triton.rotary import apply_rotary
from musabridge.stand_ins.flash import rotation
from musabridge.stand_ins.flash.checks import refusal


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Turns each pair of features by a quarter."""
    axis = -1 if interleaved else -2
    a, b = x.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    return torch.stack([-b, a], axis).flatten(-2)


def apply_rotary_emb_torch(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """The tables have a row for each token. Types are promoted, as in any product."""
    width = 2 * cos.size(-1)
    cos, sin = (torch.stack([t, t], -1 if interleaved else -2).flatten(-2).unsqueeze(-2) for t in (cos, sin))
    pairs, rest = x.split([width, x.size(-1) - width], -1)
    return torch.cat([torch.addcmul(pairs * cos, rotate_half(pairs, interleaved), sin), rest], -1)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    return apply_rotary(x, cos, sin, seqlen_offsets, cu_seqlens, max_seqlen, interleaved, inplace)


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """In place. `qkv` is [batch, length, 3, heads, width], or has all the heads in one dimension."""
    if qkv.dim() == 5 and qkv.size(2) == 3:
        heads, num_heads_q = qkv.flatten(2, 3), qkv.size(3)
    elif qkv.dim() == 4 and num_heads_q is not None and (qkv.size(2) - num_heads_q) % 2 == 0:
        heads = qkv
    else:
        raise refusal(
            f"qkv has the shape {list(qkv.shape)}, and num_heads_q is {num_heads_q}.",
            "Give it the shape [batch, length, 3, heads, width], or say how many of its heads are q's.",
        )
    shared = (heads.size(2) - num_heads_q) // 2
    q, k, v = heads.split([num_heads_q, shared, shared], 2)
    q = apply_rotary(q, cos, sin, seqlen_offsets, interleaved=interleaved)
    cos, sin = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    k = apply_rotary(k, cos, sin, seqlen_offsets, interleaved=interleaved)
    return rotation.overwrite(qkv, torch.cat([q, k, v], 2).view(qkv.shape))


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    """In place, for [batch, length, 2, heads, width]."""
    k, v = kv.unbind(2)
    k = apply_rotary(k, cos, sin, seqlen_offsets, interleaved=interleaved)
    return rotation.overwrite(kv, torch.stack([k, v], 2))


class RotaryEmbedding(torch.nn.Module):
    """With `scale_base`, it is xPos (Sun and others, 2022). Models subclass it and read its private names."""

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: torch.device | str | None = None,
        *,
        pos_idx_in_fp32: bool = True,
    ) -> None:
        """Releases before 2.8 had `pos_idx_in_fp32`, and models still pass it."""
        super().__init__()
        if not pos_idx_in_fp32:
            raise refusal("pos_idx_in_fp32 is False, and positions are always float32.", "Leave it out.")
        self.dim, self.base, self.interleaved, self.scale_base = dim, float(base), interleaved, scale_base
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        decay = None if scale_base is None else (self._fractions(device) + 0.4) / 1.4
        self.register_buffer("scale", decay, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Tensor | None = None
        self._sin_cached: Tensor | None = None
        self._cos_k_cached: Tensor | None = None
        self._sin_k_cached: Tensor | None = None

    def _fractions(self, device: torch.device | str | None) -> Tensor:
        return torch.arange(0, self.dim, 2, dtype=torch.float32, device=device) / self.dim

    def _compute_inv_freq(self, device: torch.device | str | None = None) -> Tensor:
        return torch.pow(self.base, self._fractions(device)).reciprocal()

    def _update_cos_sin_cache(
        self, seqlen: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        old = self._cos_cached
        if old is not None and (old.device, old.dtype) == (device, dtype) and seqlen <= self._seq_len_cached:
            # Autograd cannot save a table that was made in inference mode.
            is_stale = self.training and not torch.compiler.is_compiling() and old.is_inference()
            if not is_stale:
                return
        positions = torch.arange(seqlen, dtype=torch.float32, device=device)[:, None]
        # `half()` has rounded the buffer too much for late positions.
        is_exact = self.inv_freq.dtype == torch.float32
        angles = positions * (self.inv_freq.to(device) if is_exact else self._compute_inv_freq(device))
        cos, sin = angles.cos(), angles.sin()
        if self.scale is not None and self.scale_base is not None:
            decay = self.scale.to(device) ** ((positions - seqlen // 2) / self.scale_base)
            self._cos_k_cached, self._sin_k_cached = (cos / decay).to(dtype), (sin / decay).to(dtype)
            cos, sin = cos * decay, sin * decay
        self._seq_len_cached, self._cos_cached, self._sin_cached = seqlen, cos.to(dtype), sin.to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """In place. With `kv`, the first argument holds only the queries."""
        if max_seqlen is None and not isinstance(seqlen_offset, Tensor):
            max_seqlen = qkv.size(1) + seqlen_offset
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, qkv.device, qkv.dtype)
        cos, sin = self._cos_cached, self._sin_cached
        if cos is None or sin is None:
            raise refusal(
                "seqlen_offset is a tensor, and no table has been made yet.", "Give max_seqlen too."
            )
        cos_k = cos if self._cos_k_cached is None else self._cos_k_cached
        sin_k = sin if self._sin_k_cached is None else self._sin_k_cached
        if kv is None:
            return apply_rotary_emb_qkv_(
                qkv, cos, sin, cos_k, sin_k, self.interleaved, seqlen_offset, num_heads_q
            )
        q = apply_rotary_emb(qkv, cos, sin, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, cos_k, sin_k, self.interleaved, seqlen_offset)
