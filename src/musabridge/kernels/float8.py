"""Conversions of the 8-bit floats, and their scaled products where muDNN has none."""

import functools
import math

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch
from musabridge.kernels.registry import serves
from musabridge.routing import Kind

FLOAT8 = Family("float8")
# The bits of the mantissa, and the bias of the exponent.
_FORMATS = {torch.float8_e4m3fn: (3, 7), torch.float8_e5m2: (2, 15)}
_WIDE = (torch.float32, torch.float16, torch.bfloat16)


@functools.cache
def _format(dtype: torch.dtype) -> tuple[int, ...]:
    """torch's releases differ on whether a value that is too large saturates, so this asks."""
    limits = torch.tensor([torch.finfo(dtype).max, 1e30, math.inf], dtype=torch.float32, device="cpu")
    return *_FORMATS[dtype], *limits.to(dtype).view(torch.uint8).tolist()


def _convert(target: Tensor, source: Tensor) -> Tensor:
    if narrows := target.dtype in _FORMATS:
        narrow, wide = target, source if source.dtype in _WIDE else _widened(source)
    elif target.dtype in _WIDE:
        narrow, wide = source, target
    else:
        return target.copy_(_widened(source))
    fields = _format(narrow.dtype), narrows, wide, narrow.view(torch.uint8)
    launch(FLOAT8, "convert", wide.dtype, target.numel(), *fields)
    return target


@serves("_copy_from", needs=[FLOAT8], kinds=Kind.FLOAT8)
def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    """Our backend calls this for two different dtypes on one device."""
    return _convert(target, source)


def _widened(x: Tensor) -> Tensor:
    return _convert(torch.empty_like(x, dtype=torch.float32), x) if x.dtype in _FORMATS else x.float()


def _scales(scale: Tensor, *shape: int) -> bool:
    return scale.dtype == torch.float32 and (
        scale.shape == shape or (scale.numel() == 1 and scale.dim() <= 2)
    )


def _multiplies(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    scale_result: Tensor | None,
    dtype: torch.dtype | None,
) -> bool:
    return (
        all(x.dtype in _FORMATS and x.dim() == 2 for x in (a, b))
        and a.size(1) == b.size(0)
        and _scales(scale_a, a.size(0), 1)
        and _scales(scale_b, 1, b.size(1))
        and (bias is None or (bias.dtype in _WIDE and bias.numel() == b.size(1)))
        and (scale_result is None or _scales(scale_result))
        and dtype in _WIDE
    )


@serves("_scaled_mm", needs=[FLOAT8], kinds=Kind.FLOAT8, accepts=_multiplies)
def _scaled_product(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    dtype: torch.dtype | None = None,
    is_fast: bool = False,
) -> Tensor:
    product = _widened(a).mm(_widened(b)).mul_(scale_a).mul_(scale_b)
    return (product if bias is None else product.add_(bias.flatten())).to(dtype)
