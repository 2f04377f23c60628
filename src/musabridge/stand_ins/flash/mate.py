"""The forward pass on Moore Threads' `mate`, whose `flash_attn_interface` has FlashAttention 3's arguments.

Its backward pass serves only some calls, so gradients are always ours.
"""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from musabridge.core import settings
from musabridge.stand_ins.flash import installed, tiles
from musabridge.stand_ins.flash.call import ENDLESS, Layout, Rules, is_dense

_CARD = (3, 1)
# Its manual allows any head up to 512. Its tests go up to this one.
_WIDEST_HEAD = 256
_ALIGNMENT = 8

is_installed = functools.cache(installed.has_mate)


def is_usable(device: torch.device) -> bool:
    return tiles.capability(device) == _CARD and not settings.flag(settings.NO_MATE) and is_installed()


vars(is_usable)["_dynamo_marked_constant"] = True


def serves(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, layout: Layout, rules: Rules) -> bool:
    return (
        is_usable(q.device)
        and q.dtype != torch.float32
        and slopes is None
        and not rules.dropout
        and q.size(-1) == v.size(-1) <= _WIDEST_HEAD
        and q.size(-1) % _ALIGNMENT == 0
        and q.numel() > 0
        and k.numel() > 0
        and (layout.query_starts is None or (layout.key_firsts is None and layout.key_ends is None))
    )


def forward(
    q: Tensor, k: Tensor, v: Tensor, layout: Layout, rules: Rules, wants_logsumexp: bool
) -> tuple[Tensor, Tensor | None]:
    interface = importlib.import_module("flash_attn_interface")
    operands = [x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v)]
    layout = Layout(*(x.contiguous() if isinstance(x, Tensor) else x for x in layout))  # type: ignore[arg-type]
    window = rules.before, rules.after
    options: dict[str, Any] = {
        "softmax_scale": rules.scale,
        "causal": rules.after == 0,
        # It stops at an assertion if a causal mask is given as the window (-1, 0).
        "window_size": (ENDLESS, ENDLESS) if window == (ENDLESS, 0) else window,
        "softcap": rules.softcap,
        "return_softmax_lse": wants_logsumexp,
    }
    if is_dense(layout):
        results = interface.flash_attn_func(*operands, **options)
    elif layout.key_starts is None:
        results = interface.flash_attn_with_kvcache(
            *operands,
            cache_seqlens=layout.key_ends,
            cache_batch_idx=layout.items,
            cache_leftpad=layout.key_firsts,
            page_table=layout.pages,
            **options,
        )
    else:
        is_paged = layout.pages is not None  # It takes no cu_seqlens_k with pages.
        results = interface.flash_attn_varlen_func(
            *operands,
            cu_seqlens_q=layout.query_starts,
            cu_seqlens_k=None if is_paged else layout.key_starts,
            max_seqlen_q=layout.most_queries,
            max_seqlen_k=layout.most_keys,
            seqused_k=layout.key_starts.diff() if is_paged else None,
            page_table=layout.pages,
            **options,
        )
    if not wants_logsumexp:
        return results.contiguous(), None
    out, logsumexp, *_ = results
    # For a query that sees no key it gives -inf, and flash_attn gives +inf.
    return out.contiguous(), logsumexp.masked_fill(logsumexp == -torch.inf, torch.inf).contiguous()
