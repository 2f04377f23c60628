"""Indexing, in terms of `index_select` and `scatter`."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from musabridge.routing.composed.registry import (
    CALLER,
    check_values,
    composes,
    has_dim,
    is_dim,
    is_expanded,
    shares_memory,
)

INDEX_TYPES = (torch.int64, torch.int32)
# A 16-bit sum over many equal indices would stop growing, and muDNN adds no booleans.
_SUMMED_AS = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}


def selects(x: Tensor, indices: Sequence[Tensor | None]) -> bool:
    dim = 0
    for index in indices:
        if index is not None and index.dtype == torch.bool:
            if not index.dim() or index.shape != x.shape[dim : dim + index.dim()]:
                return False
            dim += index.dim()
            continue
        if dim >= x.dim() or (index is not None and not _is_index(index, x.size(dim))):
            return False
        dim += 1
    return x.numel() > 0 and any(index is not None for index in indices)


def _is_index(index: Tensor, size: int) -> bool:
    if index.dtype not in INDEX_TYPES:
        return False
    return not index.is_cpu or not index.numel() or bool(-size <= index.min() and index.max() < size)


def without_masks(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype != torch.bool:
            plain.append(index)
        else:
            plain += index.nonzero().unbind(1)
    return plain


def broadcast_shape(indices: Iterable[Tensor]) -> list[int]:
    shapes = [index.shape for index in indices]
    if len(shapes) == 1:
        return list(shapes[0])
    sizes = [set(each) - {1} for each in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(each) > 1 for each in sizes):
        listed = ", ".join(str(list(shape)) for shape in shapes)
        raise IndexError(
            f"shape mismatch: indexing tensors could not be broadcast together with shapes {listed}"
        )
    return [min(each, default=1) for each in reversed(sizes)]


def _positions(indices: Sequence[tuple[Tensor, int]]) -> Tensor:
    """Each index comes with the size of its dimension."""
    if len(indices) == 1:
        # A bad one stays out of range, for the kernel's own check.
        index, size = indices[0]
        return torch.where(index < 0, index + size, index)
    positions = indices[0][0].new_zeros(())
    for index, size in indices:
        positions = torch.add(index.remainder(size), positions, alpha=size)
    if positions.numel():
        for index, size in indices:
            outside = (index < -size) | (index >= size)
            CALLER.get().fail_if_any(outside, "an index is out of range for a dimension of size", size)
    return positions


class _Selection:
    """An advanced index, as one position for each element of the indexed dimensions merged together."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        given = {dim: index for dim, index in enumerate(without_masks(indices)) if index is not None}
        broadcast_shape(given.values())
        self.dims = list(given)
        self.positions = _positions(
            [
                (index.to(x.device, torch.int64, non_blocking=True), x.size(dim))
                for dim, index in given.items()
            ]
        )

        # Neighbouring indices keep their place in the result; scattered ones go first.
        self.place = self.dims[0] if self.dims[-1] - self.dims[0] < len(self.dims) else 0
        self.arranged = x.movedim(self.dims, [self.place + step for step in range(len(self.dims))])
        self.merged = self.arranged.flatten(self.place, self.place + len(self.dims) - 1)
        self.shape = (
            *self.merged.shape[: self.place],
            *self.positions.shape,
            *self.merged.shape[self.place + 1 :],
        )


def _spread(index: Tensor, like: Tensor, dim: int) -> Tensor:
    """A 1-D index as `scatter` wants it."""
    return index.reshape([-1 if each == dim % like.dim() else 1 for each in range(like.dim())]).expand_as(
        like
    )


@composes("index.Tensor", accepts=selects)
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    selection = _Selection(x, indices)
    return selection.merged.index_select(selection.place, selection.positions.reshape(-1)).view(
        selection.shape
    )


@composes(
    "take",
    accepts=lambda x, index: (
        (x.numel() or not index.numel()) and index.dtype == torch.int64 and not index.is_cpu
    ),
)
def _take(x: Tensor, index: Tensor) -> Tensor:
    return _index(x.reshape(-1), [index]) if index.numel() else x.new_empty(index.shape)


