"""Reductions and scans, from the rows of formulas.py."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from musabridge.kernels import formulas
from musabridge.kernels.families import Family
from musabridge.kernels.launching import kind_of, launch
from musabridge.kernels.registry import serves
from musabridge.routing import Kind
from musabridge.routing.composed.registry import is_dim

_PIECE = 128
_TABLES = {
    Kind.REAL: formulas.REAL_SWEEPS,
    Kind.INTEGER: formulas.INTEGER_SWEEPS,
    Kind.COMPLEX: formulas.COMPLEX_SWEEPS,
}
_FAMILIES = {
    kind: Family(f"{kind.name}_sweeps".lower(), generate=table.source) for kind, table in _TABLES.items()
}
_REAL, _INTEGER, _COMPLEX = ([family] for family in _FAMILIES.values())


def _sweep(name: str, x: Tensor, length: int, dtype: torch.dtype, before: Tensor | None = None) -> Tensor:
    kind = kind_of(x.dtype)
    number = [row.operators for row in _TABLES[kind].formulas].index(name)
    out = x.new_empty((x.size(0), length, x.size(2)), dtype=dtype)
    count = x.size(0) * math.ceil(x.size(1) / _PIECE) * x.size(2)
    launch(_FAMILIES[kind], "sweep", x.dtype, count, number, _PIECE, out, x, before)
    return out


def _totals(name: str, x: Tensor) -> Tensor:
    return _sweep(name, x, math.ceil(x.size(1) / _PIECE), torch.float64 if x.is_floating_point() else x.dtype)


def scan(name: str, x: Tensor, dim: int) -> Tensor:
    if x.dim() == 0 or x.numel() == 0:
        return x.clone()
    lines = x.reshape(math.prod(x.shape[:dim]), x.size(dim), -1)
    before = scan(name, _totals(name, lines), 1) if x.size(dim) > _PIECE else None
    return _sweep(name, lines, x.size(dim), x.dtype, before).view(x.shape)


def _reduce(name: str, x: Tensor, dims: Sequence[int] | None, keepdim: bool, neutral: int) -> Tensor:
    reduced = sorted(dim % x.dim() for dim in dims or range(x.dim())) if x.dim() else []
    kept = [dim for dim in range(x.dim()) if dim not in reduced]
    shape = [1 if dim in reduced else size for dim, size in enumerate(x.shape) if keepdim or dim in kept]
    if x.numel() == 0:
        return x.new_full(shape, neutral)
    lines = x.permute([*kept, *reduced]).reshape(math.prod(shape), -1, 1)
    while (lines := _totals(name, lines)).size(1) > 1:
        pass
    return lines.view(shape)


def _are_dims(x: Tensor, dims: Sequence[int] | None) -> bool:
    given = dims or ()
    return all(is_dim(x, dim) for dim in given) and len({dim % max(x.dim(), 1) for dim in given}) == len(
        given
    )


def _stays_complex(x: Tensor, dtype: torch.dtype | None) -> bool:
    return x.is_complex() and dtype in (None, x.dtype)


def _reduces_complex(x: Tensor, dims: Sequence[int] | None, dtype: torch.dtype | None) -> bool:
    return _stays_complex(x, dtype) and _are_dims(x, dims)


def _follows_complex(x: Tensor, dim: int, dtype: torch.dtype | None) -> bool:
    return _reduces_complex(x, [dim], dtype)


@serves("sum.dim_IntList", needs=_COMPLEX, kinds=Kind.COMPLEX, accepts=_reduces_complex)
def _sum(
    x: Tensor, dims: Sequence[int] | None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return _reduce("sum", x, dims, keepdim, 0)


@serves("mean.dim", needs=_COMPLEX, kinds=Kind.COMPLEX, accepts=_reduces_complex)
def _mean(
    x: Tensor, dims: Sequence[int] | None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    total = _sum(x, dims, keepdim)
    torch.view_as_real(total).div_(x.numel() // max(total.numel(), 1))
    return total


@serves("prod.dim_int", needs=_COMPLEX, kinds=Kind.COMPLEX, accepts=_follows_complex)
def _prod(x: Tensor, dim: int, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    return _reduce("prod", x, [dim], keepdim, 1)


@serves("prod", needs=_COMPLEX, kinds=Kind.COMPLEX, accepts=_stays_complex)
def _whole_prod(x: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    return _reduce("prod", x, None, False, 1)


def _cumulate(name: str, x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    return scan(name, x, dim)


for _name in "sum", "prod":
    serves(f"cum{_name}", needs=_COMPLEX, kinds=Kind.COMPLEX, accepts=_follows_complex)(
        functools.partial(_cumulate, _name)
    )


@serves("_logcumsumexp", needs=_REAL, accepts=lambda x, dim: x.is_floating_point() and is_dim(x, dim))
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return scan("logcumsumexp", x, dim)


def _running_extreme(name: str, x: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    """Of equal elements the last counts, and a NaN beats all."""
    places = torch.arange(x.size(dim), device=x.device).view(-1, *[1] * (x.dim() - 1 - dim))
    indices.copy_(scan("max", places * ((scan(name, x, dim) == x) | x.isnan()), dim))
    values.copy_(x.gather(dim, indices))


for _name in "max", "min":
    serves(
        f"_cum{_name}_helper",
        needs=_REAL + _INTEGER,
        accepts=lambda x, values, indices, dim: (
            0 <= dim < x.dim() and not x.is_complex() and x.shape == values.shape == indices.shape
        ),
    )(functools.partial(_running_extreme, _name))
