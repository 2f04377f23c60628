"""The cross entropy of each row, in float32. Trainers choose it as soon as they find flash_attn."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.stand_ins.flash.checks import refusal


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    """The losses, and the part of each that `lse_square_scale` has added.

    `precomputed_lse` and `inplace_backward` only allow a kernel to save work, so they change nothing.
    """
    if process_group is not None and torch.distributed.get_world_size(process_group) > 1:
        raise refusal(
            "musabridge's cross entropy cannot take a vocabulary that is split over a process_group.",
            "Gather the logits first, or use torch.distributed.tensor.parallel.loss_parallel.",
        )
    scores = logits.float() if logit_scale == 1 else logits.float() * logit_scale
    losses = F.cross_entropy(
        scores, labels.long(), reduction="none", ignore_index=ignore_index, label_smoothing=label_smoothing
    )
    if not lse_square_scale:
        return losses, torch.zeros_like(losses)
    penalty = (lse_square_scale * scores.logsumexp(1).square()).masked_fill(labels == ignore_index, 0)
    return losses + penalty, penalty.detach()
