"""The arithmetic of quantized tensors, as CUDA rounds it: a value is (integer - zero point) * scale."""

from typing import Any

import torch
from torch import Tensor

INTEGER_TYPES = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}


def is_per_tensor(x: Tensor) -> bool:
    return x.qscheme() == torch.per_tensor_affine


def integers(x: Tensor) -> Tensor:
    """A plain tensor over the same memory."""
    if x.dtype not in INTEGER_TYPES:
        raise NotImplementedError(f"As on CUDA, a tensor of {x.dtype} cannot be on the GPU.")
    plain = torch.empty(0, dtype=INTEGER_TYPES[x.dtype], device=x.device)
    return plain.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


def _parameters(x: Tensor) -> tuple[Any, Any]:
    if is_per_tensor(x):
        return x.q_scale(), x.q_zero_point()
    shape = -1, *[1] * (x.dim() - 1 - x.q_per_channel_axis())
    scales, zero_points = x.q_per_channel_scales(), x.q_per_channel_zero_points()
    return scales.to(x.device).view(shape), zero_points.to(x.device).view(shape)


def rounded(values: Tensor, model: Tensor) -> Tensor:
    """The integers that stand for these values, at the scales of a quantized tensor."""
    scale, zero_point = _parameters(model)
    if model.qscheme() == torch.per_channel_affine_float_qparams:
        codes = (values * scale.reciprocal() + zero_point).round_().double()
    else:
        codes = (values.double() / scale).round_() + zero_point
    limits = torch.iinfo(dtype := INTEGER_TYPES[model.dtype])
    return torch.clamp(codes, limits.min, limits.max).to(dtype)


def dequantized(x: Tensor) -> Tensor:
    scale, zero_point = _parameters(x)
    values: Tensor = (integers(x).float() - zero_point).double() * scale
    return values.float()
