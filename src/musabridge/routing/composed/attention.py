"""CUDA's three families of fused attention, for the programs that call one by its name.

They differ in the order of dimensions, in the corner at which a causal mask starts, and in the shape of the
logsumexp. `scaled_dot_product_attention` does not come here, unless its operands are jagged.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.routing.composed.registry import composes
from musabridge.routing.composed.tiled_attention import WHOLE, Attention, Band, Part, packed

_aten = torch.ops.aten
_FROM_END = 2  # As `custom_mask_type`. 0 is no mask, and 1 a causal one from the start.
_ALIGNMENT = 32
_CUDNN_KEEPS_DIMENSION = torch.__version__ >= "2.9"


def _attends(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> bool:
    """For [..., length, heads, width]."""
    return (
        q.is_floating_point()
        and all(x.dtype == q.dtype and x.dim() in (3, 4) for x in (q, k, v))
        and (k.shape[:-1], k.size(-1)) == (v.shape[:-1], q.size(-1))
        and k.size(-2) > 0
        and q.size(-2) % k.size(-2) == 0
        and 0 <= dropout < 1
    )


def _attends_by_head(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> bool:
    if not q.dim() == k.dim() == v.dim() == 4:
        return False
    q, k, v = _swapped(q, k, v)
    return len(q) == len(k) and _attends(q, k, v, dropout)


def _swapped(*tensors: Tensor) -> list[Tensor]:
    """Between [batch, length, heads, width], where packed sequences have no batch, and heads first."""
    return [(x if x.dim() == 4 else x[None]).transpose(1, 2) for x in tensors]


def _seeds(q: Tensor, dropout: float, *shape: int) -> Tensor:
    seeds = q.new_zeros(shape, dtype=torch.int64)
    return seeds.random_() if dropout else seeds


def _parts(
    query_starts: Tensor | None, key_starts: Tensor | None, counts: Tensor | None = None
) -> list[Part]:
    return WHOLE if query_starts is None or key_starts is None else packed(query_starts, key_starts, counts)


def _flash_band(is_causal: bool, before: int | None, after: int | None) -> Band:
    before, after = (None if each is None or each < 0 else each for each in (before, after))
    return Band(before, 0 if is_causal else after, True)


def _unpaged(pages: Tensor, table: Tensor) -> Tensor:
    return pages[table.long()].flatten(0, 2)


def _is_flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    dropout: float,
    wants_mask: bool,
    seqused_k: Tensor | None,
    alibi_slopes: Tensor | None,
    block_table: Tensor | None,
) -> bool:
    if query_starts is None:
        is_laid_out = q.dim() == k.dim() == 4 and len(q) == len(k) and seqused_k is block_table is None
    elif block_table is None:
        is_laid_out = q.dim() == k.dim() == 3 and key_starts is not None
    else:
        is_laid_out = (q.dim(), k.dim()) == (3, 4) and seqused_k is not None
    return is_laid_out and _attends(q, k, v, dropout) and not wants_mask and alibi_slopes is None


@composes("_flash_attention_forward", accepts=_is_flash)
def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    most_queries: int,
    most_keys: int,
    dropout: float,
    is_causal: bool,
    wants_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> tuple[Tensor, ...]:
    if block_table is not None:
        key_starts = torch.arange(len(block_table) + 1, device="cpu") * block_table.size(1) * k.size(1)
        k, v = _unpaged(k, block_table), _unpaged(v, block_table)
    out, seeds = _like(q, v), _seeds(q, dropout, 2)
    band, parts = (
        _flash_band(is_causal, window_size_left, window_size_right),
        _parts(query_starts, key_starts, seqused_k),
    )
    q_, k_, v_, out_ = _swapped(q, k, v, out)
    logsumexp = Attention(q_, k_, v_, None, band, scale, dropout, seeds[0], parts).forward(out_, torch.inf)
    unused = _seeds(q, 0).view(torch.uint64)
    return out, logsumexp if q.dim() == 4 else logsumexp[0], seeds.view(torch.uint64), unused, q.new_empty(0)


def _like(q: Tensor, v: Tensor) -> Tensor:
    return torch.empty_like(q) if q.size(-1) == v.size(-1) else q.new_empty(*q.shape[:-1], v.size(-1))


@composes("_flash_attention_forward_no_dropout_inplace")
def _flash_into(out: Tensor, *operands: Any, **options: Any) -> Any:
    result, logsumexp, *_ = _aten._flash_attention_forward.default(*operands, **options)
    out.copy_(result)
    return logsumexp


@composes("_flash_attention_backward", accepts=_attends)
def _flash_backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    most_queries: int,
    most_keys: int,
    dropout: float,
    is_causal: bool,
    seeds: Tensor,
    unused: Tensor,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> tuple[Tensor, ...]:
    band = _flash_band(is_causal, window_size_left, window_size_right)
    parts = WHOLE if q.dim() == 4 else _parts(query_starts, key_starts)
    seed = seeds.view(torch.int64)[0] if dropout else seeds
    q_, k_, v_, gradient, out = _swapped(q, k, v, gradient, out)
    attention = Attention(q_, k_, v_, None, band, scale, dropout, seed, parts)
    gradients = _swapped(*attention.backward(gradient, out, logsumexp.reshape(q_.shape[:3]))[:3])
    return tuple(each if q.dim() == 4 else each[0] for each in gradients)


@composes(
    "_scaled_dot_product_flash_attention",
    accepts=lambda q, k, v, dropout, wants_mask: _attends_by_head(q, k, v, dropout) and not wants_mask,
)
def _flash_by_head(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    wants_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    lengths, (q, k, v) = (q.size(2), k.size(2)), _swapped(q, k, v)
    out, logsumexp, *rest = _flash(q, k, v, None, None, *lengths, dropout, is_causal, False, scale=scale)
    return out.transpose(1, 2), logsumexp, None, None, *lengths, *rest


@composes("_scaled_dot_product_flash_attention_backward")
def _flash_by_head_backward(*operands: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    by_length: list[Any] = [*_swapped(*operands[:5]), *operands[5:]]
    return tuple(_swapped(*_flash_backward(*by_length, scale=scale)))


def _efficient_band(mask_type: int, window: int | None) -> Band:
    return Band(window - 1 if window else None, 0 if mask_type else None, mask_type == _FROM_END)


@composes(
    "_efficient_attention_forward",
    accepts=lambda q, k, v, bias, query_starts, dropout, mask_type: (
        q.dim() == k.dim() == 4
        and len(q) == len(k)
        and _attends(q, k, v, dropout)
        and 0 <= mask_type <= _FROM_END
        and (query_starts is None or (len(q) == 1 and bias is None))
    ),
)
def _efficient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    most_queries: int | None,
    most_keys: int | None,
    dropout: float,
    mask_type: int,
    wants_logsumexp: bool = False,
    *,
    scale: float | None = None,
    seqlen_k: Tensor | None = None,
    window_size: int | None = None,
) -> tuple[Any, ...]:
    """Its logsumexp has an aligned row for each sequence."""
    out, seed = q.new_empty(*q.shape[:3], v.size(3)), _seeds(q, dropout)
    band, parts = _efficient_band(mask_type, window_size), _parts(query_starts, key_starts, seqlen_k)
    most_queries = q.size(1) if query_starts is None or most_queries is None else most_queries
    q_, k_, v_, out_ = _swapped(q, k, v, out)
    whole = Attention(q_, k_, v_, bias, band, scale, dropout, seed, parts).forward(out_, 0)
    room = most_queries + -most_queries % _ALIGNMENT
    rows = [whole[:, :, part.queries] for part in parts]
    logsumexp = torch.cat([F.pad(row, (0, room - row.size(2)), value=torch.inf) for row in rows])
    logsumexp = logsumexp if wants_logsumexp else logsumexp.new_empty(*logsumexp.shape[:2], 0)
    return out, logsumexp, seed, _seeds(q, 0), most_queries, k.size(1) if most_keys is None else most_keys


@composes("_efficient_attention_backward", accepts=_attends)
def _efficient_backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    out: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    most_queries: int,
    most_keys: int,
    logsumexp: Tensor,
    dropout: float,
    seed: Tensor,
    offset: Tensor,
    mask_type: int,
    wants_bias: bool,
    *,
    scale: float | None = None,
    num_splits_key: int | None = None,
    window_size: int | None = None,
    shared_storage_dqdkdv: bool = False,
) -> tuple[Tensor | None, ...]:
    band, parts = _efficient_band(mask_type, window_size), _parts(query_starts, key_starts)
    q, k, v, gradient, out = _swapped(q, k, v, gradient, out)
    whole = logsumexp.new_empty(q.shape[:3])
    for part, row in zip(parts, logsumexp.split(len(q)), strict=True):
        place = whole[:, :, part.queries]
        place.copy_(row[:, :, : place.size(2)])
    attention = Attention(q, k, v, bias, band, scale, dropout, seed, parts)
    d_q, d_k, d_v, d_bias = attention.backward(gradient, out, whole, wants_bias)
    gradients: Sequence[Tensor] = _swapped(d_q, d_k, d_v)
    return *(torch.stack(list(gradients), 2).unbind(2) if shared_storage_dqdkdv else gradients), d_bias


@composes("_scaled_dot_product_efficient_attention", accepts=_attends_by_head)
def _efficient_by_head(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    wants_logsumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    q, k, v = _swapped(q, k, v)
    out, *rest = _efficient(
        q, k, v, bias, None, None, None, None, dropout, is_causal, wants_logsumexp, scale=scale
    )
    return out.transpose(1, 2), *rest[:3]


@composes("_scaled_dot_product_efficient_attention_backward")
def _efficient_by_head_backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    out: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    wanted: Sequence[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    attention = Attention(q, k, v, bias, _efficient_band(is_causal, None), scale, dropout, seed, WHOLE)
    return attention.backward(gradient, out, logsumexp, wanted[3])


@composes(
    "_scaled_dot_product_cudnn_attention",
    accepts=lambda q, k, v, dropout, wants_mask: _attends_by_head(q, k, v, dropout) and not wants_mask,
)
def _cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    wants_logsumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    wants_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    out, seed, band = _like(q, v), _seeds(q, dropout), _efficient_band(is_causal, None)
    logsumexp = Attention(q, k, v, bias, band, scale, dropout, seed, WHOLE).forward(out, 0)
    logsumexp = logsumexp[..., None] if _CUDNN_KEEPS_DIMENSION else logsumexp
    return out, logsumexp, None, None, q.size(2), k.size(2), seed, _seeds(q, 0), None


@composes("_scaled_dot_product_cudnn_attention_backward")
def _cudnn_backward(*operands: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    gradient, q, k, v, out, logsumexp, seed, _, bias, *_, dropout, is_causal = operands
    attention = Attention(q, k, v, bias, _efficient_band(is_causal, None), scale, dropout, seed, WHOLE)
    return attention.backward(gradient, out, logsumexp.reshape(q.shape[:3]))[:3]