def _puts(x: Tensor, indices: Sequence[Tensor | None], values: Tensor) -> bool:
    return (
        values.dtype == x.dtype
        and not any(shares_memory(x, each) for each in (values, *indices) if each is not None)
        and selects(x, indices)
    )


@composes("_index_put_impl_", accepts=_puts)
def _index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype == torch.bool and values.numel() == 1 and not accumulate:
        mask = mask.to(x.device).reshape(*mask.shape, *[1] * (x.dim() - mask.dim()))
        return x.masked_fill_(mask, values.reshape(()))

    if is_expanded(x):
        # Through the memory itself, since a copy of `x` could not be written back.
        extent = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        places = torch.arange(extent, device=x.device).as_strided(x.shape, x.stride())
        _index_put(x.as_strided([extent], [1]), [_index(places, indices)], values, accumulate)
        return x

    selection = _Selection(x, indices)
    merged, place = selection.merged, selection.place
    if accumulate and x.dtype in _SUMMED_AS:
        merged = merged.to(_SUMMED_AS[x.dtype])
    source = values.to(x.device, merged.dtype, non_blocking=True).expand(selection.shape)
    source = source.reshape(*merged.shape[:place], selection.positions.numel(), *merged.shape[place + 1 :])
    (merged.scatter_add_ if accumulate else merged.scatter_)(
        place, _spread(selection.positions, source, place), source
    )
    if not shares_memory(merged, x):
        selection.arranged.copy_(merged.view(selection.arranged.shape))
    return x


