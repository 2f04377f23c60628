"""Products of matrices through muBLAS: in float64 and complex types, and for our other kernels."""

import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import DTYPES, address, launch
from musabridge.kernels.registry import serves
from musabridge.routing import Kind
from musabridge.routing.composed.registry import broadcasts_to

BLAS = Family("blas", ("mublas",))
_BEYOND_MUDNN = (torch.float64, torch.complex64, torch.complex128)


def _layout(x: Tensor) -> tuple[bool, int] | None:
    """Whether the matrix is column-major, and its leading dimension.

    None if it is neither that nor row-major.
    """
    (rows, columns), (down, across) = x.shape[1:], x.stride()[1:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, down if rows > 1 else columns
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, across if columns > 1 else rows
    return None


def product(out: Tensor, a: Tensor, b: Tensor, alpha: complex = 1, beta: complex = 0) -> tuple[Any, ...]:
    """The fields of `Product` in csrc/blas.muh. muBLAS sees each row-major matrix as its transpose."""
    matrices = [(address(x), DTYPES.index(x.dtype), _layout(x) or (), x.stride(0)) for x in (b, a, out)]
    scales = map(float, (alpha.real, alpha.imag, beta.real, beta.imag))
    return len(out), out.size(2), out.size(1), a.size(2), *scales, *matrices


def multiply(out: Tensor, a: Tensor, b: Tensor, alpha: complex = 1, beta: complex = 0) -> Tensor:
    """out = alpha a b + beta out, for batches. `out` is row-major, and may be float32 for 16 bits."""
    if a.size(2) == 0:
        return out.mul_(beta) if beta else out.zero_()
    a, b = (
        x if _layout(x) else x.contiguous()
        for x in (a.resolve_conj().resolve_neg(), b.resolve_conj().resolve_neg())
    )
    launch(BLAS, "multiply", a.dtype, out.numel(), product(out, a, b, alpha, beta), 0)
    return out


@functools.cache
def operand_type(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """`dtype`, or float32 if muBLAS on this card refuses that 16-bit type with a 16- or 32-bit result."""
    if dtype.itemsize > 2:
        return dtype
    x, status = torch.zeros(2, 8, 8, dtype=dtype, device=device), ctypes.c_int64()
    for out in torch.empty_like(x), torch.empty_like(x, dtype=torch.float32):
        launch(BLAS, "multiply", dtype, 1, product(out, x, x), ctypes.addressof(status))
        if status.value:
            return torch.float32
    return dtype


def _multiplies(a: Tensor, b: Tensor, rank: int) -> bool:
    return (
        a.dtype == b.dtype in _BEYOND_MUDNN
        and a.dim() == b.dim() == rank
        and (a.shape[:-2], a.size(-1)) == (b.shape[:-2], b.size(-2))
    )


def _adds(addend: Tensor, a: Tensor, b: Tensor, rank: int, *numbers: complex) -> bool:
    return (
        _multiplies(a, b, rank)
        and addend.dtype == a.dtype
        and broadcasts_to(addend, (*a.shape[:-1], b.size(-1)))
        and (a.is_complex() or not any(isinstance(each, complex) for each in numbers))
    )


def _sum_of_product(
    addend: Tensor | None, a: Tensor, b: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    out = a.new_empty(*a.shape[:-1], b.size(-1))
    if addend is not None and beta:
        out.copy_(addend)
    batched, a, b = (x if x.dim() == 3 else x.unsqueeze(0) for x in (out, a, b))
    multiply(batched, a, b, alpha=alpha, beta=0 if addend is None else beta)
    return out


def _serve(rank: int, plain: str, with_sum: str) -> None:
    serves(plain, needs=[BLAS], accepts=lambda a, b: _multiplies(a, b, rank))(
        functools.partial(_sum_of_product, None)
    )
    serves(
        with_sum,
        needs=[BLAS],
        accepts=lambda addend, a, b, beta, alpha: _adds(addend, a, b, rank, beta, alpha),
    )(_sum_of_product)


_serve(2, "mm", "addmm")
_serve(3, "bmm", "baddbmm")


@serves(
    "addmv",
    needs=[BLAS],
    kinds=Kind.COMPLEX,
    accepts=lambda addend, a, b: (
        a.is_complex() and addend.dim() <= 1 and b.dim() == 1 and _adds(addend[..., None], a, b[:, None], 2)
    ),
)
def _addmv(addend: Tensor, a: Tensor, b: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    return _sum_of_product(addend[..., None], a, b[:, None], beta=beta, alpha=alpha).view(-1)


def _are_complex_vectors(a: Tensor, b: Tensor) -> bool:
    return a.is_complex() and a.dim() == 1 and (a.shape, a.dtype) == (b.shape, b.dtype)


@serves("dot", needs=[BLAS], kinds=Kind.COMPLEX, accepts=_are_complex_vectors)
def _dot(a: Tensor, b: Tensor) -> Tensor:
    return _sum_of_product(None, a[None], b[:, None]).view(())


@serves("vdot", needs=[BLAS], kinds=Kind.COMPLEX, accepts=_are_complex_vectors)
def _conjugated_dot(a: Tensor, b: Tensor) -> Tensor:
    return _dot(a.conj(), b)
