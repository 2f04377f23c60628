"""flash_attn's private forward and backward functions, which diffusers and ring attention import."""

from typing import Any

import torch
from torch import Tensor

from musabridge.stand_ins.flash.call import Layout, Rules, rules, with_keys
from musabridge.stand_ins.flash.checks import check_call, refusal
from musabridge.stand_ins.flash.operators import attend_with_logsumexp


def check_no_dropout_mask(is_wanted: bool) -> None:
    if is_wanted:
        raise refusal(
            "musabridge cannot return the mask of dropout, which has the layout of NVIDIA's kernels.",
            "Leave out return_attn_probs or return_softmax, or set dropout_p to 0.",
        )


def packed_layout(
    query_starts: Tensor, key_starts: Tensor, most_queries: Any, most_keys: Any, pages: Tensor | None = None
) -> Layout:
    """Programs often give the greatest lengths as tensors."""
    if query_starts is None or key_starts is None:
        raise refusal(
            "cu_seqlens is None.", "Give the running totals of the lengths, or call flash_attn_func."
        )
    queries, keys = (each if isinstance(each, int) else int(each) for each in (most_queries, most_keys))
    return Layout(query_starts, key_starts, pages=pages, most_queries=queries, most_keys=keys)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, layout: Layout, how: Rules, wants_mask: bool
) -> tuple[Tensor, ...]:
    check_no_dropout_mask(wants_mask)
    out, logsumexp, seed = attend_with_logsumexp(q, k, v, slopes, layout, how)
    return out, logsumexp, q.new_empty(0), q.new_zeros(2, dtype=torch.int64) if seed is None else seed


def _backward(
    results: tuple[Tensor, Tensor, Tensor],
    operands: tuple[Tensor, Tensor, Tensor],
    places: tuple[Tensor | None, ...],
    slopes: Tensor | None,
    seed: Tensor | None,
    layout: Layout,
    how: Rules,
) -> Tensor:
    """Fills `places`. The result is, for each query, the product of the output and its gradient."""
    check_call(*operands, slopes, layout, how)
    if how.dropout and seed is None:
        raise refusal("dropout_p is given without rng_state.", "Pass the one that the forward pass returned.")
    with torch.no_grad():
        gradients = torch.ops.musabridge.flash_attention_backward(
            *results, *operands, slopes, seed if how.dropout else None, *layout, *how
        )
        for place, gradient in zip(places, gradients, strict=True):
            if place is not None:
                place.copy_(gradient)
        return (results[0].float() * results[1]).sum(-1).mT.contiguous()


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, ...]:
    how = rules(dropout_p, softmax_scale, causal, (window_size_left, window_size_right), softcap)
    return _forward(q, k, v, alibi_slopes, Layout(), how, return_softmax)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> tuple[Tensor, ...]:
    how = rules(dropout_p, softmax_scale, causal, (window_size_left, window_size_right), softcap)
    layout = packed_layout(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    layout = with_keys(layout, leftpad_k, seqused_k)
    return _forward(q, k, v, alibi_slopes, layout, how, return_softmax)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    how = rules(dropout_p, softmax_scale, causal, (window_size_left, window_size_right), softcap)
    return _backward(
        (dout, out, softmax_lse), (q, k, v), (dq, dk, dv), alibi_slopes, rng_state, Layout(), how
    )


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    how = rules(dropout_p, softmax_scale, causal, (window_size_left, window_size_right), softcap)
    layout = packed_layout(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    return _backward((dout, out, softmax_lse), (q, k, v), (dq, dk, dv), alibi_slopes, rng_state, layout, how)


_wrapped_flash_attn_forward, _wrapped_flash_attn_backward = _flash_attn_forward, _flash_attn_backward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward
