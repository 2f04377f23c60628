"""`embedding_bag` and its gradients."""

import enum

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import CHECK, launch
from musabridge.kernels.registry import serves
from musabridge.routing.composed.indexing import INDEX_TYPES

BAGS = Family("bags")
_Mode = enum.IntEnum("_Mode", "SUM MEAN MAX", start=0)


def _fills_bags(
    table: Tensor, rows: Tensor, starts: Tensor, mode: int, weights: Tensor | None, has_end: bool
) -> bool:
    return (
        table.is_floating_point()
        and (table.dim(), rows.dim(), starts.dim()) == (2, 1, 1)
        and {rows.dtype, starts.dtype} <= {*INDEX_TYPES}
        and starts.numel() >= has_end
        and mode in list(_Mode)
        and (weights is None or (mode, weights.shape, weights.dtype) == (_Mode.SUM, rows.shape, table.dtype))
    )


@serves("_embedding_bag", "_embedding_bag_forward_only", needs=[BAGS], accepts=_fills_bags)
def _bags(
    table: Tensor,
    rows: Tensor,
    starts: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    count, width, dtype = (
        starts.numel() - has_end,
        table.size(1),
        torch.promote_types(rows.dtype, starts.dtype),
    )
    out, sizes = table.new_empty(count, width), rows.new_zeros(starts.shape, dtype=dtype)
    # As on CUDA, the last bag takes all remaining rows, whatever end is given.
    owners, starts = rows.new_zeros(rows.shape, dtype=dtype), starts[:count]
    winners = sizes.new_empty((count, width) if mode == _Mode.MAX else 0)
    fields = mode, padding, CHECK, out, table, weights, rows, starts, owners, sizes, winners
    launch(BAGS, "bags", table.dtype, count * max(width, 1), *fields)
    return out, owners, sizes, winners


@serves(
    "_embedding_bag_backward",
    needs=[BAGS],
    accepts=lambda rows, owners, sparse: not sparse and owners.shape == rows.shape,
)
def _bags_backward(
    gradient: Tensor,
    rows: Tensor,
    starts: Tensor,
    owners: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Tensor:
    wide = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
    if mode == _Mode.MAX:
        # An empty bag's winning index is -1. An extra row in front takes its gradient.
        return (
            wide.new_zeros(count + 1, wide.size(1))
            .scatter_add_(0, winners.long() + 1, wide)[1:]
            .to(gradient.dtype)
        )
    if mode == _Mode.MEAN:
        wide = wide / sizes[: len(wide), None].clamp(min=1)
    spread = wide.index_select(0, owners) if len(wide) else wide.new_zeros(len(rows), wide.size(1))
    if weights is not None:
        spread *= weights[:, None]
    total: Tensor = torch.ops.aten.embedding_dense_backward(spread, rows, count, padding, by_frequency)
    return total.to(gradient.dtype)


@serves(
    "_embedding_bag_per_sample_weights_backward",
    needs=[BAGS],
    accepts=lambda gradient, rows, owners, mode: (
        mode == _Mode.SUM and len(gradient) and owners.shape == rows.shape
    ),
)
def _weights_backward(
    gradient: Tensor,
    table: Tensor,
    rows: Tensor,
    starts: Tensor,
    owners: Tensor,
    mode: int,
    padding: int = -1,
) -> Tensor:
    return (
        (gradient.index_select(0, owners) * table.index_select(0, rows))
        .sum(1)
        .masked_fill_(rows == padding, 0)
    )
