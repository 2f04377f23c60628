"""Activations whose decompositions in torch differ from CUDA's kernels, at NaN or between releases."""

import math

import torch
from torch import Tensor

from musabridge.routing.composed.elementwise import Number, floating_type, is_boolean, is_float, widened
from musabridge.routing.composed.registry import composes


@composes("elu", accepts=is_float)
def _elu(x: Tensor, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Tensor:
    wide = widened(x)
    return torch.where(x > 0, wide * scale, (wide * input_scale).expm1() * (float(alpha) * scale)).to(x.dtype)


@composes("threshold", accepts=lambda x: not is_boolean(x))
def _threshold(x: Tensor, threshold: Number, value: Number) -> Tensor:
    return x.masked_fill(x <= (threshold if is_float(x) else int(threshold)), value)


@composes("hardshrink", accepts=is_float)
def _hardshrink(x: Tensor, width: Number = 0.5) -> Tensor:
    return x.masked_fill(x.abs() <= width, 0)


@composes("softshrink", accepts=lambda x, width: is_float(x) and 0 <= width <= torch.finfo(x.dtype).max)
def _softshrink(x: Tensor, width: Number = 0.5) -> Tensor:
    return x - x.clamp(-width, width) if width else x + 0  # The sum makes -0 into 0.


def _outside(x: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Whether `x` is below or above the margins. Both are false for NaN, so NaN passes through."""
    return x < margin, x > 1 - margin


@composes("logit")
def _logit(x: Tensor, margin: float | None = None) -> Tensor:
    wide = widened(x)
    if margin is not None and margin >= 0:
        below, above = _outside(wide, margin)
        wide = wide.masked_fill(above, 1 - margin).masked_fill_(below, margin)
    return (wide / (1 - wide)).log_().to(floating_type(x))


@composes("logit_backward", accepts=is_float)
def _logit_backward(gradient: Tensor, x: Tensor, margin: float | None = None) -> Tensor:
    margin, beyond = (0, math.nan) if margin is None or margin < 0 else (margin, 0)
    wide = widened(x)
    slope = (gradient / (wide * (1 - wide))).masked_fill_(torch.logical_or(*_outside(wide, margin)), beyond)
    return slope.to(torch.result_type(gradient, x))
