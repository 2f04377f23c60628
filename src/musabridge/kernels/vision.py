"""torchvision's operators."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels import grids
from musabridge.kernels.families import Family
from musabridge.kernels.launching import CHECK, launch, ordered_run, summed_type
from musabridge.kernels.registry import serves, serves_schema

REGIONS, SUPPRESSION = Family("regions"), Family("suppression")
_BITS, _MOST_THREADS = 64, 256


@serves(
    "torchvision::nms",
    needs=[SUPPRESSION],
    accepts=lambda boxes, scores: (
        boxes.is_floating_point() and scores.dim() == 1 and boxes.shape == (len(scores), 4)
    ),
)
def _nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if not len(boxes):
        return boxes.new_empty(0, dtype=torch.int64)
    count, words = len(boxes), math.ceil(len(boxes) / _BITS)
    order = scores.sort(stable=True, descending=True).indices
    suppresses, removed, kept = (
        order.new_empty(count, words),
        order.new_zeros(words),
        order.new_empty(count, dtype=torch.bool),
    )
    launch(
        SUPPRESSION, "overlaps", boxes.dtype, count * words, threshold, boxes[order], suppresses.data_ptr()
    )
    addresses = [each.data_ptr() for each in (suppresses, removed, kept)]
    launch(
        SUPPRESSION,
        "suppress",
        order.dtype,
        1,
        count,
        addresses,
        run=min(max(words, _BITS), _MOST_THREADS),
    )
    return order[kept]


class _Pooling:
    """One of the four operators on regions. `extra` has its sampling ratio and alignment, if any."""

    def __init__(self, name: str) -> None:
        self._kernel, self._is_sensitive = name.rpartition("_")[2], name.startswith("ps_")
        self._has_notes = name != "roi_align"

    def _shape(
        self, sizes: Sequence[int], regions: Tensor, rows: int, columns: int
    ) -> tuple[int, ...] | None:
        bins = rows * columns if self._is_sensitive else 1
        if (
            len(sizes) != 4
            or regions.shape[1:] != (5,)
            or min(rows, columns, *sizes[2:]) < 1
            or sizes[1] % bins
        ):
            return None
        return len(regions), sizes[1] // bins, rows, columns

    def _run(
        self, is_backward: bool, y: Tensor, x: Tensor, regions: Tensor, notes: Any, scale: float, extra: Any
    ) -> None:
        run = ordered_run(len(y) * y.size(2) * y.size(3)) if is_backward else 1
        extra = (*extra, True)[:2] if self._kernel == "align" else ()
        fields = CHECK, is_backward, run > 1, self._is_sensitive, scale, y, x, regions, notes, extra
        launch(REGIONS, self._kernel, y.dtype, y.numel(), fields, run=run)

    def takes(self, x: Tensor, regions: Tensor, scale: float, rows: int, columns: int, *extra: int) -> bool:
        return (
            x.is_floating_point()
            and x.dtype == regions.dtype
            and bool(self._shape(x.shape, regions, rows, columns))
        )

    def forward(self, x: Tensor, regions: Tensor, scale: float, rows: int, columns: int, *extra: int) -> Any:
        y = x.new_empty(self._shape(x.shape, regions, rows, columns) or ())
        notes = torch.empty_like(y, dtype=torch.int32) if self._has_notes else None
        self._run(False, y, x, regions, notes, scale, extra)
        return (y, notes) if self._has_notes else y

    def _read(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        notes, scale, rows, columns, *rest = arguments if self._has_notes else (None, *arguments)
        # The position-sensitive operators have the input's sizes last.
        sizes, extra = (rest[-4:], rest[:-4]) if self._is_sensitive else (rest[:4], rest[4:])
        return notes, scale, rows, columns, sizes, extra

    def takes_gradient(self, gradient: Tensor, regions: Tensor, *arguments: Any) -> bool:
        notes, _, rows, columns, sizes, _ = self._read(arguments)
        return (
            gradient.is_floating_point()
            and (gradient.dtype, gradient.shape)
            == (regions.dtype, self._shape(sizes, regions, rows, columns))
            and (notes is None or (notes.dtype, notes.shape) == (torch.int32, gradient.shape))
        )

    def backward(self, gradient: Tensor, regions: Tensor, *arguments: Any) -> Tensor:
        notes, scale, _, _, sizes, extra = self._read(arguments)
        total = gradient.new_zeros(sizes, dtype=summed_type(gradient.dtype))
        self._run(True, gradient, total, regions, notes, scale, extra)
        return total.to(gradient.dtype)


def _spread(function: Any, arguments: list[Any]) -> Any:
    return function(*arguments)


def _serve(name: str, family: Family, accepts: Any, body: Any) -> None:
    serves_schema(
        f"torchvision::{name}",
        [family],
        functools.partial(_spread, accepts),
        functools.partial(_spread, body),
    )


for _name in "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool":
    _pooling = _Pooling(_name)
    _serve(_name, REGIONS, _pooling.takes, _pooling.forward)
    _serve(f"_{_name}_backward", REGIONS, _pooling.takes_gradient, _pooling.backward)


class _Deformation:
    """A deformable convolution samples its input at shifted taps, and multiplies by its weight."""

    def __init__(
        self, x: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *settings: int
    ) -> None:
        self._x, self._weight, self._offsets, self._mask, self._bias = x, weight, offsets, mask, bias
        *self._window, self._groups, self._offset_groups, self._is_masked = settings

    def is_sound(self) -> bool:
        x, weight, offsets = self._x, self._weight, self._offsets
        stride, padding, dilation = self._window[:2], self._window[2:4], self._window[4:]
        if (
            not x.dim() == weight.dim() == 4
            or min(*stride, *dilation, self._groups, self._offset_groups, x.numel(), weight.numel()) < 1
        ):
            return False
        spans = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
        sizes = [(old + 2 * pad - gap * (taps - 1) - 1) // step + 1 for old, taps, step, pad, gap in spans]
        taps = self._offset_groups * weight[0, 0].numel()
        return (
            min(padding) >= 0
            and offsets.numel() > 0
            and x.is_floating_point()
            and {each.dtype for each in (weight, offsets, self._bias, *[self._mask] * self._is_masked)}
            == {x.dtype}
            and (offsets.shape, self._bias.shape) == ((len(x), 2 * taps, *sizes), (len(weight),))
            and (not self._is_masked or self._mask.shape == (len(x), taps, *sizes))
            and (weight.size(1) * self._groups, len(weight) % self._groups, x.size(1) % self._offset_groups)
            == (x.size(1), 0, 0)
        )

    def _sampled(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The planes, the grid, the samples and the masked samples, each by item and offset group."""
        planes = self._x.reshape(-1, self._x.size(1) // self._offset_groups, *self._x.shape[2:])
        kernel, sizes, wide = self._weight.shape[2:], self._offsets.shape[2:], summed_type(planes.dtype)
        grid = self._offsets.to(wide).reshape(len(planes), *kernel, 2, *sizes).movedim(3, -1).flip(-1)
        for axis in 0, 1:
            step, pad, gap = self._window[axis::2]
            taps, places = (torch.arange(count[axis], device=grid.device) for count in (kernel, sizes))
            grid[..., 1 - axis].add_(
                (taps * gap).view(-1, *[1] * (3 - axis)) + (places * step - pad).view(-1, *[1] * (1 - axis))
            )
        grid = grid.reshape(len(planes), math.prod(kernel), -1, 2)
        samples = grids.sample(planes, grid, *grids.LINEAR_IN_PIXELS)
        return planes, grid, samples, samples * self._factors(samples) if self._is_masked else samples

    def _factors(self, samples: Tensor) -> Tensor:
        return self._mask.reshape(len(samples), 1, *samples.shape[2:])

    def _matrices(self, masked: Tensor) -> tuple[Tensor, Tensor]:
        weight = self._weight.reshape(self._groups, -1, self._weight[0].numel())
        return weight, masked.view(len(self._x), self._groups, weight.size(2), -1)

    def forward(self) -> Tensor:
        weight, columns = self._matrices(self._sampled()[3])
        return (weight @ columns).view(len(self._x), -1, *self._offsets.shape[2:]) + self._bias[:, None, None]

    def backward(self, gradient: Tensor) -> tuple[Tensor, ...]:
        planes, grid, samples, masked = self._sampled()
        weight, columns = self._matrices(masked)
        rows = gradient.reshape(*columns.shape[:2], weight.size(1), -1)
        d_samples, d_mask = (weight.mT @ rows).view_as(samples), torch.zeros_like(self._mask)
        if self._is_masked:
            d_mask = (d_samples * samples).sum(1).view(self._mask.shape)
            d_samples *= self._factors(samples)
        d_planes, d_grid = grids.gradients(d_samples, planes, grid, *grids.LINEAR_IN_PIXELS, [True])
        assert d_planes is not None
        d_offsets = d_grid.flip(-1).mT.reshape(self._offsets.shape).to(planes.dtype)
        d_weight = (rows @ columns.mT).sum(0).view(self._weight.shape)
        return d_planes.reshape(self._x.shape), d_weight, d_offsets, d_mask, gradient.sum((0, 2, 3))


_serve(
    "deform_conv2d",
    grids.GRIDS,
    lambda *given: _Deformation(*given).is_sound(),
    lambda *given: _Deformation(*given).forward(),
)
_serve(
    "_deform_conv2d_backward",
    grids.GRIDS,
    lambda gradient, *given: _Deformation(*given).is_sound(),
    lambda gradient, *given: _Deformation(*given).backward(gradient),
)
