"""Sums of overlapping windows, which undo `unfold` and `im2col`, and other rearrangements."""

from collections.abc import Sequence

import torch
from torch import Tensor

from musabridge.routing.composed.elementwise import is_float, widened
from musabridge.routing.composed.registry import composes, has_dim

_Sizes = Sequence[int]


def _unfolds(gradient: Tensor, shape: _Sizes, dim: int, size: int, step: int) -> bool:
    sizes = list(shape or [1])
    if not (is_float(gradient) and -len(sizes) <= dim < len(sizes) and 0 <= size <= sizes[dim] and step > 0):
        return False
    sizes[dim] = (sizes[dim] - size) // step + 1
    return gradient.shape == (*sizes[: len(shape)], size)


@composes("unfold_backward", accepts=_unfolds)
def _unfold_backward(gradient: Tensor, shape: _Sizes, dim: int, size: int, step: int) -> Tensor:
    if not shape:
        return gradient.sum()
    dim %= len(shape)
    places = torch.arange(shape[dim], device=gradient.device).unfold(0, size, step).reshape(-1)
    parts = widened(gradient).movedim(-1, dim + 1).flatten(dim, dim + 1)
    return parts.new_zeros(shape).index_add_(dim, places, parts).to(gradient.dtype)


def _window_counts(
    sizes: _Sizes, kernel: _Sizes, dilation: _Sizes, padding: _Sizes, stride: _Sizes
) -> list[int]:
    spans = zip(sizes, kernel, dilation, padding, stride, strict=True)
    return [(size + 2 * pad - gap * (width - 1) - 1) // step + 1 for size, width, gap, pad, step in spans]


def _folds(
    columns: Tensor, sizes: _Sizes, kernel: _Sizes, dilation: _Sizes, padding: _Sizes, stride: _Sizes
) -> bool:
    if {*map(len, (sizes, kernel, dilation, padding, stride))} != {2} or min(
        *sizes, *kernel, *dilation, *stride
    ) < 1:
        return False
    rows, across = _window_counts(sizes, kernel, dilation, padding, stride)
    return (
        is_float(columns)
        and columns.dim() in (2, 3)
        and min(rows, across, columns.size(-2)) > 0 <= min(padding)
        and (columns.size(-2) % (kernel[0] * kernel[1]), columns.size(-1)) == (0, rows * across)
    )


@composes("col2im", accepts=_folds)
def _col2im(
    columns: Tensor, sizes: _Sizes, kernel: _Sizes, dilation: _Sizes, padding: _Sizes, stride: _Sizes
) -> Tensor:
    height, width = (size + 2 * pad for size, pad in zip(sizes, padding, strict=True))
    places = torch.arange(height * width, device=columns.device).as_strided(
        (*kernel, *_window_counts(sizes, kernel, dilation, padding, stride)),
        (dilation[0] * width, dilation[1], stride[0] * width, stride[1]),
    )
    parts = (
        widened(columns)
        .unflatten(-2, (columns.size(-2) // (kernel[0] * kernel[1]), kernel[0] * kernel[1]))
        .flatten(-2)
    )
    padded = parts.new_zeros(*parts.shape[:-1], height * width).index_add_(-1, places.reshape(-1), parts)
    inner: Tensor = (
        padded.unflatten(-1, (height, width))
        .narrow(-2, padding[0], sizes[0])
        .narrow(-1, padding[1], sizes[1])
    )
    return inner.contiguous().to(columns.dtype)


@composes("channel_shuffle", accepts=lambda x, groups: x.dim() > 2 and groups > 0 and x.size(1) % groups == 0)
def _shuffle_channels(x: Tensor, groups: int) -> Tensor:
    out, each = torch.empty_like(x), x.size(1) // groups
    out.unflatten(1, (each, groups)).copy_(x.unflatten(1, (groups, each)).transpose(1, 2))
    return out


@composes(
    "linalg_cross",
    accepts=lambda a, b, dim: (
        (a.dtype, a.dim()) == (b.dtype, b.dim())
        and a.dtype != torch.bool
        and has_dim(a, dim)
        and a.size(dim) == b.size(dim) == 3
    ),
)
def _cross(a: Tensor, b: Tensor, *, dim: int = -1) -> Tensor:
    first, second = (widened(each) if is_float(each) else each for each in (a, b))
    return (first.roll(-1, dim) * second.roll(1, dim) - first.roll(1, dim) * second.roll(-1, dim)).to(a.dtype)
