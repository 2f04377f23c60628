"""Distributions, from muRAND's uniform, normal and integer draws."""

import math

import torch
from torch import Generator, Tensor

from musabridge.routing.composed.elementwise import is_float, widened
from musabridge.routing.composed.registry import assert_on_device, check_values, composes


def _uniform(like: Tensor, generator: Generator | None) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.promote_types(like.dtype, torch.float32)).uniform_(
        generator=generator
    )


@composes("bernoulli_.Tensor", accepts=lambda p: is_float(p))
def _bernoulli(x: Tensor, p: Tensor, *, generator: Generator | None = None) -> Tensor:
    assert_on_device((p >= 0) & (p <= 1), "all probabilities should be between 0 and 1")
    return x.copy_(_uniform(x, generator) < p)


@composes("bernoulli.out", accepts=lambda p: is_float(p))
def _bernoulli_into(p: Tensor, *, generator: Generator | None = None, out: Tensor) -> Tensor:
    return _bernoulli(out.resize_(p.shape), p, generator=generator)


@composes("exponential_", accepts=lambda x, rate: is_float(x) and rate > 0)
def _exponential(x: Tensor, rate: float = 1, *, generator: Generator | None = None) -> Tensor:
    # Never 0, since samplers divide by it.
    return x.copy_(_uniform(x, generator).neg_().log1p_().div_(-rate).clamp_(min=torch.finfo(x.dtype).tiny))


@composes("cauchy_", accepts=lambda x, scale: is_float(x) and scale > 0)
def _cauchy(x: Tensor, median: float = 0, scale: float = 1, *, generator: Generator | None = None) -> Tensor:
    # Away from the tangent's poles.
    shares = _uniform(x, generator)
    return x.copy_(
        shares.clamp_(min=torch.finfo(shares.dtype).eps)
        .sub_(0.5)
        .mul_(math.pi)
        .tan_()
        .mul_(scale)
        .add_(median)
    )


@composes("log_normal_", accepts=lambda x, deviation: is_float(x) and deviation > 0)
def _log_normal(
    x: Tensor, mean: float = 1, deviation: float = 2, *, generator: Generator | None = None
) -> Tensor:
    return x.copy_(torch.empty_like(widened(x)).normal_(mean, deviation, generator=generator).exp_())


@composes("geometric_", accepts=lambda x, p: x.dtype != torch.bool and 0 < p < 1)
def _geometric(x: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    return x.copy_(_uniform(x, generator).neg_().log1p_().div_(math.log1p(-p)).floor_().add_(1))


@composes("randperm.generator_out", accepts=lambda count, out: count >= 0 and out.dtype == torch.int64)
def _randperm(count: int, *, generator: Generator | None, out: Tensor) -> Tensor:
    return out.resize_(count).copy_(out.new_empty(count).random_(generator=generator).argsort())


@composes(
    "multinomial",
    accepts=lambda weights, count, replacement: (
        is_float(weights)
        and weights.dim() in (1, 2)
        and min(count, weights.size(-1)) > 0
        and (replacement or count <= weights.size(-1))
    ),
)
def _multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    tops = weights.amax(-1)
    check_values(
        (weights >= 0).all() & ((tops > 0) & (tops < math.inf)).all(),
        "probability tensor contains either `inf`, `nan` or element < 0, or has a row of zeros",
    )
    if replacement and count > 1:
        # In float64, or a rare class would be lost beside the sum of the others.
        bounds = weights.double().cumsum(-1)
        draws = bounds.new_empty(*weights.shape[:-1], count).uniform_(generator=generator)
        # In (0, 1], so that no draw falls on a class of weight 0.
        return torch.searchsorted(bounds, (1 - draws) * bounds[..., -1:]).clamp_(max=weights.size(-1) - 1)
    # The winners of a race between exponential clocks are a sample without replacement.
    wide = widened(weights)
    speeds = wide / torch.empty_like(wide).exponential_(generator=generator)
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


@composes(
    "normal.Tensor_float",
    "normal.float_Tensor",
    "normal.Tensor_Tensor",
    accepts=lambda mean, deviation: all(
        is_float(each) for each in (mean, deviation) if isinstance(each, Tensor)
    ),
)
def _normal(
    mean: Tensor | float, deviation: Tensor | float = 1, *, generator: Generator | None = None
) -> Tensor:
    tensors = [each for each in (mean, deviation) if isinstance(each, Tensor)]
    check_values(torch.as_tensor(deviation >= 0).all(), "normal expects all elements of std >= 0.0")
    noise = tensors[0].new_empty(torch.broadcast_tensors(*tensors)[0].shape).normal_(generator=generator)
    return noise.mul_(deviation).add_(mean)
