"""`torch.fft` in float16, which torch allows only on the devices that it lists."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from musabridge.patching import Journal, patch
from musabridge.redirect.compiled import extension

_TRANSFORMS = [f"{kind}fft{rank}" for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n")]


def _in_float32(
    transform: Callable[..., Tensor], input: Tensor, *args: Any, out: Tensor | None = None, **options: Any
) -> Tensor:
    wide = transform(input.to(torch.complex64 if input.is_complex() else torch.float32), *args, **options)
    result = wide.to(torch.complex32 if wide.is_complex() else torch.float16)
    return result if out is None else out.resize_(result.shape).copy_(result)


@patch("fft", optional=True)
def _half_transforms(journal: Journal) -> None:
    for name in _TRANSFORMS:
        transform = getattr(vars(torch._C)["_fft"], f"fft_{name}")
        handler = functools.partial(_in_float32, transform)
        journal.on_undo(extension().intercept(transform, "takes_half_on_gpu", handler))
