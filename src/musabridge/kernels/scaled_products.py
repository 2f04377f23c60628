"""`torch.nn.functional.scaled_mm`, where it asks for what the older `_scaled_mm` does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels.registry import serves
from musabridge.routing import Kind

# One scale for a tensor, and one for a row. CUDA has the others only from level 9.0 on.
_RECIPES = ([0], [1])


@serves(
    "_scaled_mm_v2",
    needs=[],
    kinds=Kind.FLOAT8,
    accepts=lambda recipe_a, recipe_b, contracted: (
        recipe_a in _RECIPES and recipe_b in _RECIPES and list(contracted) in ([], [1, 0])
    ),
)
def _scaled_product(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    recipe_a: Sequence[int],
    swizzle_a: Any,
    scales_b: Sequence[Tensor],
    recipe_b: Sequence[int],
    swizzle_b: Any,
    bias: Tensor | None,
    dtype: torch.dtype | None,
    contracted: Sequence[int] = (),
    is_fast: bool = False,
) -> Tensor:
    return torch._scaled_mm(a, b, scales_a[0], scales_b[0], bias, None, dtype, is_fast)
