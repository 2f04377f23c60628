"""The cross entropy as a module."""

from typing import Any

import torch
from torch import Tensor

from flash_attn.ops.triton.cross_entropy import cross_entropy_loss
from musabridge.stand_ins.flash.checks import refusal


class CrossEntropyLoss(torch.nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: Any = None,
        return_z_loss: bool = False,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise refusal(f"there is no reduction {reduction!r}.", "Use 'mean', 'sum' or 'none'.")
        self.ignore_index, self.reduction, self.return_z_loss = ignore_index, reduction, return_z_loss
        self.label_smoothing, self.logit_scale = label_smoothing, logit_scale
        self.lse_square_scale, self.process_group = lse_square_scale, process_group

    def forward(
        self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        options = self.label_smoothing, self.logit_scale, self.lse_square_scale, self.ignore_index
        results = [*cross_entropy_loss(input, target, precomputed_lse, *options, False, self.process_group)]
        if self.reduction != "none":
            count = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            results = [each.sum() / count for each in results]
        return tuple(results) if self.return_z_loss else results[0]
