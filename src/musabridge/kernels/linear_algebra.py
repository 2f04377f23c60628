"""Factorisations, solves, inverses and determinants. Eigenvalues and the SVD stay on the host."""

import functools

import torch
from torch import Tensor

from musabridge.kernels import factorizations as steps
from musabridge.kernels.factorizations import FACTORIZATIONS, by_columns, is_quick
from musabridge.kernels.registry import serves

_serves = functools.partial(serves, needs=[FACTORIZATIONS])
_EXPECTS_TRANSPOSE = torch.__version__ < "2.11"
_Three = tuple[Tensor, Tensor, Tensor]


def _is_square(a: Tensor) -> bool:
    return is_quick(a) and a.size(-1) == a.size(-2)


def _solves(a: Tensor, b: Tensor, left: bool = True) -> bool:
    batches = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    return (
        _is_square(a)
        and (b.dtype, b.dim() >= 2) == (a.dtype, True)
        and b.size(-2 if left else -1) == a.size(-1)
        and all(first == second or 1 in (first, second) for first, second in batches)
    )


def _are_pivots(pivots: Tensor, factors: Tensor) -> bool:
    return (pivots.dtype, pivots.shape) == (torch.int32, (*factors.shape[:-2], min(factors.shape[-2:])))


def _raise_for(info: Tensor, name: str, is_asked: bool = True) -> None:
    if is_asked:
        torch.ops.aten._linalg_check_errors(info, name, is_matrix=info.dim() == 0)


def _identity(like: Tensor, columns: int) -> Tensor:
    rows = like.size(-2)
    return (
        torch.eye(rows, columns, device=like.device, dtype=like.dtype.to_real())
        .to(like.dtype)
        .expand(*like.shape[:-2], -1, -1)
    )


@_serves("linalg_lu_factor_ex", accepts=lambda a, pivot: is_quick(a, pivot))
def _lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> _Three:
    factors, pivots, info = steps.lu(a, pivot)
    _raise_for(info, "torch.linalg.lu_factor_ex", check_errors)
    return factors, pivots, info


@_serves(
    "lu_unpack",
    accepts=lambda factors, pivots, wants_pivots: (
        is_quick(factors) and (not wants_pivots or _are_pivots(pivots, factors))
    ),
)
def _lu_unpack(
    factors: Tensor, pivots: Tensor, wants_factors: bool = True, wants_pivots: bool = True
) -> _Three:
    rows, rank = factors.size(-2), min(factors.shape[-2:])
    permutation, lower, upper = (factors.new_empty(0) for _ in range(3))
    if wants_pivots:
        order = steps.row_order(pivots, rows)
        permutation = (order[..., None, :] == torch.arange(rows, device=order.device)[:, None]).to(
            factors.dtype
        )
    if wants_factors:
        lower, upper = factors[..., :rank].tril(-1) + _identity(factors, rank), factors[..., :rank, :].triu()
    return permutation, lower, upper


@_serves("linalg_lu", accepts=lambda a, pivot: is_quick(a, pivot))
def _lu(a: Tensor, *, pivot: bool = True) -> _Three:
    return _lu_unpack(*steps.lu(a, pivot)[:2], True, pivot)


