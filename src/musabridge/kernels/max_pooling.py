"""Max pooling in the forms and dtypes that muDNN lacks, and its gradients."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from musabridge.kernels import indexing, volumes
from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch, result
from musabridge.kernels.registry import serves_schema

MAX_POOLING = Family("max_pooling")
_Rule = enum.IntEnum("_Rule", "FIXED ADAPTIVE FRACTIONAL", start=0)


class _Axis(NamedTuple):
    rule: _Rule = _Rule.FIXED
    window: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    draw: int = 0


class _Plan(NamedTuple):
    # Of the output's spatial dimensions.
    sizes: Sequence[int]
    axes: Sequence[_Axis]
    draws: Tensor | None = None


def _fixed(
    sides: int, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, rounds_up: bool
) -> _Plan | None:
    windows = volumes.windows(x, sides, size, stride, padding, dilation)
    if not windows or min(sizes := volumes.counts(x, windows, rounds_up)) < 1:
        return None
    return _Plan(sizes, [_Axis(_Rule.FIXED, *each) for each in windows])


def _adaptive(sides: int, x: Tensor, sizes: Sequence[int]) -> _Plan | None:
    fits = volumes.is_batch(x, sides) and len(sizes) == sides and min(sizes) >= 0
    return _Plan(sizes, [_Axis(_Rule.ADAPTIVE)] * sides) if fits else None


def _fractional(
    sides: int, x: Tensor, size: Sequence[int], sizes: Sequence[int], draws: Tensor
) -> _Plan | None:
    if not (volumes.is_batch(x, sides) and len(size) == len(sizes) == sides and min(*size, *sizes) > 0):
        return None
    batch, channels = (1, *x.shape[:-sides])[-2:]
    spans = zip(x.shape[-sides:], size, sizes, strict=True)
    if draws.dtype != x.dtype or draws.shape[1:] != (channels, sides) or len(draws) < batch:
        return None
    # In three dimensions, torch needs an input that is larger by one. In two, it takes the width's sample
    # first.
    if any(window + new - 1 > old - (sides == 3) for old, window, new in spans):
        return None
    order = (1, 0) if sides == 2 else range(3)
    return _Plan(
        sizes,
        [_Axis(_Rule.FRACTIONAL, window, draw=draw) for window, draw in zip(size, order, strict=True)],
        draws,
    )


def _pool(plan: Callable[..., _Plan | None], arguments: list[Any]) -> tuple[Tensor, Tensor]:
    x, found = arguments[0], plan(*arguments)
    assert found
    sides = len(found.sizes)
    y = result(x, (*x.shape[:-sides], *found.sizes))
    positions = torch.empty_like(y, dtype=torch.int64)
    y_volumes, x_volumes, position_volumes = (volumes.as_volumes(each, sides) for each in (y, x, positions))
    axes = *[_Axis()] * (3 - sides), *found.axes
    launch(
        MAX_POOLING,
        "max_pool",
        x.dtype,
        y.numel(),
        y_volumes,
        x_volumes,
        found.draws,
        position_volumes,
        *axes,
    )
    return y, positions


def _fits_gradient(sides: int, arguments: list[Any]) -> bool:
    gradient, x, *_, positions = arguments
    return (
        x.is_floating_point()
        and volumes.is_batch(x, sides)
        and (gradient.shape, gradient.dtype, positions.dtype) == (positions.shape, x.dtype, torch.int64)
        and gradient.shape[:-sides] == x.shape[:-sides]
    )


def _serve(name: str, planner: Callable[..., _Plan | None], sides: int) -> None:
    plan = functools.partial(planner, sides)
    serves_schema(
        name,
        [MAX_POOLING],
        lambda arguments: arguments[0].is_floating_point() and plan(*arguments),
        functools.partial(_pool, plan),
    )
    serves_schema(
        f"{name}_backward",
        [indexing.INDEXING],
        functools.partial(_fits_gradient, sides),
        lambda arguments: indexing.add_at_positions(arguments[0], arguments[1], arguments[-1], sides),
    )


for _sides in 2, 3:
    _serve(f"max_pool{_sides}d_with_indices", _fixed, _sides)
    _serve(f"adaptive_max_pool{_sides}d", _adaptive, _sides)
    _serve(f"fractional_max_pool{_sides}d", _fractional, _sides)