@composes(
    "put_",
    accepts=lambda x, index, source: (
        x.is_contiguous()
        and (index.dtype, index.numel()) == (torch.int64, source.numel())
        and x.device == index.device == source.device
        and (_puts(x.view(-1), [index], source) or (not index.numel() and x.dtype == source.dtype))
    ),
)
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if index.numel():
        _index_put(x.view(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return x


def _true_positions(mask: Tensor) -> Tensor:
    """In the flattened mask. As on CUDA, the host waits to learn how many there are."""
    flat = mask.reshape(-1)
    ranks = flat.cumsum(0)
    slots = ranks.new_empty(int(ranks[-1]) + 1 if flat.numel() else 1)
    # Slot 0 takes the false ones.
    return slots.scatter_(0, ranks * flat, torch.arange(flat.numel(), device=flat.device))[1:]


def _unravelled(positions: Tensor, x: Tensor) -> Tensor:
    steps = [math.prod(x.shape[dim + 1 :]) for dim in range(x.dim())]
    return torch.stack([positions // step % size for step, size in zip(steps, x.shape, strict=True)], 1)


@composes("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    positions = _true_positions(x if x.dtype == torch.bool else x != 0)
    if x.dim() < 2 or not len(positions):
        return positions[:, None].expand(-1, x.dim()).contiguous()
    return _unravelled(positions, x)


@composes("nonzero_static", accepts=lambda size: size >= 0)
def _nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The host does not wait."""
    flat = (x != 0).reshape(-1)
    # Row 0 takes the zeros, and those beyond `size`.
    ranks = flat.cumsum(0) * flat
    rows = ranks.masked_fill_(ranks > size, 0)
    positions = rows.new_full((size + 1,), -1).scatter_(0, rows, torch.arange(len(flat), device=x.device))[1:]
    out = rows.new_full((size, x.dim()), fill_value)
    return (
        torch.where(positions[:, None] < 0, out, _unravelled(positions, x)) if x.dim() and x.numel() else out
    )


@composes("masked_select", accepts=lambda x, mask: mask.dtype == torch.bool and x.device == mask.device)
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, _true_positions(mask))


@composes(
    "masked_scatter_",
    accepts=lambda x, mask, source: (
        mask.dtype == torch.bool and source.dtype == x.dtype and x.numel() and source.numel()
    ),
)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    ranks = mask.expand_as(x).reshape(-1).cumsum(0)
    check_values(ranks[-1] <= source.numel(), "Number of elements of source < number of ones in mask")
    taken = source.reshape(-1).index_select(0, (ranks - 1).clamp_(0, source.numel() - 1))
    return x.copy_(torch.where(mask, taken.view(x.shape), x))


@composes(
    "repeat_interleave.Tensor",
    accepts=lambda repeats: repeats.dim() == 1 and repeats.dtype in INDEX_TYPES and repeats.numel(),
)
def _repeated_positions(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    ends = repeats.cumsum(0)
    total = int(ends[-1]) if output_size is None else output_size
    check_values(
        (repeats >= 0).all() & (ends[-1] == total),
        "repeats can not be negative, and must add up to output_size",
    )
    # Each position is the number of runs that have ended by it.
    return (
        ends.new_zeros(total + 1)
        .scatter_add_(0, ends, torch.ones_like(ends))
        .cumsum(0)[:total]
        .to(repeats.dtype)
    )


def _indexes_slices(x: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    return (
        has_dim(x, dim)
        and (source.dim(), source.dtype) == (x.dim(), x.dtype)
        and index.dim() <= 1
        and index.dtype in INDEX_TYPES
        and source.movedim(dim, 0).shape == (index.numel(), *x.movedim(dim, 0).shape[1:])
    )


@composes(
    "index_add",
    accepts=lambda x, dim, index, source, alpha: (
        _indexes_slices(x, dim, index, source)
        and x.dtype != torch.bool
        and (x.is_floating_point() or isinstance(alpha, int))
    ),
)
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return x.scatter_add(dim, _spread(index.long(), source, dim), source if alpha == 1 else source * alpha)


@composes(
    "index_copy",
    accepts=lambda x, dim, index, source: (
        _indexes_slices(x, dim, index, source) and index.dtype == torch.int64
    ),
)
def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return x.scatter(dim, _spread(index, source, dim), source)


def _fills(x: Tensor, dim: int, index: Tensor) -> bool:
    return (
        is_dim(x, dim)
        and index.dim() <= 1
        and index.dtype == torch.int64
        and _puts(x[None], [None, *[None] * (dim % x.dim()), index] if x.dim() else [index], x.new_empty(()))
    )


@composes("index_fill_.int_Scalar", "index_fill_.int_Tensor", accepts=_fills)
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    lines = x if x.dim() else x[None]
    _index_put(lines, [*[None] * (dim % lines.dim()), index], x.new_empty(()).fill_(value))
    return x


@composes(
    "flip",
    accepts=lambda x, dims: (
        all(is_dim(x, dim) for dim in dims) and len({dim % max(x.dim(), 1) for dim in dims}) == len(dims)
    ),
)
def _flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    """By gathering, since a negative stride hangs the device."""
    if not (x.dim() and dims):
        return x.clone()
    flipped = x
    for dim in dims:
        flipped = flipped.index_select(dim, torch.arange(x.size(dim) - 1, -1, -1, device=x.device))
    return flipped if x.is_contiguous() else torch.empty_like(x).copy_(flipped)


@composes(
    "roll",
    accepts=lambda x, shifts, dims: len(shifts) == (len(dims) or 1) and all(has_dim(x, dim) for dim in dims),
)
def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not x.numel():
        return x.clone()
    rolled = x if dims else x.reshape(-1)
    for shift, dim in zip(shifts, dims or (0,), strict=True):
        rolled = torch.cat(rolled.tensor_split([-shift % rolled.size(dim)], dim)[::-1], dim)
    return rolled.contiguous().view(x.shape)


@composes(
    "_nested_tensor_from_mask_left_aligned",
    accepts=lambda x, mask: x.dim() == 3 and (mask.dtype, mask.shape) == (torch.bool, x.shape[:2]),
)
def _is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    return not (mask[:, 1:] > mask[:, :-1]).any()


@composes("embedding_dense_backward")
def _embedding_backward(
    gradient: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor:
    # Summed in 32 bits: a frequent row would stop growing in 16.
    dtype = torch.promote_types(gradient.dtype, torch.float32)
    index = indices.reshape(-1).long()
    source = gradient.reshape(index.numel(), gradient.size(-1)).to(dtype)
    total = source.new_zeros(rows, source.size(1)).scatter_add_(0, _spread(index, source, 0), source)
    if by_frequency:
        total /= index.new_zeros(rows).scatter_add_(0, index, torch.ones_like(index)).clamp_(min=1)[:, None]
    if padding >= 0:
        total[padding].zero_()
    return total.to(gradient.dtype)
