"""Reductions and products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.routing.composed.elementwise import is_boolean, is_float, widened
from musabridge.routing.composed.registry import assert_on_device, composes, has_dim

Dims = list[int] | None
# Comparing each element with each candidate needs this much memory at most.
_LARGEST_COMPARISON = 1 << 26


def _has_elements(x: Tensor) -> bool:
    return x.numel() > 0


def _has_floats(x: Tensor) -> bool:
    return is_float(x) and _has_elements(x)


@composes("max", accepts=_has_elements)
def _max(x: Tensor) -> Tensor:
    return x.amax()


@composes("min", accepts=_has_elements)
def _min(x: Tensor) -> Tensor:
    return x.amin()


@composes("amax", accepts=is_boolean)
def _amax_of_booleans(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    return x.byte().amax(tuple(dim), keepdim).bool()


@composes("amin", accepts=is_boolean)
def _amin_of_booleans(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    return x.byte().amin(tuple(dim), keepdim).bool()


@composes("max.dim", accepts=is_boolean)
def _max_of_booleans(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = x.byte().max(dim, keepdim)
    return values.bool(), indices


@composes("min.dim", accepts=is_boolean)
def _min_of_booleans(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = x.byte().min(dim, keepdim)
    return values.bool(), indices


@composes(
    "aminmax", accepts=lambda x, dim: x.numel() or (dim is not None and has_dim(x, dim) and x.size(dim))
)
def _aminmax(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    dims = () if dim is None else dim
    return x.amin(dims, keepdim), x.amax(dims, keepdim)


@composes("prod")
def _prod(x: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    return x.reshape(-1).prod(0, dtype=dtype)


@composes("nansum")
def _nansum(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return x.masked_fill(x.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@composes("count_nonzero.dim_IntList")
def _count_nonzero(x: Tensor, dim: Dims) -> Tensor:
    return (x != 0).sum(dim)


@composes("equal")
def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


def _wide_variance(x: Tensor, dim: Dims, correction: float | None, keepdim: bool) -> Tensor:
    wide = widened(x)
    squares = (wide - wide.mean(dim, True)).square_().sum(dim, keepdim)
    freedom = x.numel() // squares.numel() - (1 if correction is None else correction)
    return squares / max(freedom, 0)


@composes("var.correction", accepts=_has_floats)
def _var(x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return _wide_variance(x, dim, correction, keepdim).to(x.dtype)


@composes("std.correction", accepts=_has_floats)
def _std(x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return _wide_variance(x, dim, correction, keepdim).sqrt_().to(x.dtype)


@composes("var_mean.correction", accepts=is_float)
def _var_mean(x: Tensor, dim: Dims = None, *, keepdim: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
    return x.var(dim, keepdim=keepdim, **options), x.mean(dim, keepdim)


@composes("std_mean.correction", accepts=is_float)
def _std_mean(x: Tensor, dim: Dims = None, *, keepdim: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
    return x.std(dim, keepdim=keepdim, **options), x.mean(dim, keepdim)


def _has_norm(x: Tensor, dtype: torch.dtype | None) -> bool:
    return is_float(x) and (dtype is None or torch.promote_types(x.dtype, dtype) == dtype)


@composes("linalg_vector_norm", accepts=lambda x, dtype: _has_norm(x, dtype) and _has_elements(x))
def _norm(
    x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    size = widened(x.to(dtype or x.dtype)).abs()
    if order == 0:
        result = (size != 0).sum(dim, keepdim)
    elif math.isinf(order):
        result = (size.amax if order > 0 else size.amin)(tuple(dim or ()), keepdim)
    else:
        result = size.pow(order).sum(dim, keepdim).pow(1 / order)
    return result.to(dtype or x.dtype)


@composes("norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype", accepts=_has_norm)
def _old_norm(x: Tensor, order: float | None, dim: Dims, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return torch.linalg.vector_norm(x, 2 if order is None else order, dim or None, keepdim, dtype=dtype)


@composes(
    "renorm",
    accepts=lambda x, order, dim, most: (
        is_float(x) and x.dim() > 1 and has_dim(x, dim) and order > 0 and most >= 0 and x.numel()
    ),
)
def _renorm(x: Tensor, order: float, dim: int, most: float) -> Tensor:
    norms = _norm(widened(x), order, [each for each in range(x.dim()) if each != dim % x.dim()], True)
    return (x * torch.where(norms > most, most / (norms + 1e-7), 1)).to(x.dtype)


@composes("topk", accepts=lambda x, k, dim: not is_boolean(x) and has_dim(x, dim) and 0 <= k <= x.size(dim))
def _top_by_sorting(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    values, indices = x.sort(stable=True, dim=dim, descending=largest)
    return values.narrow(dim, 0, k).contiguous(), indices.narrow(dim, 0, k).contiguous()


@composes("sort.stable", accepts=is_boolean)
def _sort_booleans(x: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    values, indices = torch.ops.aten.sort.stable(x.byte(), **options)
    return values.bool(), indices


@composes(
    "isin.Tensor_Tensor",
    accepts=lambda elements, candidates: (
        elements.numel() * candidates.numel() <= _LARGEST_COMPARISON
        and torch.bool not in (elements.dtype, candidates.dtype)
    ),
)
def _isin(
    elements: Tensor, candidates: Tensor, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    found = (elements.unsqueeze(-1) == candidates.reshape(-1)).any(-1)
    return ~found if invert else found


@composes(
    "dot",
    "vdot",
    accepts=lambda a, b: a.dim() == 1 and (a.shape, a.dtype) == (b.shape, b.dtype) and not is_boolean(a),
)
def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (widened(a) * b).sum().to(a.dtype) if a.is_floating_point() else (a * b).sum(dtype=a.dtype)


@composes(
    "addmv",
    accepts=lambda addend, matrix, vector: addend.dim() <= 1 and (matrix.dim(), vector.dim()) == (2, 1),
)
def _addmv(addend: Tensor, matrix: Tensor, vector: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(addend[..., None], matrix, vector[:, None], **factors).squeeze(1)


@composes(
    "addbmm",
    accepts=lambda addend, a, b: (
        is_float(a) and a.dim() == b.dim() == 3 and (len(a), a.size(2)) == b.shape[:2]
    ),
)
def _addbmm(addend: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(addend, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


# So many products of two int8 add up exactly in float32.
_EXACT_TERMS = 1 << 10


@composes(
    "_int_mm",
    accepts=lambda a, b: a.dtype == b.dtype == torch.int8 and a.dim() == b.dim() == 2 and a.size(1) == len(b),
)
def _integer_product(a: Tensor, b: Tensor) -> Tensor:
    total = a.new_zeros(len(a), b.size(1), dtype=torch.int32)
    for left, right in zip(a.split(_EXACT_TERMS, 1), b.split(_EXACT_TERMS), strict=True):
        total += (left.float() @ right.float()).int()
    return total


def _in_type(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(*args: Any, **factors: Any) -> Tensor:
        *operands, dtype = args
        own = operands[-1].dtype
        # Raised here, because the host has no such kernel.
        if operands[-2].dtype != own or dtype not in (own, torch.promote_types(own, torch.float32)):
            raise RuntimeError(
                "The matrices must have one dtype, and out_dtype must be that, or float32 for 16 bits"
            )
        return product(*(each.to(dtype) for each in operands), **factors)

    return apply


for _product in (torch.mm, torch.bmm, torch.addmm, torch.baddbmm):
    composes(f"{_product.__name__}.dtype")(_in_type(_product))


@composes("_assert_async", "_assert_async.msg", accepts=lambda condition: condition.numel() == 1)
def _assert(condition: Tensor, message: str = "") -> None:
    assert_on_device(condition != 0, message or "Expected Tensor with single nonzero value, but got zero")
