"""Indexing and scatters, each in one launch that also checks the indices."""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import (
    CHECK,
    MAX_RANK,
    address,
    launch,
    offered,
    ordered_run,
    summed_type,
    viewed,
)
from musabridge.kernels.registry import serves
from musabridge.routing import Kind
from musabridge.routing.composed import indexing as composed
from musabridge.routing.composed.elementwise import is_range, range_length
from musabridge.routing.composed.registry import is_dim, is_expanded, shares_memory

INDEXING = Family("indexing")
_NEEDS = [INDEXING]
_MOST_INDICES = 4
_NO_INDEX = None, 0, 0
Action = enum.IntEnum("Action", "READ WRITE ADD MULTIPLY MAXIMUM MINIMUM", start=0)
_REDUCTIONS = {
    **dict.fromkeys(("sum", "add", "mean"), Action.ADD),
    **dict.fromkeys(("prod", "multiply"), Action.MULTIPLY),
    "amax": Action.MAXIMUM,
    "amin": Action.MINIMUM,
}


def _is_unordered() -> bool:
    """False in deterministic mode. The call then goes to a composition, which sorts the indices first."""
    return not torch.are_deterministic_algorithms_enabled()


def _is_among(x: Tensor, *others: Tensor | None) -> bool:
    return any(each is not None and shares_memory(x, each) for each in others)


def _place_for(shape: Sequence[int], like: Tensor) -> Tensor:
    out = offered(shape, like.dtype)
    return like.new_empty(shape) if out is None else out


