"""Teaches torch's tools the fused attention of an outside device, as they know CUDA's."""

import sys
from typing import Any

import torch

from musabridge.patching import Journal, patch

_aten = torch.ops.aten
_OURS = "_scaled_dot_product_fused_attention_overrideable"
_TORCH_MUSAS = "_scaled_dot_product_attention_flash_musa"
_FLOP_COUNTER = "torch.utils.flop_counter"
_BATCH, _HEADS, _SEQUENCE = range(3)


@patch("FlopCounterMode", after=_FLOP_COUNTER)
def _flops(journal: Journal) -> None:
    """Gives the FLOP counter a formula for the device's attention, which would otherwise count as zero.

    Flash attention's formula fits, because all these operators begin with the same operands.
    """
    formulas = sys.modules[_FLOP_COUNTER].flop_registry
    for suffix in ("", "_backward"):
        formula = formulas[getattr(_aten, f"_scaled_dot_product_flash_attention{suffix}")]
        for name in (_OURS, _TORCH_MUSAS):
            if hasattr(_aten, name + suffix):
                journal.set_item(formulas, getattr(_aten, name + suffix), formula)


def _layouts(query: Any, key: Any, bias: Any) -> list[tuple[Any, Any, Any]]:
    """The placements, for one dimension of a mesh, of the operands, of the bias and of a number."""
    from torch.distributed.tensor import Replicate, Shard

    if Shard(_SEQUENCE) in query.placements:
        # `context_parallel` reorders the tokens, and takes the result for a shard whatever its placement.
        raise NotImplementedError(
            "Attention over a sharded sequence, as in context_parallel, has no kernel on this device.\n"
            "  Remedy: shard the batch or the heads."
        )
    whole = Replicate()
    # Grouped heads must be split at the same groups in the query and the key.
    divides = query.shape[_HEADS] == key.shape[_HEADS] or key.shape[_HEADS] % query.mesh.size() == 0
    layouts: list[tuple[Any, Any, Any]] = [(whole, whole if bias else None, whole)]
    for dim in (_BATCH, _HEADS) if divides else (_BATCH,):
        own = dim + bias.ndim - query.ndim if bias else -1
        of_bias = Shard(own) if own >= 0 and bias.shape[own] > 1 else whole
        layouts.append((Shard(dim), of_bias if bias else None, whole))
    return layouts


def _forward(query: Any, key: Any, value: Any, bias: Any = None, *_: Any, **__: Any) -> list[Any]:
    return [
        ([split, split, None, None, None, None, whole, whole, None], [split, split, split, of_bias])
        for split, of_bias, whole in _layouts(query, key, bias)
    ]


def _backward(gradient: Any, query: Any, key: Any, value: Any, bias: Any, *_: Any, **__: Any) -> list[Any]:
    return [
        ([split, split, split, None], [split, split, split, split, of_bias, split, split, whole, whole])
        for split, of_bias, whole in _layouts(query, key, bias)
    ]


@patch("DTensor", after="torch.distributed.tensor", optional=True)
def _sharding(journal: Journal) -> None:
    """The rules stay after deactivation: they concern `musa` tensors, which stay too."""
    if not torch.distributed.is_available():
        return
    from torch.distributed.tensor.experimental import register_sharding

    register_sharding(getattr(_aten, _OURS).default)(_forward)
    register_sharding(getattr(_aten, f"{_OURS}_backward").default)(_backward)
