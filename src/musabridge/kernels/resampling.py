"""Upsampling, padding and average pooling, with their gradients.

Each operator is a function from its arguments to a `_Plan`, which serves it forward and backward.
"""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from musabridge.kernels import volumes
from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch, memory_format, offered, ordered_run, result, summed_type
from musabridge.kernels.registry import serves_schema

RESAMPLING = Family("resampling")
_Rule = enum.IntEnum(
    "_Rule",
    "SAME NEAREST NEAREST_EXACT REFLECT REPLICATE LINEAR CUBIC SMOOTH_LINEAR SMOOTH_CUBIC "
    "AVERAGE AVERAGE_WITH_PADDING WINDOW_SUM ADAPTIVE_AVERAGE",
    start=0,
)


class _Axis(NamedTuple):
    rule: _Rule = _Rule.SAME
    scale: float = 1.0
    is_aligned: bool = False
    window: int = 1
    stride: int = 1
    padding: int = 0


@dataclass
class _Plan:
    # Of the output's spatial dimensions.
    sizes: Sequence[int]
    axes: Sequence[_Axis]
    factor: float = 1.0

    def shape(self, x: Tensor) -> tuple[int, ...]:
        return *x.shape[: -len(self.sizes)], *self.sizes

    def _fields(self, y: Tensor, x: Tensor) -> list[Any]:
        sides = len(self.sizes)
        return [
            volumes.as_volumes(y, sides),
            volumes.as_volumes(x, sides),
            *[_Axis()] * (3 - sides),
            *self.axes,
        ]

    def forward(self, x: Tensor) -> Tensor:
        y = result(x, self.shape(x))
        if all(axis.rule <= _Rule.REPLICATE for axis in self.axes):
            launch(RESAMPLING, "pick", x.dtype, y.numel(), *self._fields(y, x))
        else:
            launch(RESAMPLING, "blend", x.dtype, y.numel(), False, False, self.factor, *self._fields(y, x))
        return y

    def backward(self, gradient: Tensor, x: Tensor) -> Tensor:
        dtype, run = summed_type(gradient.dtype), ordered_run(math.prod(self.sizes))
        if (total := offered(x.shape, dtype)) is None:
            total = torch.empty(x.shape, dtype=dtype, device=x.device, memory_format=memory_format(gradient))
        fields = self._fields(gradient, total.zero_())
        launch(RESAMPLING, "blend", dtype, gradient.numel(), True, run > 1, self.factor, *fields, run=run)
        return total.to(gradient.dtype)


def _upsampling(rule: _Rule, sides: int, x: Tensor, sizes: Sequence[int], *rest: Any) -> _Plan | None:
    is_aligned, *factors = rest if rule >= _Rule.LINEAR else (False, *rest)
    takes_dtype = x.is_floating_point() or (x.dtype == torch.uint8 and rule < _Rule.LINEAR)
    if not (takes_dtype and x.dim() == sides + 2 == len(sizes) + 2 and min(*x.shape[1:], *sizes) > 0):
        return None

    def axis(old: int, new: int, factor: float | None) -> _Axis:
        if is_aligned:
            return _Axis(rule, (old - 1) / (new - 1) if new > 1 else 0.0, True)
        return _Axis(rule, 1 / factor if factor and factor > 0 else old / new)

    is_copy = x.shape[2:] == tuple(sizes)
    return _Plan(sizes, [_Axis()] * sides if is_copy else list(map(axis, x.shape[2:], sizes, factors)))


def _padding(rule: _Rule, sides: int, x: Tensor, widths: Sequence[int]) -> _Plan | None:
    if not (volumes.is_batch(x, sides) and len(widths) == 2 * sides and x.dtype != torch.bool):
        return None
    spans = list(zip(x.shape[-sides:], widths[-2::-2], widths[::-2], strict=True))
    sizes = list(map(sum, spans))
    if min(sizes) < 1 or (rule == _Rule.REFLECT and any(max(ends) >= old for old, *ends in spans)):
        return None
    return _Plan(sizes, [_Axis(rule, padding=before) for _, before, _ in spans])


