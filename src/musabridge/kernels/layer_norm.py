"""Layer normalisation in 16 bits. muDNN is trusted only with float32, which would take four conversions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import LANES, address, launch
from musabridge.kernels.registry import serves

LAYER_NORM = Family("layer_norm")


def _normalizes(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None) -> bool:
    return (
        x.dtype in (torch.float16, torch.bfloat16)
        and 0 < math.prod(shape) < 2**30
        and len(shape) > 0
        and list(x.shape[-len(shape) :]) == list(shape)
        and all(
            each is None or (each.dtype, list(each.shape)) == (x.dtype, list(shape))
            for each in (weight, bias)
        )
    )


@serves("native_layer_norm", needs=[LAYER_NORM], accepts=_normalizes)
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = [None if each is None else each.contiguous() for each in (x, weight, bias)]
    per_row = *x.shape[: -len(shape)], *[1] * len(shape)
    y, (mean, inverse) = x.new_empty(x.shape), (x.new_empty(per_row, dtype=torch.float32) for _ in range(2))
    addresses = [address(each) for each in (*inputs, y, mean, inverse)]
    launch(
        LAYER_NORM, "normalize", x.dtype, mean.numel() * LANES, math.prod(shape), float(epsilon), addresses
    )
    return y, mean, inverse
