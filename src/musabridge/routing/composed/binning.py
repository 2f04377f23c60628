"""Which bin a value falls in, and how many fall in each. Mixture-of-experts layers do this at every step."""

import math
from typing import Any

import torch
from torch import Tensor

from musabridge.routing.composed.elementwise import is_integer, widened
from musabridge.routing.composed.registry import composes


def _is_searchable(ordered: Tensor, values: Tensor) -> bool:
    return (
        ordered.dim() == 1 or (1 < ordered.dim() == values.dim() and ordered.shape[:-1] == values.shape[:-1])
    ) and torch.bool not in (ordered.dtype, values.dtype)


@composes(
    "searchsorted.Tensor",
    accepts=lambda ordered, values, right, side, sorter: (
        _is_searchable(ordered, values)
        and (sorter is None or (sorter.dtype, sorter.shape) == (torch.int64, ordered.shape))
        and side in (None, "right", "right" if right else "left")
    ),
)
def _search(
    ordered: Tensor,
    values: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    ordered = ordered if sorter is None else ordered.gather(-1, sorter)
    rows = values.reshape(-1) if ordered.dim() == 1 else values
    size, found = ordered.size(-1), torch.zeros_like(rows, dtype=torch.int64)
    for bit in reversed(range(size.bit_length())):
        further = found + (1 << bit)
        last = ordered.gather(-1, further.clamp(max=size) - 1)
        # Negated, so that NaN comes after everything.
        passed = ~(last > rows if right or side == "right" else last >= rows)
        found = torch.where(passed & (further <= size), further, found)
    return found.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


@composes("searchsorted.Scalar", accepts=lambda ordered: ordered.dim() == 1)
def _search_number(ordered: Tensor, value: float, **options: Any) -> Tensor:
    number = ordered.new_full((), value, dtype=torch.result_type(ordered, value))
    return torch.searchsorted(ordered, number, **options)


@composes(
    "bucketize.Tensor",
    accepts=lambda values, boundaries: boundaries.dim() == 1 and _is_searchable(boundaries, values),
)
def _bucketize(values: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return _search(boundaries, values, out_int32=out_int32, right=right)


@composes(
    "histc",
    accepts=lambda x, bins, low, high: (
        x.dtype != torch.bool and bins > 0 and -math.inf < low <= high < math.inf
    ),
)
def _histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """CUDA takes integers too, and the CPU does not."""
    values = x.reshape(-1).long() if is_integer(x) else widened(x.reshape(-1))
    if is_integer(x):
        low, high = int(low), int(high)
    if low == high and x.numel():
        low, high = values.min().item(), values.max().item()
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"range of [{low}, {high}] is not finite")
    if low == high:
        low, high = low - 1, high + 1
    places = ((values - low) * bins).div_(high - low, rounding_mode="trunc").long().clamp_(0, bins - 1)
    inside = (values >= low) & (values <= high)
    return places.new_zeros(bins).scatter_add_(0, places, inside.long()).to(x.dtype)


@composes(
    "bincount",
    accepts=lambda x, weights, least: (
        is_integer(x)
        and x.dim() == 1
        and x.numel()
        and least >= 0
        and (weights is None or weights.shape == x.shape)
    ),
)
def _bincount(x: Tensor, weights: Tensor | None = None, least: int = 0) -> Tensor:
    lowest, highest = torch.stack(x.aminmax()).tolist()
    if lowest < 0:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(max(highest + 1, least)).scatter_add_(0, x.long(), weights)
