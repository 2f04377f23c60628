"""Making quantized tensors of plain ones, and products with weights of 8 and 4 bits."""

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.routing.affine import INTEGER_TYPES, integers, rounded
from musabridge.routing.composed.registry import check_values, composes

_QUANTIZED_TYPES = {plain: quantized for quantized, plain in INTEGER_TYPES.items()}
_NARROW_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def _format(x: Tensor) -> torch.memory_format:
    is_last = x.dim() == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)
    return torch.channels_last if is_last else torch.contiguous_format


def _per_tensor(x: Tensor, scale: float, zero_point: int, dtype: torch.dtype) -> Tensor:
    return torch._empty_affine_quantized(
        x.shape, scale=scale, zero_point=zero_point, dtype=dtype, device=x.device, memory_format=_format(x)
    )


def _per_channel(x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    return torch._empty_per_channel_affine_quantized(
        x.shape, scales=scales, zero_points=zero_points, axis=axis, dtype=dtype, device=x.device
    )


def _holding(codes: Tensor, result: Tensor) -> Tensor:
    integers(result).copy_(codes)
    return result


def _quantizes(x: Tensor, dtype: torch.dtype) -> bool:
    return x.dtype == torch.float32 and dtype in INTEGER_TYPES


def _fits(zero_point: int, dtype: torch.dtype) -> bool:
    limits = torch.iinfo(INTEGER_TYPES[dtype])
    return limits.min <= zero_point <= limits.max


def _has_channels(x: Tensor, scales: Tensor, zero_points: Tensor, axis: int) -> bool:
    return 0 <= axis < x.dim() and scales.shape == zero_points.shape == (x.size(axis),)


@composes(
    "quantize_per_tensor",
    accepts=lambda x, zero_point, dtype: _quantizes(x, dtype) and _fits(zero_point, dtype),
)
def _quantize(x: Tensor, scale: float, zero_point: int, dtype: torch.dtype) -> Tensor:
    result = _per_tensor(x, scale, zero_point, dtype)
    return _holding(rounded(x, result), result)


@composes("quantize_per_tensor.tensor_qparams")
def _quantize_by_tensors(x: Tensor, scale: Tensor, zero_point: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.quantize_per_tensor(x, float(scale), int(zero_point), dtype)


@composes(
    "quantize_per_channel",
    accepts=lambda x, scales, zero_points, axis, dtype: (
        _quantizes(x, dtype) and _has_channels(x, scales, zero_points, axis)
    ),
)
def _quantize_channels(
    x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: torch.dtype
) -> Tensor:
    limits, wide = torch.iinfo(INTEGER_TYPES[dtype]), zero_points.long()
    check_values(((wide >= limits.min) & (wide <= limits.max)).all(), f"A zero_point is beyond {dtype}.")
    result = _per_channel(x, scales, zero_points, axis, dtype)
    return _holding(rounded(x, result), result)


@composes("_make_per_tensor_quantized_tensor", accepts=lambda codes: codes.dtype in _QUANTIZED_TYPES)
def _from_integers(codes: Tensor, scale: float, zero_point: int) -> Tensor:
    return _holding(codes, _per_tensor(codes, scale, zero_point, _QUANTIZED_TYPES[codes.dtype]))


@composes("_make_per_channel_quantized_tensor", accepts=lambda codes: codes.dtype in _QUANTIZED_TYPES)
def _from_channels(codes: Tensor, scales: Tensor, zero_points: Tensor, axis: int) -> Tensor:
    return _holding(codes, _per_channel(codes, scales, zero_points, axis, _QUANTIZED_TYPES[codes.dtype]))


@composes(
    "_weight_int8pack_mm",
    accepts=lambda x, weight, scales: (
        x.dtype in _NARROW_FLOATS
        and (weight.dtype, x.dim(), weight.shape) == (torch.int8, 2, (scales.numel(), x.size(-1)))
        and scales.dim() == 1
    ),
)
def _int8_product(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return (x.float().mm(weight.float().T) * scales).to(x.dtype)


# Weights of 4 bits lie as on CUDA, bit for bit, so that a model quantized on either runs on both. They are
# int32 of the shape [rows / 8, columns / (32 * words), 32, words]. The third index is a row of the eight, and
# one of four pairs of columns. Nibble 4 * p + e of a word is the column 8 * e + 2 * pair + p among its 32.


@composes(
    "_convert_weight_to_int4pack",
    accepts=lambda pairs, tiles: (
        (pairs.dtype, pairs.dim()) == (torch.uint8, 2)
        and tiles in (2, 4, 8)
        and pairs.size(1) % (8 * tiles) == 0
    ),
)
def _pack_int4(pairs: Tensor, tiles: int) -> Tensor:
    """Each byte has its first column in the upper half."""
    pairs = F.pad(pairs.int(), (0, 0, 0, -len(pairs) % 8))
    blocks, spans, words = len(pairs) // 8, pairs.size(1) // (8 * tiles), tiles // 2
    nibbles = torch.stack([pairs // 16, pairs % 16], -1).view(blocks, 8, spans, words, 4, 4, 2)
    low, high = nibbles.permute(0, 2, 1, 5, 3, 6, 4).reshape(-1, 2).unbind(1)
    return (low + 16 * high).to(torch.uint8).view(torch.int32).view(blocks, spans, 32, words)


def multiplies_int4(x: Tensor, packed: Tensor, group: int, scales: Tensor) -> bool:
    return (
        (x.dim(), packed.dim(), packed.dtype, scales.dtype) == (2, 4, torch.int32, x.dtype)
        and x.dtype in _NARROW_FLOATS
        and packed.shape[2:] in ((32, 1), (32, 2), (32, 4))
        and x.size(1) == 32 * packed.size(1) * packed.size(3)
        and group in (32, 64, 128, 256)
        and x.size(1) % group == 0
        and scales.shape == (x.size(1) // group, 8 * len(packed), 2)
    )


@composes("_weight_int4pack_mm", accepts=multiplies_int4)
def _int4_product(x: Tensor, packed: Tensor, group: int, scales: Tensor) -> Tensor:
    """`scales` has a scale and an offset for each group of columns in each row."""
    blocks, spans, _, words = packed.shape
    pairs = packed.contiguous().view(torch.uint8).int()
    nibbles = torch.stack([pairs % 16, pairs // 16], -1).view(blocks, spans, 8, 4, words, 2, 4)
    codes = nibbles.permute(0, 2, 1, 4, 6, 3, 5).reshape(8 * blocks, len(scales), group)
    scale, offset = scales.float().transpose(0, 1).split(1, 2)
    return x.mm(((codes - 8) * scale + offset).to(x.dtype).flatten(1).T)