@_serves(
    "linalg_lu_solve",
    accepts=lambda factors, pivots, b, left: _solves(factors, b, left) and _are_pivots(pivots, factors),
)
def _lu_solve(
    factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    if not left:
        return _lu_solve(factors, pivots, b.mH, adjoint=not adjoint).mH.resolve_conj()
    shape = *torch.broadcast_shapes(factors.shape[:-2], b.shape[:-2]), *b.shape[-2:]
    order = steps.row_order(pivots, b.size(-2))[..., None].expand(shape)
    if adjoint:
        x = steps.substituted(factors.mH, steps.substituted(factors.mH, b, False), True, True)
        return torch.empty_like(x).scatter_(-2, order, x)
    swapped = b.resolve_conj().expand(shape).gather(-2, order)
    return steps.substituted(factors, steps.substituted(factors, swapped, False, True), True)


def _is_vector(a: Tensor, b: Tensor) -> bool:
    return b.dim() == 1 or b.shape == a.shape[:-1]


@_serves(
    "_linalg_solve_ex",
    accepts=lambda a, b, left: left and _solves(a, b[..., None]) if _is_vector(a, b) else _solves(a, b, left),
)
def _solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    # torch's derivative of older releases expects the factors of the transpose here.
    transposes = _EXPECTS_TRANSPOSE and a.is_contiguous() and not a.is_complex()
    factors, pivots, info = steps.lu(a.mT if transposes else a)
    _raise_for(info, "torch.linalg.solve_ex", check_errors)
    x = _lu_solve(factors, pivots, b[..., None] if _is_vector(a, b) else b, left=left, adjoint=transposes)
    return x[..., 0] if _is_vector(a, b) else x, factors, pivots, info


@_serves("linalg_inv_ex", accepts=_is_square)
def _inverse(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factors, pivots, info = steps.lu(a)
    _raise_for(info, "linalg.inv_ex", check_errors)
    return _lu_solve(factors, pivots, _identity(a, a.size(-1))), info


def _determinant_parts(a: Tensor) -> tuple[Tensor, ...]:
    """The sign of the permutation, the diagonal, the factors and the pivots."""
    # As torch's derivatives expect.
    factors, pivots, _ = steps.lu(a.mT if a.is_contiguous() and not a.is_complex() else a)
    swaps = (pivots != torch.arange(1, a.size(-1) + 1, device=a.device)).sum(-1)
    return 1 - swaps % 2 * 2, factors.diagonal(0, -2, -1), factors, pivots


@_serves("_linalg_det", accepts=_is_square)
def _determinant(a: Tensor) -> _Three:
    sign, diagonal, factors, pivots = _determinant_parts(a)
    return diagonal.prod(-1) * sign, factors, pivots


@_serves("_linalg_slogdet", accepts=_is_square)
def _log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    sign, diagonal, factors, pivots = _determinant_parts(a)
    return diagonal.sgn().prod(-1) * sign, diagonal.abs().log_().sum(-1), factors, pivots


@_serves("linalg_cholesky_ex", accepts=_is_square)
def _cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    lower, info = steps.cholesky(a.mH if upper else a)
    _raise_for(info, "linalg.cholesky_ex", check_errors)
    return by_columns(lower.mH) if upper else lower, info


@_serves("cholesky", accepts=_is_square)
def _checked_cholesky(a: Tensor, upper: bool = False) -> Tensor:
    factor, info = _cholesky(a, upper=upper)
    _raise_for(info, "cholesky")
    return factor


@_serves("_cholesky_solve_helper", accepts=lambda b, factor: _solves(factor, b))
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = factor.mH if upper else factor
    return steps.substituted(lower.mH, steps.substituted(lower, b, False), True)


@_serves("cholesky_inverse", accepts=lambda factor: _is_square(factor))
def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return _cholesky_solve(_identity(factor, factor.size(-1)), factor, upper)


@_serves("linalg_solve_triangular", accepts=_solves)
def _solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if left:
        return steps.substituted(a, b, upper, unitriangular)
    return steps.substituted(a.mT, b.mT, not upper, unitriangular).mT


@_serves("triangular_solve", accepts=lambda b, a: _solves(a, b))
def _old_solve_triangular(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = steps.substituted(a.mT if transpose else a, b, upper != transpose, unitriangular)
    return x, by_columns(a.expand(*x.shape[:-2], -1, -1))


_serves("geqrf", accepts=lambda a: is_quick(a, False))(steps.qr)


def _are_reflectors(a: Tensor, taus: Tensor) -> bool:
    return (
        is_quick(a, False)
        and (taus.dtype, taus.dim()) == (a.dtype, a.dim() - 1)
        and taus.shape[:-1] == a.shape[:-2]
    )


@_serves(
    "linalg_householder_product",
    accepts=lambda a, taus: _are_reflectors(a, taus) and taus.size(-1) <= a.size(-1) <= a.size(-2),
)
def _householder_product(a: Tensor, taus: Tensor) -> Tensor:
    return steps.reflected(a, taus, _identity(a, a.size(-1)))


@_serves(
    "ormqr",
    accepts=lambda a, taus, c, left: (
        _are_reflectors(a, taus)
        and (c.dtype, c.dim(), c.shape[:-2]) == (a.dtype, a.dim(), a.shape[:-2])
        and (taus.size(-1), c.size(-2 if left else -1)) == (min(a.shape[-2:]), a.size(-2))
    ),
)
def _times_q(a: Tensor, taus: Tensor, c: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    return (
        steps.reflected(a, taus, c, transpose)
        if left
        else by_columns(steps.reflected(a, taus, c.mH, not transpose).mH)
    )


@_serves("linalg_qr", accepts=lambda a, mode: is_quick(a, False) and mode in ("reduced", "complete", "r"))
def _qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    factors, taus = steps.qr(a)
    kept = a.size(-2) if mode == "complete" else taus.size(-1)
    q = a.new_empty(0) if mode == "r" else steps.reflected(factors, taus, _identity(a, kept))
    return q, factors[..., :kept, :].triu()
