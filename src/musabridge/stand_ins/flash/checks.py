"""Refuses arguments that do not fit together. No check reads a tensor's values, so the host never waits."""

import torch
from torch import Tensor

from musabridge.core.errors import MusabridgeError
from musabridge.stand_ins.flash.call import Layout, Rules

_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_SHAPES = {3: "[tokens, heads, width]", 4: "[batch, length, heads, width]"}
# For each field of Layout: flash_attn's names, the dimensions, and the rows beyond one for each sequence.
_INDICES = {
    "query_starts": ("cu_seqlens_q", 1, 1),
    "key_starts": ("cu_seqlens_k", 1, 1),
    "key_firsts": ("cache_leftpad or leftpad_k", 1, 0),
    "key_ends": ("cache_seqlens or seqused_k", 1, 0),
    "pages": ("block_table", 2, 0),
    "items": ("cache_batch_idx", 1, 0),
}


def refusal(cause: str, remedy: str) -> MusabridgeError:
    return MusabridgeError(f"flash_attn: {cause}", remedy)


def check_call(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, layout: Layout, rules: Rules) -> None:
    _check_operands(q, k, v, layout)
    count = q.size(0) if layout.query_starts is None else layout.query_starts.numel() - 1
    _check_layout(layout, count, q.device)
    if k.dim() == 4 and layout.pages is None and layout.items is None and k.size(0) != count:
        raise refusal(f"q has {count} sequences, and k has {k.size(0)}.", "Give both the same batch size.")
    if slopes is not None and not _fit_slopes(slopes, q, count):
        raise refusal(
            f"alibi_slopes is {_described(slopes)}.",
            f"Give it the shape [{q.size(-2)}] or [{count}, {q.size(-2)}], in float32, on q's device.",
        )
    if not 0 <= rules.dropout < 1:
        raise refusal(f"dropout_p is {rules.dropout}.", "Use at least 0, and less than 1.")


def _described(x: Tensor) -> str:
    return f"a {x.dtype} tensor of the shape {list(x.shape)} on {x.device}"


def _fit_slopes(slopes: Tensor, q: Tensor, count: int) -> bool:
    shape = (q.size(-2),) if slopes.dim() == 1 else (count, q.size(-2))
    return slopes.shape == shape and slopes.dtype == torch.float32 and slopes.device == q.device


def _check_operands(q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> None:
    is_packed = layout.query_starts is not None
    key_rank = 3 if is_packed and layout.pages is None else 4
    for name, x, rank in (("q", q, 3 if is_packed else 4), ("k", k, key_rank), ("v", v, key_rank)):
        if x.dim() != rank:
            raise refusal(f"{name} is {_described(x)}.", f"Give it the shape {_SHAPES[rank]}.")
        if x.dtype != q.dtype or x.dtype not in _TYPES or x.device != q.device:
            raise refusal(
                f"{name} is {_described(x)}.",
                "Give q, k and v one device, and one of the types float16, bfloat16 and float32.",
            )
    if k.shape[:-1] != v.shape[:-1] or k.size(-1) != q.size(-1):
        raise refusal(
            f"the shapes of q, k and v are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}.",
            "Give k the width of q, and v the length and the heads of k.",
        )
    if k.size(-2) == 0 or q.size(-2) % k.size(-2):
        raise refusal(
            f"q has {q.size(-2)} heads, and k has {k.size(-2)}.", "Give q a multiple of the heads of k."
        )


def _check_layout(layout: Layout, count: int, device: torch.device) -> None:
    for field, (name, rank, more) in _INDICES.items():
        x = getattr(layout, field)
        if x is not None and (x.dim() != rank or x.size(0) != count + more):
            raise refusal(
                f"{name} is {_described(x)}, for {count} sequences.",
                f"Give it {count + more} {'rows' if rank == 2 else 'numbers, in one dimension'}.",
            )
        if x is not None and (x.dtype != torch.int32 or x.device != device):
            raise refusal(f"{name} is {_described(x)}.", "Give it the type int32, and q's device.")
    if layout.pages is not None and layout.items is not None:
        raise refusal("a paged cache takes no cache_batch_idx.", "Choose the rows of block_table instead.")
