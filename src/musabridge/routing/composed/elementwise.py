"""Element-wise operators, and the dtypes for which muDNN's own modes do not serve."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from musabridge.routing.composed.registry import composes, is_expanded

Number = bool | int | float


def widened(x: Tensor) -> Tensor:
    """In a floating type of at least 32 bits, so that a result is rounded only once."""
    return x if x.dtype == torch.float64 else x.float()


def floating_type(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.get_default_dtype()


def _rounded(number: Number, dtype: torch.dtype) -> Number:
    """`number` rounded to `dtype`, or infinity if it is too large."""
    return torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()


def is_float(x: Tensor) -> bool:
    return x.is_floating_point()


def is_integer(x: Tensor) -> bool:
    return not x.is_floating_point() and x.dtype != torch.bool


def is_boolean(x: Tensor) -> bool:
    return x.dtype == torch.bool


def _are_booleans(*operands: Tensor | Number) -> bool:
    return all(isinstance(each, bool) or getattr(each, "dtype", None) == torch.bool for each in operands)


def _on_booleans(logical: Callable[[Tensor, Tensor], Tensor], *names: str) -> None:
    @composes(
        *names,
        accepts=lambda a, b, alpha: _are_booleans(a, b) and alpha == 1 and not isinstance(alpha, float),
    )
    def apply(a: Tensor | bool, b: Tensor | bool, *, alpha: Number = 1) -> Tensor:
        return logical(torch.as_tensor(a), torch.as_tensor(b))


_on_booleans(torch.logical_and, "mul.Tensor", "minimum")
_on_booleans(torch.logical_or, "add.Tensor", "maximum")


@composes(
    "bitwise_and.Tensor",
    accepts=lambda a, b: (
        _are_booleans(a) != _are_booleans(b) and not torch.result_type(a, b).is_floating_point
    ),
)
def _bitwise_and(a: Tensor, b: Tensor | Number) -> Tensor:
    # An `and` with a boolean keeps at most the lowest bit. Text generation tracks unfinished rows this way.
    number, flag = (b, a) if _are_booleans(a) else (a, b)
    return torch.as_tensor(number % 2 * flag)


@composes("bitwise_not", accepts=is_integer)
def _bitwise_not(x: Tensor) -> Tensor:
    return -1 - x


@composes("floor", "ceil", "round", accepts=is_integer)
def _whole_already(x: Tensor) -> Tensor:
    return x.clone()


@composes("abs", "sign", accepts=is_boolean)
def _unsigned_already(x: Tensor) -> Tensor:
    return x.clone()


@composes("sgn")
def _sign_of_reals(x: Tensor) -> Tensor:
    return x.sign()


@composes("isnan", "isinf", accepts=lambda x: not is_float(x))
def _never_of_integers(x: Tensor) -> Tensor:
    return torch.zeros_like(x, dtype=torch.bool)


@composes("isposinf")
def _isposinf(x: Tensor) -> Tensor:
    return x == math.inf


@composes("isneginf")
def _isneginf(x: Tensor) -> Tensor:
    return x == -math.inf


@composes("nan_to_num")
def _nan_to_num(
    x: Tensor, nan: float | None = None, high: float | None = None, low: float | None = None
) -> Tensor:
    result = x.clone()
    if is_float(x):
        largest = torch.finfo(x.dtype).max
        for mask, given, usual in (
            (x.isnan(), nan, 0),
            (x == math.inf, high, largest),
            (x == -math.inf, low, -largest),
        ):
            result.masked_fill_(mask, usual if given is None else _rounded(given, x.dtype))
    return result


@composes("expm1")
def _expm1(x: Tensor) -> Tensor:
    # exp(x) - 1 would lose every digit near 0.
    wide = widened(x)
    return ((wide / 2).tanh_() * wide.exp().add_(1)).to(floating_type(x))


@composes("sinh")
def _sinh(x: Tensor) -> Tensor:
    half = widened(x) / 2  # Halved, so that nothing overflows before the result does.
    return (half.tanh() * _cosh(half).square_().mul_(2)).to(floating_type(x))


@composes("cosh")
def _cosh(x: Tensor) -> Tensor:
    root = widened(x).abs().div_(2).exp_()
    return (root / 2 * root + 0.5 / root / root).to(floating_type(x))


@composes("asin")
def _asin(x: Tensor) -> Tensor:
    wide = widened(x)
    return (wide / ((1 - wide) * (1 + wide)).sqrt_()).atan_().to(floating_type(x))


@composes("rsub.Tensor")
def _rsub(x: Tensor, other: Tensor | Number, *, alpha: Number = 1) -> Tensor:
    return torch.sub(other, x, alpha=alpha)


@composes("exp2")
def _exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, widened(x)).to(floating_type(x))


@composes("frac", accepts=is_float)
def _frac(x: Tensor) -> Tensor:
    return x - x.trunc()


@composes("pow.Scalar", accepts=lambda base, exponent: torch.result_type(base, exponent).is_floating_point)
def _power_of_number(base: Number, exponent: Tensor) -> Tensor:
    dtype = torch.result_type(base, exponent)
    wide = widened(exponent)
    return wide.new_full((), _rounded(base, dtype)).pow(wide).to(dtype)


@composes(
    "pow.Tensor_Scalar", accepts=lambda x, exponent: is_integer(x) and type(exponent) is int and exponent >= 0
)
def _integer_power(x: Tensor, exponent: Number) -> Tensor:
    result = torch.ones_like(x)
    for bit in f"{exponent:b}":
        result = result * result * x if bit == "1" else result * result
    return result


@composes(
    "lerp.Tensor",
    accepts=lambda start, end, weight: (
        is_float(start) and start.dtype == end.dtype and (weight.dtype == start.dtype or weight.dim() == 0)
    ),
)
def _lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    weight = widened(weight.to(start.device))
    step, near = widened(end) - widened(start), weight.abs() < 0.5
    return torch.where(near, start + weight * step, end - step * (1 - weight)).to(start.dtype)


@composes("clamp.Tensor", accepts=lambda low, high: low is not None or high is not None)
def _clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else torch.maximum(x, low)
    return x if high is None else torch.minimum(x, high)


@composes("clamp_min.Tensor")
def _clamp_min(x: Tensor, low: Tensor) -> Tensor:
    return torch.maximum(x, low)


@composes("clamp_max.Tensor")
def _clamp_max(x: Tensor, high: Tensor) -> Tensor:
    return torch.minimum(x, high)


@composes("hardtanh", accepts=is_float)
def _hardtanh(x: Tensor, low: Number = -1, high: Number = 1) -> Tensor:
    return x.clamp(low, high)


@composes("masked_fill_.Tensor", accepts=lambda mask, value: value.dim() == 0 and is_boolean(mask))
def _masked_fill_with_tensor(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return (
        x.masked_fill_(mask, value.item())
        if value.is_cpu or is_expanded(x)
        else x.copy_(torch.where(mask, value.to(x.dtype), x))
    )


@composes("fill_.Tensor", accepts=lambda x, value: value.dim() == 0 and (value.is_cpu or not is_expanded(x)))
def _fill_with_tensor(x: Tensor, value: Tensor) -> Tensor:
    return x.fill_(value.item()) if value.is_cpu else x.copy_(value.clone())


def _are_whole(*numbers: Number) -> bool:
    return all(isinstance(each, int) for each in numbers)


def range_length(start: Any, end: Any, step: Any) -> int:
    return int(-((start - end) // step) if _are_whole(start, end, step) else math.ceil((end - start) / step))


def _holds(out: Tensor, *shape: int) -> bool:
    return out.numel() == 0 or (out.shape == shape and not is_expanded(out))


def is_range(start: Any, end: Any, step: Any, out: Tensor) -> bool:
    return (
        (is_float(out) or (is_integer(out) and _are_whole(start, end, step)))
        and step != 0
        and math.isfinite(step)
        and 0 <= (end - start) / step < 2**62
        and _holds(out, range_length(start, end, step))
    )


@composes("arange.start_out", accepts=is_range)
def _arange(start: Any, end: Any, step: Any = 1, *, out: Tensor) -> Tensor:
    whole, count = _are_whole(start, end, step), range_length(start, end, step)
    steps = out.new_ones(count, dtype=torch.int64).cumsum(0)
    values = steps.sub_(1) if whole else steps.sub_(1).double()
    return out.resize_(count).copy_(values.mul_(step).add_(start))


@composes("linspace.out", accepts=lambda count, out: is_float(out) and count >= 0 and _holds(out, count))
def _linspace(start: float, end: float, count: int, *, out: Tensor) -> Tensor:
    if count < 2:
        return out.resize_(count).fill_(start)
    places = torch.arange(count, dtype=torch.float64, device=out.device)
    step = (end - start) / (count - 1)
    # Each half from its own end, so that both ends are exact.
    values = torch.where(places < count // 2, places * step + start, end - (count - 1 - places) * step)
    return out.resize_(count).copy_(values)


@composes(
    "logspace.out", accepts=lambda count, base, out: is_float(out) and count >= 0 and _holds(out, count)
)
def _logspace(start: float, end: float, count: int, base: float = 10, *, out: Tensor) -> Tensor:
    exponents = _linspace(start, end, count, out=out.new_empty(count, dtype=torch.float64))
    return out.resize_(count).copy_(exponents.new_full((), base).pow(exponents))


@composes("eye.m_out", accepts=lambda rows, columns: rows >= 0 and columns >= 0)
def _eye(rows: int, columns: int, *, out: Tensor) -> Tensor:
    out.resize_(rows, columns).zero_().diagonal().fill_(1)
    return out


def _offsets(x: Tensor) -> Tensor:
    """How far above the diagonal each element is."""
    return torch.arange(x.size(-1), device=x.device) - torch.arange(x.size(-2), device=x.device)[:, None]


@composes("tril", accepts=lambda x: x.dim() >= 2)
def _tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return x.masked_fill(_offsets(x) > diagonal, 0)


@composes("triu", accepts=lambda x: x.dim() >= 2)
def _triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return x.masked_fill(_offsets(x) < diagonal, 0)
