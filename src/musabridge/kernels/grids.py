"""`grid_sample` and its gradients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch, ordered_run, summed_type
from musabridge.kernels.registry import serves
from musabridge.kernels.volumes import as_volumes

GRIDS = Family("grids")
_CUBIC = 2
# Arguments for which the grid counts in pixels, and zeros lie outside.
LINEAR_IN_PIXELS = 0, 0, 2


def _samples(sides: int, x: Tensor, grid: Tensor, interpolation: int, padding: int) -> bool:
    return (
        x.is_floating_point()
        and x.dim() == grid.dim() == sides + 2
        and (grid.dtype, len(grid), grid.size(-1)) == (x.dtype, len(x), sides)
        and 0 not in x.shape[2:]
        and interpolation in range(_CUBIC + (sides == 2))
        and padding in range(3)
    )


def _output_shape(x: Tensor, grid: Tensor) -> tuple[int, ...]:
    return *x.shape[:2], *grid.shape[1:-1]


def _run(
    how: Sequence[int], y: Tensor, x: Tensor, grid: Tensor, d_x: Tensor | None, d_grid: Tensor | None
) -> None:
    sides, points = x.dim() - 2, math.prod(grid.shape[1:-1])
    grid, d_grid = (each if each is None or sides == 3 else each.unsqueeze(1) for each in (grid, d_grid))  # type: ignore[assignment]
    fields = (
        as_volumes(y, sides),
        as_volumes(x, sides),
        grid,
        None if d_x is None else as_volumes(d_x, sides),
        d_grid,
    )
    launch(
        GRIDS,
        "grid_sample",
        x.dtype,
        len(x) * points,
        how,
        *fields,
        run=1 if d_x is None else ordered_run(points),
    )


def sample(x: Tensor, grid: Tensor, interpolation: int, padding: int, alignment: int) -> Tensor:
    y = x.new_empty(_output_shape(x, grid))
    _run((interpolation, padding, alignment), y, x, grid, None, None)
    return y


def gradients(
    gradient: Tensor,
    x: Tensor,
    grid: Tensor,
    interpolation: int,
    padding: int,
    alignment: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor]:
    d_x = torch.zeros_like(x, dtype=summed_type(x.dtype)) if wanted[0] else None
    d_grid = grid.new_empty(grid.shape)
    _run((interpolation, padding, alignment), gradient, x, grid, d_x, d_grid)
    return None if d_x is None else d_x.to(x.dtype), d_grid


def _serve(sides: int) -> None:
    name = f"grid_sampler_{sides}d"
    serves(
        name,
        needs=[GRIDS],
        accepts=lambda x, grid, interpolation, padding: _samples(sides, x, grid, interpolation, padding),
    )(sample)
    serves(
        f"{name}_backward",
        needs=[GRIDS],
        accepts=lambda gradient, x, grid, interpolation, padding: (
            _samples(sides, x, grid, interpolation, padding)
            and (gradient.shape, gradient.dtype) == (_output_shape(x, grid), x.dtype)
        ),
    )(gradients)


_serve(2)
_serve(3)