def _average(
    sides: int,
    x: Tensor,
    size: Any,
    stride: Any,
    padding: Any,
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> _Plan | None:
    windows = volumes.windows(x, sides, size, stride, padding, [1])
    if not (windows and x.is_floating_point() and divisor != 0):
        return None
    sizes = volumes.counts(x, windows, rounds_up)
    if min(sizes) < 1 or (
        sides == 3 and any(each.size > old for each, old in zip(windows, x.shape[-3:], strict=True))
    ):
        return None
    rule = _Rule.WINDOW_SUM if divisor else _Rule.AVERAGE_WITH_PADDING if counts_padding else _Rule.AVERAGE
    return _Plan(sizes, [_Axis(rule, 1.0, False, *each[:3]) for each in windows], 1 / (divisor or 1))


def _adaptive_average(sides: int, x: Tensor, sizes: Sequence[int]) -> _Plan | None:
    fits = x.is_floating_point() and volumes.is_batch(x, sides) and len(sizes) == sides and min(sizes) >= 0
    return _Plan(sizes, [_Axis(_Rule.ADAPTIVE_AVERAGE)] * sides) if fits else None


def _like_input(gradient: Tensor, sizes: Sequence[int], shape: Sequence[int], *rest: Any) -> list[Any]:
    """The gradients of upsampling get only the input's shape."""
    return [gradient.new_empty(()).expand([max(size, 0) for size in shape]), sizes, *rest]


def _serve(
    name: str,
    plan: Callable[..., _Plan | None],
    forward_arguments: Callable[..., Sequence[Any]] = lambda gradient, *rest: rest,
) -> None:
    """`forward_arguments` turns the arguments of the gradient's operator into those of the forward one."""

    def forward(arguments: list[Any]) -> Tensor:
        found = plan(*arguments)
        assert found
        return found.forward(arguments[0])

    def fits_gradient(arguments: list[Any]) -> bool:
        gradient, (x, *rest) = arguments[0], forward_arguments(*arguments)
        found = plan(x, *rest)
        return bool(
            found and x.is_floating_point() and (gradient.shape, gradient.dtype) == (found.shape(x), x.dtype)
        )

    def backward(arguments: list[Any]) -> Tensor:
        x, *rest = forward_arguments(*arguments)
        found = plan(x, *rest)
        assert found
        return found.backward(arguments[0], x)

    serves_schema(name, [RESAMPLING], lambda arguments: plan(*arguments), forward)
    serves_schema(f"{name}_backward", [RESAMPLING], fits_gradient, backward)


for _sides, _linear in enumerate(("linear1d", "bilinear2d", "trilinear3d"), 1):
    for _name, _rule in (
        (f"upsample_nearest{_sides}d", _Rule.NEAREST),
        (f"_upsample_nearest_exact{_sides}d", _Rule.NEAREST_EXACT),
        (f"upsample_{_linear}", _Rule.LINEAR),
    ):
        _serve(_name, functools.partial(_upsampling, _rule, _sides), _like_input)
    _serve(f"reflection_pad{_sides}d", functools.partial(_padding, _Rule.REFLECT, _sides))
    _serve(f"replication_pad{_sides}d", functools.partial(_padding, _Rule.REPLICATE, _sides))
for _name, _rule in (
    ("upsample_bicubic2d", _Rule.CUBIC),
    ("_upsample_bilinear2d_aa", _Rule.SMOOTH_LINEAR),
    ("_upsample_bicubic2d_aa", _Rule.SMOOTH_CUBIC),
):
    _serve(_name, functools.partial(_upsampling, _rule, 2), _like_input)
for _sides in 2, 3:
    _serve(f"avg_pool{_sides}d", functools.partial(_average, _sides))
    _serve(
        f"_adaptive_avg_pool{_sides}d",
        functools.partial(_adaptive_average, _sides),
        functools.partial(lambda sides, gradient, x: (x, gradient.shape[-sides:]), _sides),
    )
