"""`cdist` and `pdist`, and their gradients."""

import functools
import math

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch
from musabridge.kernels.registry import serves

DISTANCES = Family("distances")
_serves = functools.partial(serves, needs=[DISTANCES])


def _flat(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def _are_rows(a: Tensor, b: Tensor, order: float) -> bool:
    return (
        a.is_floating_point()
        and min(a.dim(), b.dim()) >= 2
        and (a.dtype, a.size(-1)) == (b.dtype, b.size(-1))
        and order >= 0
    )


def _batched(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)


@_serves("_cdist_forward", accepts=_are_rows)
def _between(a: Tensor, b: Tensor, order: float, mode: int | None = None) -> Tensor:
    a, b = _batched(a, b)
    out = a.new_empty(*a.shape[:-1], b.size(-2))
    launch(DISTANCES, "distances", a.dtype, out.numel(), float(order), *map(_flat, (out, a, b)))
    return out


@_serves(
    "_cdist_backward",
    accepts=lambda gradient, a, b, order, distances: (
        _are_rows(a, b, order)
        and gradient.dtype == distances.dtype == a.dtype
        and gradient.shape == distances.shape == (*_batched(a, b)[0].shape[:-1], b.size(-2))
    ),
)
def _between_backward(gradient: Tensor, a: Tensor, b: Tensor, order: float, distances: Tensor) -> Tensor:
    a, b = _batched(a, b)
    d_a = a.new_empty(a.shape)
    launch(
        DISTANCES,
        "gradient",
        a.dtype,
        d_a.numel(),
        float(order),
        *map(_flat, (d_a, gradient, distances, a, b)),
    )
    return d_a


def _pairs(x: Tensor) -> Tensor:
    return x.new_ones(len(x), len(x), dtype=torch.bool).triu_(1)


@_serves("_pdist_forward", accepts=lambda x, order: x.dim() == 2 and _are_rows(x, x, order))
def _within(x: Tensor, order: float = 2.0) -> Tensor:
    return _between(x, x, order)[_pairs(x)]


@_serves(
    "_pdist_backward",
    accepts=lambda gradient, x, order, distances: (
        x.dim() == 2
        and _are_rows(x, x, order)
        and gradient.shape == distances.shape == (math.comb(len(x), 2),)
    ),
)
def _within_backward(gradient: Tensor, x: Tensor, order: float, distances: Tensor) -> Tensor:
    gradient, distances = (
        x.new_zeros(len(x), len(x)).index_put_((_pairs(x),), each) for each in (gradient, distances)
    )
    return _between_backward(gradient + gradient.T, x, x, order, distances + distances.T)
