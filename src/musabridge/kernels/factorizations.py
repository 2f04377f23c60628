"""The steps that linear_algebra.py is made of. Each takes any batches, and leaves its input alone.

Our kernels take a whole batch of small matrices in one launch. Large ones go to muSOLVER and muBLAS.
"""

import ctypes
import functools
import math

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import CHECK, is_available, launch

FACTORIZATIONS = Family("factorizations")
SOLVER = Family("solver", ("musolver", "mublas"), declares="musolverDnSgetrf")
_SMALL = 64
# One block of threads works on each matrix. If a matrix takes more steps than this, the host is quicker.
_MOST_STEPS = 256**3
_MOST_THREADS = 256


@functools.cache
def _has_solver() -> bool:
    return is_available(SOLVER)


def _is_for_solver(x: Tensor) -> bool:
    return min(x.shape[-2:]) > _SMALL and _has_solver()


def is_quick(x: Tensor, has_library: bool = True) -> bool:
    """Whether the matrices are of a kind and a size for these steps."""
    if x.dim() < 2 or x.dtype not in (torch.float32, torch.float64, torch.complex64, torch.complex128):
        return False
    return math.prod(x.shape[-2:]) * min(x.shape[-2:]) <= _MOST_STEPS or (has_library and _is_for_solver(x))


def by_columns(x: Tensor) -> Tensor:
    """A copy in LAPACK's order, as CUDA's results are."""
    return x.new_empty(x.mT.shape).mT.copy_(x)


def _flat(x: Tensor, rank: int = 2) -> Tensor:
    return x.reshape(math.prod(x.shape[: x.dim() - rank]), *x.shape[x.dim() - rank :])


def _per_matrix(name: str, a: Tensor, *fields: object) -> None:
    launch(
        FACTORIZATIONS,
        name,
        a.dtype,
        math.prod(a.shape[:-2]),
        *fields,
        run=max(min(max(a.shape[-2:]), _MOST_THREADS), 1),
    )


def lu(a: Tensor, pivots_rows: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The factors, the pivots and `info`."""
    a, batch = by_columns(a), a.shape[:-2]
    pivots, info = (a.new_empty(shape, dtype=torch.int32) for shape in ((*batch, min(a.shape[-2:])), batch))
    if pivots_rows and _is_for_solver(a):
        size, count = ctypes.c_int(), math.prod(batch)
        launch(SOLVER, "lu", a.dtype, count, a.shape[-2:], a.data_ptr(), 0, 0, 0, ctypes.addressof(size))
        work = a.new_empty(size.value)
        launch(
            SOLVER,
            "lu",
            a.dtype,
            count,
            a.shape[-2:],
            [each.data_ptr() for each in (a, work, pivots, info)],
            0,
        )
    else:
        _per_matrix("lu", a, pivots_rows, _flat(a), _flat(pivots, 1), info.view(-1))
    return a, pivots, info


def cholesky(a: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factor of the lower triangle, and `info`."""
    a = by_columns(a)
    info = a.new_empty(a.shape[:-2], dtype=torch.int32)
    if _is_for_solver(a):
        step = a.size(-1) ** 2 * a.itemsize
        matrices = torch.arange(info.numel(), device=a.device) * step + a.data_ptr()
        launch(SOLVER, "cholesky", a.dtype, info.numel(), a.size(-1), matrices.data_ptr(), info.data_ptr())
    else:
        _per_matrix("cholesky", a, _flat(a), info.view(-1))
    return a.tril_(), info


def qr(a: Tensor) -> tuple[Tensor, Tensor]:
    """R with the reflectors below it, and their factors."""
    a = by_columns(a)
    taus = a.new_empty(*a.shape[:-2], min(a.shape[-2:]))
    _per_matrix("qr", a, _flat(a), _flat(taus, 1))
    return a, taus


def reflected(a: Tensor, taus: Tensor, c: Tensor, adjoint: bool = False) -> Tensor:
    """Q c, where `a` and `taus` are as `qr` gives them."""
    c = c.clone(memory_format=torch.contiguous_format)
    launch(
        FACTORIZATIONS,
        "reflect",
        a.dtype,
        math.prod(c.shape[:-2]) * c.size(-1),
        adjoint,
        _flat(a),
        _flat(taus, 1),
        _flat(c),
    )
    return by_columns(c)


def substituted(a: Tensor, b: Tensor, upper: bool, has_unit_diagonal: bool = False) -> Tensor:
    """The x with a x = b, for one triangle of `a`. The batches broadcast."""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, x = a.resolve_conj().resolve_neg().expand(*batch, -1, -1), by_columns(b.expand(*batch, -1, -1))
    if _is_for_solver(a) and x.numel():
        a = a if a.mT.is_contiguous() else by_columns(a)
        launch(
            SOLVER,
            "substitute",
            a.dtype,
            math.prod(batch),
            upper,
            has_unit_diagonal,
            x.shape[-2:],
            a.data_ptr(),
            x.data_ptr(),
        )
    else:
        launch(
            FACTORIZATIONS,
            "substitute",
            a.dtype,
            math.prod(batch) * x.size(-1),
            upper,
            has_unit_diagonal,
            _flat(a),
            _flat(x),
        )
    return x


def row_order(pivots: Tensor, rows: int) -> Tensor:
    """Row i of L U is row `order[i]` of the matrix."""
    order = pivots.new_empty((*pivots.shape[:-1], rows), dtype=torch.int64)
    launch(
        FACTORIZATIONS,
        "permute",
        order.dtype,
        math.prod(pivots.shape[:-1]),
        CHECK,
        _flat(pivots, 1),
        _flat(order, 1),
    )
    return order
