"""The fused steps of GradScaler and Adam. Like CUDA's, they never make the host wait."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.backend.ops.composed.elementwise import widened
from musabridge.backend.ops.composed.registry import composes, require


@composes("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(gradients: Sequence[Tensor], found: Tensor, inverse_scale: Tensor) -> None:
    require(
        all(each.is_floating_point() for each in gradients) and found.numel() == inverse_scale.numel() == 1
    )
    for gradient in gradients:
        found.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.copy_(widened(gradient) * inverse_scale.reshape(()))


@composes("_amp_update_scale_")
def _update_scale(
    scale: Tensor, streak: Tensor, found: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    overflowed = (found != 0).reshape(())
    successes = torch.where(overflowed, 0, streak + 1)
    due = successes == interval
    grown = scale * growth
    streak.copy_(successes.masked_fill(due, 0))
    return scale.copy_(
        torch.where(overflowed, scale * backoff, torch.where(due & grown.isfinite(), grown, scale))
    )


def _adam(decoupled: bool) -> Any:
    def step(
        parameters: Sequence[Tensor],
        gradients: Sequence[Tensor],
        means: Sequence[Tensor],
        squares: Sequence[Tensor],
        peaks: Sequence[Tensor],
        counts: Sequence[Tensor],
        *,
        lr: Tensor | float,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        maximize: bool,
        grad_scale: Tensor | None = None,
        found_inf: Tensor | None = None,
    ) -> None:
        skip = None if found_inf is None else (found_inf != 0).reshape(())

        def store(target: Tensor, value: Tensor) -> Tensor:
            target.copy_(value if skip is None else torch.where(skip, target, value))
            return value

        for index, parameter in enumerate(parameters):
            value, gradient = widened(parameter), widened(gradients[index])
            if grad_scale is not None:
                gradient = store(gradients[index], gradient / grad_scale.reshape(()))
            gradient = -gradient if maximize else gradient
            if weight_decay and decoupled:
                value = value * (1 - lr * weight_decay)
            elif weight_decay:
                gradient = gradient.add(value, alpha=weight_decay)
            mean = store(means[index], widened(means[index]).lerp(gradient, 1 - beta1))
            square = store(
                squares[index], (widened(squares[index]) * beta2).addcmul(gradient, gradient, value=1 - beta2)
            )
            if amsgrad:
                square = store(peaks[index], torch.maximum(peaks[index], square))
            count = counts[index].double().reshape(())
            denominator = square.sqrt().div_((1 - beta2**count).sqrt_()).add_(eps)
            store(parameter, value - (mean / denominator).mul_(lr / (1 - beta1**count)))

    return step


composes("_fused_adam_", "_fused_adam_.tensor_lr")(_adam(decoupled=False))
composes("_fused_adamw_", "_fused_adamw_.tensor_lr")(_adam(decoupled=True))
