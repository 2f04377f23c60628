"""Fourier transforms through muFFT."""

import math
import threading
from array import array
from collections.abc import Sequence

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import DTYPES, launch
from musabridge.kernels.registry import serves

FOURIER = Family("fourier", ("mufft",))
_MOST_DIMS, _MOST_PLANS, _ALIGNMENT = 3, 4096, 16
# The least recently used comes first. A plan is bound to a stream and a work area while it is queued.
_plans: dict[tuple[object, ...], "array[int]"] = {}
_lock = threading.Lock()


def _plan(x: Tensor, out: Tensor, sizes: Sequence[int], batches: int) -> "array[int]":
    key, kind = (x.device, x.dtype, out.dtype, *sizes, batches), x.dtype.to_complex()
    if (plan := _plans.pop(key, None)) is None:
        plan = array("q", [0, 0])
        types, unused = (DTYPES.index(x.dtype), DTYPES.index(out.dtype)), [1] * (_MOST_DIMS - len(sizes))
        launch(FOURIER, "make_plan", kind, batches, plan.buffer_info()[0], types, len(sizes), sizes, unused)
    _plans[key] = plan
    if len(_plans) > _MOST_PLANS:
        oldest = _plans.pop(next(iter(_plans)))
        launch(FOURIER, "drop_plan", kind, 1, oldest.buffer_info()[0])
    return plan


def _transformed(
    x: Tensor, dims: Sequence[int], sizes: Sequence[int], dtype: torch.dtype, forward: bool
) -> Tensor:
    """Over up to three dimensions. `sizes` are those of the signal, of which a spectrum may hold half."""
    last = list(range(-len(dims), 0))
    x = x.movedim(list(dims), last).contiguous()
    if x.data_ptr() % _ALIGNMENT:
        x = x.clone()
    kept = sizes[-1] // 2 + 1 if x.is_floating_point() else sizes[-1]
    out = x.new_empty((*x.shape[:-1], kept), dtype=dtype)
    if out.numel():
        with _lock:
            plan = _plan(x, out, sizes, math.prod(x.shape[: -len(dims)]))
            work = x.new_empty(plan[1], dtype=torch.uint8)
            addresses = plan.buffer_info()[0], x.data_ptr(), out.data_ptr(), work.data_ptr()
            launch(FOURIER, "transform", dtype.to_complex(), 1, addresses, forward)
    return out.movedim(last, list(dims))


def _complex(x: Tensor, dims: Sequence[int], forward: bool) -> Tensor:
    for first in range(0, len(dims), _MOST_DIMS):
        some = dims[first : first + _MOST_DIMS]
        x = _transformed(x, some, [x.size(dim) for dim in some], x.dtype, forward)
    return x


def _normalized(out: Tensor, normalization: int, sizes: Sequence[int]) -> Tensor:
    """By 1, by the root of the signal's size, or by that size."""
    if normalization:
        (torch.view_as_real(out) if out.is_complex() else out).mul_(math.prod(sizes) ** (-normalization / 2))
    return out


def _transforms(x: Tensor, dims: Sequence[int], normalization: int, *dtypes: torch.dtype) -> bool:
    are_dims = 0 < len(dims) == len({*dims}) and all(0 <= dim < x.dim() and x.size(dim) for dim in dims)
    return x.dtype in dtypes and are_dims and normalization in range(3)


@serves(
    "_fft_c2c",
    needs=[FOURIER],
    accepts=lambda x, dims, normalization: _transforms(
        x, dims, normalization, torch.complex64, torch.complex128
    ),
)
def _between_complex(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    return _normalized(_complex(x, dims, forward), normalization, [x.size(dim) for dim in dims])


@serves(
    "_fft_r2c",
    needs=[FOURIER],
    accepts=lambda x, dims, normalization: _transforms(x, dims, normalization, torch.float32, torch.float64),
)
def _from_real(x: Tensor, dims: Sequence[int], normalization: int, is_onesided: bool) -> Tensor:
    dtype, sizes = x.dtype.to_complex(), [x.size(dim) for dim in dims]
    if not is_onesided:
        return _between_complex(x.to(dtype), dims, normalization, True)
    half = _transformed(x, dims[-_MOST_DIMS:], sizes[-_MOST_DIMS:], dtype, True)
    return _normalized(_complex(half, dims[:-_MOST_DIMS], True), normalization, sizes)


@serves(
    "_fft_c2r",
    needs=[FOURIER],
    accepts=lambda x, dims, normalization, length: (
        _transforms(x, dims, normalization, torch.complex64, torch.complex128)
        and 0 < length < 2 * x.size(dims[-1])
    ),
)
def _to_real(x: Tensor, dims: Sequence[int], normalization: int, length: int) -> Tensor:
    *others, last = dims
    # A copy, since muFFT may overwrite it.
    half = (
        _complex(x.narrow(last, 0, length // 2 + 1), others, False)
        .movedim(last, -1)
        .clone(memory_format=torch.contiguous_format)
    )
    # These terms of a real signal have no imaginary part. torch ignores any that is given, but muFFT may not.
    torch.view_as_real(half)[..., :: length // 2 if length % 2 == 0 else length, 1].zero_()
    out = _transformed(half, [-1], [length], x.dtype.to_real(), False).movedim(-1, last)
    return _normalized(out, normalization, [length, *(x.size(dim) for dim in others)])
