"""CUDA's own names, most of them cuDNN's, for what another operator does on any device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.routing.composed.elementwise import is_float
from musabridge.routing.composed.registry import composes

_aten = torch.ops.aten
Sizes = Sequence[int]
# The arguments of `grid_sampler_2d` for bilinear sampling, zero padding and aligned corners.
_BILINEAR_IN_ZEROS = 0, 0, True


def _convolved(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    return torch.convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)


@composes("cudnn_convolution")
def _convolution(
    x: Tensor, weight: Tensor, padding: Sizes, stride: Sizes, dilation: Sizes, groups: int, *tuning: bool
) -> Tensor:
    return _convolved(x, weight, None, stride, padding, dilation, groups)


@composes("cudnn_convolution_transpose")
def _transposed_convolution(
    x: Tensor,
    weight: Tensor,
    padding: Sizes,
    extra: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    *tuning: bool,
) -> Tensor:
    return torch.convolution(x, weight, None, stride, padding, dilation, True, extra, groups)


@composes("cudnn_convolution_relu")
def _rectified_convolution(*operands: Any) -> Tensor:
    return _convolved(*operands).relu_()


@composes("cudnn_convolution_add_relu")
def _rectified_sum(x: Tensor, weight: Tensor, addend: Tensor, alpha: float | None, *rest: Any) -> Tensor:
    return _convolved(x, weight, *rest).add_(addend, alpha=1 if alpha is None else alpha).relu_()


@composes("_conv_depthwise2d", "conv_depthwise3d")
def _depthwise(
    x: Tensor,
    weight: Tensor,
    size: Sizes,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
) -> Tensor:
    return _convolved(x, weight, bias, stride, padding, dilation, x.size(1))


@composes("cudnn_batch_norm")
def _batch_norm(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return *torch.native_batch_norm(x, *rest), x.new_empty(0, dtype=torch.uint8)


@composes("cudnn_batch_norm_backward")
def _batch_norm_backward(x: Tensor, gradient: Tensor, *rest: Any) -> Any:
    *tensors, epsilon, _ = rest
    return _aten.native_batch_norm_backward(gradient, x, *tensors, True, epsilon, [True] * 3)


@composes("batch_norm_gather_stats")
def _gather_equal_parts(x: Tensor, means: Tensor, *rest: Any) -> Any:
    *others, count = rest
    return _aten.batch_norm_gather_stats_with_counts(
        x, means, *others, means.new_full(means.shape[:1], count)
    )


@composes("cudnn_affine_grid_generator")
def _affine_grid(theta: Tensor, *sizes: int) -> Tensor:
    return F.affine_grid(theta, list(sizes), align_corners=True)


@composes("cudnn_affine_grid_generator_backward")
def _affine_grid_backward(gradient: Tensor, *sizes: int) -> Any:
    return _aten.affine_grid_generator_backward(gradient, sizes, True)


@composes("cudnn_grid_sampler")
def _sample(x: Tensor, grid: Tensor) -> Tensor:
    return torch.grid_sampler_2d(x, grid, *_BILINEAR_IN_ZEROS)


@composes("cudnn_grid_sampler_backward")
def _sample_backward(x: Tensor, grid: Tensor, gradient: Tensor) -> Any:
    return _aten.grid_sampler_2d_backward(gradient, x, grid, *_BILINEAR_IN_ZEROS, [True, True])


@composes("_fused_dropout", accepts=lambda x, kept: is_float(x) and 0 < kept <= 1)
def _dropout(x: Tensor, kept: float, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(x, dtype=torch.uint8).bernoulli_(kept, generator=generator)
    return _masked_scale(x, mask, 1 / kept), mask


@composes("_masked_scale", accepts=lambda x, mask: is_float(x) and mask.dtype == torch.uint8)
def _masked_scale(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return x * mask * scale