class _Selection:
    """An advanced index, with the shape of what it selects."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self._given = {
            dim: index.to(x.device, non_blocking=True) if index.is_cpu else index
            for dim, index in enumerate(composed.without_masks(indices))
            if index is not None
        }
        self._common = composed.broadcast_shape(self._given.values())
        dims = list(self._given)
        # Neighbouring indices keep their place in the result; scattered ones go first.
        self._place = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        self.shape = self._around(x.shape, self._common)

    def _around(self, per_dim: Sequence[int], selected: Sequence[int]) -> tuple[int, ...]:
        rest = [each for dim, each in enumerate(per_dim) if dim not in self._given]
        return *rest[: self._place], *selected, *rest[self._place :]

    def run(self, action: Action, values: Tensor, x: Tensor) -> None:
        after = (1,) * (len(self.shape) - self._place - len(self._common))
        indices = [
            (viewed(index, (*index.shape, *after), (*index.stride(), *after)), x.size(dim), x.stride(dim))
            for dim, index in self._given.items()
        ]
        target = viewed(x, self.shape, self._around(x.stride(), (0,) * len(self._common)))
        unused = [_NO_INDEX] * (_MOST_INDICES - len(indices))
        launch(
            INDEXING,
            "indexed",
            x.dtype,
            values.numel(),
            action,
            True,
            CHECK,
            values,
            target,
            *indices,
            *unused,
        )


def _selects(x: Tensor, indices: Sequence[Tensor | None]) -> bool:
    given = [index for index in indices if index is not None]
    count = sum(index.dim() if index.dtype == torch.bool else 1 for index in given)
    return (
        composed.selects(x, indices)
        and count <= _MOST_INDICES
        and x.dim() - count + max(1 if index.dtype == torch.bool else index.dim() for index in given)
        <= MAX_RANK
    )


@serves("index.Tensor", needs=_NEEDS, accepts=_selects)
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    selection = _Selection(x, indices)
    selection.run(Action.READ, out := _place_for(selection.shape, x), x)
    return out


def _puts(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> bool:
    # As a masked fill, this does not make the host wait.
    is_fill = len(indices) == 1 and values.numel() == 1 and getattr(indices[0], "dtype", None) == torch.bool
    return (
        _is_unordered()
        and values.dtype == x.dtype
        and not (is_fill and not accumulate and not x.is_complex())
        and not (is_expanded(x) or _is_among(x, values, *indices))
        and _selects(x, indices)
    )


@serves("_index_put_impl_", needs=_NEEDS, accepts=_puts)
def _index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    selection = _Selection(x, indices)
    target = x.to(summed_type(x.dtype)) if accumulate else x
    source = values.to(x.device, non_blocking=True).expand(selection.shape)
    selection.run(Action.ADD if accumulate else Action.WRITE, source, target)
    return x if target is x else x.copy_(target)


def along(
    action: Action, x: Tensor, dim: int, index: Tensor, values: Tensor, counts_from_end: bool = False
) -> None:
    """As `gather` or `scatter`, in place. `index` and `values` broadcast to each other."""
    x, index, values = (each if each.dim() else each.view(1) for each in (x, index, values))
    # Order matters only for sums and products of floats, and for several writes to one place.
    is_order_free = action in (Action.READ, Action.MAXIMUM, Action.MINIMUM)
    run = 1 if is_order_free else ordered_run(index.size(dim))
    if run > 1:
        x, index, values = (each.movedim(dim, -1) for each in (x, index, values))
        dim = -1
    shape = [size if size != 1 else other for size, other in zip(index.shape, values.shape, strict=True)]
    strides = list(x.stride())
    selecting = index, x.size(dim), strides[dim]
    strides[dim] = 0
    values = values.expand(shape)
    fields = values, viewed(x, shape, strides), selecting, *[_NO_INDEX] * (_MOST_INDICES - 1)
    launch(INDEXING, "indexed", x.dtype, values.numel(), action, counts_from_end, CHECK, *fields, run=run)


def _spread(index: Tensor, like: Tensor, dim: int) -> Tensor:
    return index.reshape([index.numel() if each == dim % like.dim() else 1 for each in range(like.dim())])


def _own_copy(x: Tensor, dtype: torch.dtype, *read: Tensor) -> Tensor:
    """A copy of `x` that the kernel may write to. For an in-place call, it is `x` itself."""
    out = None if _is_among(x, *read) else offered(x.shape, dtype, is_elementwise=True)
    return x.to(dtype, copy=True) if out is None else out if out is x else out.copy_(x)


def _is_index(x: Tensor, dim: int, index: Tensor) -> bool:
    return is_dim(x, dim) and index.dtype in composed.INDEX_TYPES and index.device == x.device


def _indexes_slices(x: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    if not _is_index(x, dim, index) or index.dim() > 1:
        return False
    shape = list(x.shape or [1])
    shape[dim] = index.numel()
    return (source.dim(), list(source.shape or [1]), source.dtype, source.device) == (
        x.dim(),
        shape,
        x.dtype,
        x.device,
    )


def _scatters(x: Tensor, dim: int, index: Tensor, source: Any) -> bool:
    if not _is_index(x, dim, index) or max(index.dim(), 1) != max(x.dim(), 1):
        return False
    sizes, bounds = index.shape or [1], list(x.shape or [1])
    bounds[dim] = sizes[dim]
    if isinstance(source, Tensor):
        if (source.dtype, source.device, max(source.dim(), 1)) != (
            x.dtype,
            x.device,
            len(sizes),
        ):
            return False
        bounds = list(map(min, bounds, source.shape or [1]))
    return all(size <= bound for size, bound in zip(sizes, bounds, strict=True))


def _reduced(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool) -> Tensor:
    action, total = _REDUCTIONS[reduce], _own_copy(x, summed_type(x.dtype), index, source)
    if not include_self:
        lowest, highest = (-torch.inf, torch.inf) if x.is_floating_point() else (-(2**63), 2**63 - 1)
        neutral = {Action.ADD: 0, Action.MULTIPLY: 1, Action.MAXIMUM: lowest, Action.MINIMUM: highest}[action]
        along(Action.WRITE, total, dim, index, total.new_full((), neutral).expand(source.shape))
    along(action, total, dim, index, source)
    if reduce == "mean":
        counts = torch.full_like(total, include_self, dtype=torch.float32)
        along(Action.ADD, counts, dim, index, counts.new_ones(()).expand(source.shape))
        counts = counts.clamp_(min=1).to(total.dtype)
        total.div_(counts, rounding_mode="floor" if total.dtype == torch.int64 else None)
    return total.to(x.dtype)


def _can_reduce(x: Tensor, reduce: str, known: str) -> bool:
    return reduce in known.split() and (not x.is_complex() or _REDUCTIONS[reduce] == Action.ADD)


def _part_for(index: Tensor, source: Tensor) -> Tensor:
    return (
        source.as_strided(index.shape, source.stride())
        if index.dim() == source.dim()
        else source.reshape(-1)[: index.numel()]
    )


@serves(
    "scatter_reduce.two",
    needs=_NEEDS,
    accepts=lambda x, dim, index, source, reduce: (
        _can_reduce(x, reduce, "sum prod mean amax amin")
        and not (reduce == "mean" and x.dtype == torch.bool)
        and _scatters(x, dim, index, source)
    ),
)
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _reduced(x, dim, index, _part_for(index, source), reduce, include_self)


@serves(
    "scatter.reduce",
    "scatter.value_reduce",
    needs=_NEEDS,
    accepts=lambda x, dim, index, source, reduce: (
        _can_reduce(x, reduce, "add multiply") and _scatters(x, dim, index, source)
    ),
)
def _scatter_combined(x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str) -> Tensor:
    given = (
        _part_for(index, source) if isinstance(source, Tensor) else x.new_full((), source).expand(index.shape)
    )
    return _reduced(x, dim, index, given, reduce, True)


@serves("scatter_add", needs=_NEEDS, accepts=_scatters)
def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter_reduce(x, dim, index, source, "sum")


@serves("scatter.src", needs=_NEEDS, accepts=_scatters)
def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    along(Action.WRITE, out := _own_copy(x, x.dtype, index, source), dim, index, _part_for(index, source))
    return out


@serves("gather", needs=_NEEDS, accepts=lambda x, dim, index: _scatters(x, dim, index, None))
def _gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    along(Action.READ, x, dim, index, out := _place_for(index.shape, x))
    return out


@serves(
    "index_select",
    needs=_NEEDS,
    accepts=lambda x, dim, index: x.numel() and x.dim() and index.dim() <= 1 and _is_index(x, dim, index),
)
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    shape = list(x.shape)
    shape[dim] = index.numel()
    along(Action.READ, x, dim, _spread(index, x, dim), out := x.new_empty(shape))
    return out


@serves(
    "index_reduce",
    needs=_NEEDS,
    accepts=lambda x, dim, index, source, reduce: (
        _can_reduce(x, reduce, "prod mean amax amin")
        and x.dtype != torch.bool
        and _indexes_slices(x, dim, index, source)
    ),
)
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _reduced(x, dim, _spread(index, x, dim) if x.dim() else index, source, reduce, include_self)


@serves(
    "index_add",
    needs=_NEEDS,
    accepts=lambda x, dim, index, source, alpha: (
        _is_unordered()
        # A wider copy of all of `x` would cost more than the composition does.
        and (summed_type(x.dtype) == x.dtype or x.numel() <= source.numel() or x.dtype == torch.bool)
        and (alpha == 1 or torch.result_type(source.new_empty(1), alpha) == x.dtype)
        and _indexes_slices(x, dim, index, source)
    ),
)
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    return _index_reduce(x, dim, index, source if alpha == 1 else source * alpha, "sum")


@serves(
    "index_copy",
    needs=_NEEDS,
    accepts=lambda x, dim, index, source: (
        _is_unordered() and index.dtype == torch.int64 and _indexes_slices(x, dim, index, source)
    ),
)
def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    along(
        Action.WRITE,
        out := _own_copy(x, x.dtype, index, source),
        dim,
        _spread(index, x, dim) if x.dim() else index,
        source,
    )
    return out


@serves("nonzero", needs=_NEEDS, accepts=lambda x: x.dim() and x.numel())
def _nonzero(x: Tensor) -> Tensor:
    """As on CUDA, the host waits to learn how many there are."""
    ranks = (x if x.dtype == torch.bool else x != 0).reshape(-1).cumsum(0)
    rows = ranks.new_empty(int(ranks[-1]), x.dim())
    shape = viewed(ranks, x.shape, [0] * x.dim())
    launch(INDEXING, "coordinates", torch.int64, len(ranks), address(ranks), address(rows), shape)
    return rows


def add_at_positions(gradient: Tensor, x: Tensor, positions: Tensor, sides: int) -> Tensor:
    """The gradient of a max pooling."""
    total = x.new_zeros(x.shape, dtype=summed_type(x.dtype))
    along(Action.ADD, total.flatten(-sides), -1, positions.flatten(-sides), gradient.flatten(-sides))
    return torch.empty_like(x).copy_(total)


def _unpools(
    sides: int, x: Tensor, positions: Tensor, size: Sequence[int], rest: Sequence[Sequence[int]]
) -> bool:
    return (
        x.is_floating_point()
        and x.dim() - sides in (1, 2)
        and (positions.shape, positions.dtype, len(size)) == (x.shape, torch.int64, sides)
        and min(x.numel(), *size) > 0
        and all(len(each) == sides for each in rest)
        and all(stride > 0 for each in rest[:1] for stride in each)
    )


def _unpool(
    x: Tensor, positions: Tensor, size: Sequence[int], stride: Any = None, padding: Any = None
) -> Tensor:
    sides = len(size)
    out = x.new_zeros((*x.shape[:-sides], *size))
    along(Action.WRITE, out.flatten(-sides), -1, positions.flatten(-sides), x.flatten(-sides))
    return out


serves("max_unpool2d", needs=_NEEDS, accepts=lambda x, positions, size: _unpools(2, x, positions, size, ()))(
    _unpool
)
serves(
    "max_unpool3d",
    needs=_NEEDS,
    accepts=lambda x, positions, size, stride, padding: _unpools(3, x, positions, size, (stride, padding)),
)(_unpool)


def _is_range_of_longs(start: Any, end: Any, step: Any, out: Tensor) -> bool:
    return is_range(start, end, step, out) and max(start, end, step) < 2**63


@serves("arange.start_out", needs=_NEEDS, accepts=_is_range_of_longs, kinds=Kind.INTEGER)
def _arange(start: int, end: int, step: int = 1, *, out: Tensor) -> Tensor:
    """Servers ask for indices in int32 at each step, which the composition makes in five launches."""
    count = range_length(start, end, step)
    launch(INDEXING, "range", out.dtype, count, out.resize_(count), start, step)
    return out
