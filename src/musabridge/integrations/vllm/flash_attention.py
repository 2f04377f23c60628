"""The operator behind vLLM's copy of flash attention, which vision encoders and MLA's prefill call."""

from typing import Any

import torch
from torch import Tensor

_SCHEMA = """
    varlen_fwd(Tensor q, Tensor k, Tensor v, Tensor(a!)? out, Tensor starts_q, Tensor starts_k,
    Tensor? used_k, Tensor? padding_k, Tensor? pages, Tensor? alibi_slopes, int longest_q, int longest_k,
    float dropout, float scale, bool zero, bool causal, int left, int right, float softcap,
    bool return_weights, int splits, Generator? generator) -> Tensor[]
"""


def _varlen_forward(q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, *arguments: Any) -> list[Tensor]:
    from flash_attn import flash_attn_varlen_func

    starts_q, starts_k, used_k, _, pages, slopes, longest_q, longest_k, dropout, scale, *rest = arguments
    _, causal, left, right, softcap, *_ = rest
    if used_k is not None:
        if pages is None:
            raise NotImplementedError("seqused_k needs a block_table here; pass cu_seqlens_k instead.")
        starts_k = torch.nn.functional.pad(used_k.cumsum(0, dtype=torch.int32), (1, 0))
    result, sums, _ = flash_attn_varlen_func(
        *(q, k, v, starts_q, starts_k, longest_q, longest_k, dropout, scale, causal, (left, right), softcap),
        alibi_slopes=slopes,
        return_attn_probs=True,
        block_table=pages,
    )
    return [result if out is None else out.copy_(result), sums]


_library = torch.library.Library("_vllm_fa2_C", "FRAGMENT")
_library.define(" ".join(_SCHEMA.split()))
_library.impl("varlen_fwd", _varlen_forward, "PrivateUse1")
