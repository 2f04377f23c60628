"""What follows from sorting: order statistics, and the distinct elements."""

import torch
from torch import Tensor

from musabridge.routing.composed.elementwise import is_boolean
from musabridge.routing.composed.registry import composes, has_dim, is_dim

_Pair = tuple[Tensor, Tensor]


def _has_lines(x: Tensor, dim: int) -> bool:
    return is_dim(x, dim) and x.numel() > 0


def _sorted_lines(x: Tensor, dim: int) -> _Pair:
    """Along the last dimension, with NaN last. A GPU's sort may put a NaN first if its sign bit is set."""
    x = x.masked_fill(x.isnan(), torch.nan) if x.is_floating_point() else x
    return (x.movedim(dim, -1) if x.dim() else x[None]).sort(stable=True)


def _picked(x: Tensor, dim: int, keepdim: bool, lines: _Pair, places: Tensor) -> _Pair:
    values, indices = (each.gather(-1, places).squeeze(-1) for each in lines)
    return (values.unsqueeze(dim), indices.unsqueeze(dim)) if keepdim and x.dim() else (values, indices)


@composes(
    "kthvalue",
    accepts=lambda x, k, dim: (
        _has_lines(x, dim) and not is_boolean(x) and 0 < k <= (x.size(dim) if x.dim() else 1)
    ),
)
def _kth(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> _Pair:
    lines = _sorted_lines(x, dim)
    return _picked(x, dim, keepdim, lines, lines[1].new_full((*lines[1].shape[:-1], 1), k - 1))


def _serve_median(name: str, skips_nan: bool) -> None:
    @composes(f"{name}.dim", accepts=lambda x, dim: _has_lines(x, dim) and not is_boolean(x))
    def along(x: Tensor, dim: int, keepdim: bool = False) -> _Pair:
        lines = _sorted_lines(x, dim)
        numbers = (lines[0] == lines[0]).sum(-1, True)
        middle = (numbers - 1).clamp_(min=0) // 2
        # NaN sorts last, so the first one follows the numbers.
        return _picked(
            x,
            dim,
            keepdim,
            lines,
            middle if skips_nan else torch.where(numbers < lines[0].size(-1), numbers, middle),
        )

    @composes(name, accepts=lambda x: x.numel())
    def whole(x: Tensor) -> Tensor:
        return along((x.byte() if is_boolean(x) else x).reshape(-1), 0)[0].to(x.dtype)


_serve_median("median", False)
_serve_median("nanmedian", True)


def _run_starts(lines: Tensor) -> Tensor:
    return torch.cat(
        [torch.ones_like(lines[..., :1], dtype=torch.bool), lines[..., 1:] != lines[..., :-1]], -1
    )


@composes("mode", accepts=_has_lines)
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> _Pair:
    """The least of the commonest values, at its last place."""
    lines = _sorted_lines(x, dim)
    runs = _run_starts(lines[0]).cumsum(-1) - 1
    counts = torch.zeros_like(runs).scatter_add_(-1, runs, torch.ones_like(runs))
    return _picked(x, dim, keepdim, lines, counts.cumsum(-1).gather(-1, counts.argmax(-1, True)) - 1)


def _distinct(
    rows: Tensor, order: Tensor | None, wants_inverse: bool, wants_counts: bool
) -> tuple[Tensor, ...]:
    """Merges equal neighbouring rows, after putting them in `order`.

    As on CUDA, the host waits for their count.
    """
    rows = rows if order is None else rows.index_select(0, order)
    starts = _run_starts(rows.reshape(len(rows), -1).T).any(0)
    firsts = starts.nonzero().view(-1)
    inverse, counts = firsts.new_empty(0), firsts.new_empty(0)
    if wants_inverse:
        inverse = starts.cumsum(0) - 1
        inverse = inverse if order is None else torch.empty_like(inverse).scatter_(0, order, inverse)
    if wants_counts:
        counts = firsts.diff(append=firsts.new_full((1,), len(rows)))
    return rows.index_select(0, firsts), inverse, counts


def _elements(x: Tensor, sorts: bool, wants_inverse: bool, wants_counts: bool) -> tuple[Tensor, ...]:
    flat = x.reshape(-1)
    if not x.numel():
        return flat.clone(), *(
            x.new_empty(each, dtype=torch.int64) for each in (x.shape if wants_inverse else 0, 0)
        )
    values, inverse, counts = _distinct(
        flat, flat.argsort(stable=True) if sorts else None, wants_inverse, wants_counts
    )
    return values, inverse.view(x.shape) if wants_inverse else inverse, counts


def _slices(x: Tensor, dim: int, sorts: bool, wants_inverse: bool, wants_counts: bool) -> tuple[Tensor, ...]:
    rows, order = x.movedim(dim, 0), None
    # One stable sort for each column, from the last.
    for column in rows.reshape(len(rows), -1).unbind(1)[::-1] if sorts else ():
        order = column.argsort(stable=True) if order is None else order[column[order].argsort(stable=True)]
    values, *rest = _distinct(rows, order, wants_inverse, wants_counts)
    return values.movedim(0, dim), *rest


@composes("_unique2")
def _unique(x: Tensor, sorts: bool = True, inverse: bool = False, counts: bool = False) -> tuple[Tensor, ...]:
    return _elements(x, True, inverse, counts)


@composes("_unique")
def _unique_without_counts(x: Tensor, sorts: bool = True, inverse: bool = False) -> tuple[Tensor, ...]:
    return _elements(x, True, inverse, False)[:2]


# Beyond so many columns, the host is quicker than a sort for each.
_MOST_COLUMNS = 1024


@composes(
    "unique_dim", accepts=lambda x, dim: has_dim(x, dim) and 0 < x.numel() <= _MOST_COLUMNS * x.size(dim)
)
def _unique_slices(
    x: Tensor, dim: int, sorts: bool = True, inverse: bool = False, counts: bool = False
) -> tuple[Tensor, ...]:
    return _slices(x, dim, True, inverse, counts)


@composes("unique_consecutive", accepts=lambda x, dim: dim is None or (x.numel() and has_dim(x, dim)))
def _consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    return _elements(x, False, inverse, counts) if dim is None else _slices(x, dim, False, inverse, counts)
