"""flash_attn's attention functions. Libraries read their signatures, so each is written out in full.

Our results never depend on timing, and `num_splits` only tunes NVIDIA's kernels. Neither it nor
`deterministic` therefore changes anything.
"""

import torch
from torch import Tensor

from flash_attn._cache import Cache
from flash_attn._passes import (  # noqa: F401
    _flash_attn_backward,
    _flash_attn_forward,
    _flash_attn_varlen_backward,
    _flash_attn_varlen_forward,
    _wrapped_flash_attn_backward,
    _wrapped_flash_attn_forward,
    _wrapped_flash_attn_varlen_backward,
    _wrapped_flash_attn_varlen_forward,
    check_no_dropout_mask,
    packed_layout,
)
from musabridge.stand_ins.flash.call import Layout, Rules, rules
from musabridge.stand_ins.flash.checks import check_call, refusal
from musabridge.stand_ins.flash.operators import attend, attend_with_logsumexp

_Result = Tensor | tuple[Tensor, ...]


def _answer(
    q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, layout: Layout, how: Rules, wants_more: bool
) -> _Result:
    if not wants_more:
        return attend(q, k, v, slopes, layout, how)
    check_no_dropout_mask(how.dropout > 0)
    out, logsumexp, _ = attend_with_logsumexp(q, k, v, slopes, layout, how)
    return out, logsumexp, q.new_empty(0)


def _unpacked(name: str, x: Tensor) -> tuple[Tensor, ...]:
    if x.dim() < 4 or x.size(-3) != len(name):
        raise refusal(
            f"{name} has the shape {list(x.shape)}.", f"Give it the shape [..., {len(name)}, heads, width]."
        )
    return x.unbind(-3)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """For [batch, length, heads, width]."""
    how = rules(dropout_p, softmax_scale, causal, window_size, softcap)
    return _answer(q, k, v, alibi_slopes, Layout(), how, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """`kv` is [batch, length, 2, heads, width]."""
    k, v = _unpacked("kv", kv)
    how = rules(dropout_p, softmax_scale, causal, window_size, softcap)
    return _answer(q, k, v, alibi_slopes, Layout(), how, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """For [batch, length, 3, heads, width]."""
    q, k, v = _unpacked("qkv", qkv)
    how = rules(dropout_p, softmax_scale, causal, window_size, softcap)
    return _answer(q, k, v, alibi_slopes, Layout(), how, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> _Result:
    """For [tokens, heads, width]. With `block_table`, k and v are [pages, length, heads, width]."""
    layout = packed_layout(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    how = rules(dropout_p, softmax_scale, causal, window_size, softcap)
    return _answer(q, k, v, alibi_slopes, layout, how, return_attn_probs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """`kv` is [tokens, 2, heads, width]."""
    k, v = _unpacked("kv", kv)
    layout = packed_layout(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    how = rules(dropout_p, softmax_scale, causal, window_size, softcap)
    return _answer(q, k, v, alibi_slopes, layout, how, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """For [tokens, 3, heads, width]."""
    q, k, v = _unpacked("qkv", qkv)
    layout = packed_layout(cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    how = rules(dropout_p, softmax_scale, causal, window_size, softcap)
    return _answer(q, k, v, alibi_slopes, layout, how, return_attn_probs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> _Result:
    """Writes `k` and `v` into the cache at `cache_seqlens`, and attends to the cache. It has no gradient."""
    how = rules(0.0, softmax_scale, causal, window_size, softcap)
    with torch.no_grad():
        cache = Cache(q, k_cache, v_cache, cache_seqlens, cache_batch_idx, cache_leftpad, block_table)
        check_call(q, cache.k, cache.v, alibi_slopes, cache.layout, how)
        if rotary_cos is not None or rotary_sin is not None:
            q, k = cache.rotated(q, k, rotary_cos, rotary_sin, rotary_interleaved, how)
        if k is not None or v is not None:
            cache.append(k, v)
        keys, values, layout = cache.in_use()
        if return_softmax_lse:
            return attend_with_logsumexp(q, keys, values, alibi_slopes, layout, how)[:2]
        return attend(q, keys, values, alibi_slopes, layout, how)
