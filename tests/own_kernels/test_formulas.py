"""Every row of the tables, over the whole range of its arguments."""

import itertools
from math import inf, nan

import pytest
import torch
from own_kernels.comparing import assert_as_on_cpu

from musabridge.kernels import formulas

pytestmark = pytest.mark.usefixtures("no_fallback")

ORDINARY = [0.013, 0.3, 0.5, 0.77, 1.0, 1.7, 2.0, 3.3, 7.5, 12.9, 13.1, 19.9, 21.0, 33.3]
REALS = torch.tensor([*ORDINARY, *(-x for x in ORDINARY), 0.0, -0.0, inf, -inf, nan], dtype=torch.float64)
DEGREES = torch.tensor([-1.0, 0, 1, 2, 5, 12, 70], dtype=torch.float64)
# Where torch's own functions are exact to no more than this.
ROUGH = {
    "special_bessel_j0": 1e-6,
    "special_bessel_y0": 1e-6,
    "special_bessel_y1": 1e-6,
    "special_bessel_j1": 1e-6,
    "special_airy_ai": 1e-6,
    "polygamma": 1e-8,
    "igamma": 1e-8,
    "special_zeta": 1e-8,
    "igammac": 1e-8,
}


def operators(*tables):
    return [name for table in tables for row in table.formulas for name in row.operators.split()]


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def arguments(name, values):
    tensors = [each for each in overload(name)._schema.arguments if str(each.type) == "Tensor"]
    return torch.meshgrid(*[values] * len(tensors), indexing="ij")


def real_calls(name):
    finite = REALS[REALS.isfinite()]
    if name == "polygamma":
        return [(order, REALS[(REALS > 0) | (REALS.frac().abs() > 0.01)]) for order in (0, 1, 2, 5)]
    if "polynomial" in name:
        return [(finite[:, None] / 8, DEGREES), (finite[:, None], DEGREES[:-1])]
    if "shrink" in name:
        return [(*arguments(name, REALS[:-1]), 0.5)]
    return [(REALS,)] if name in ("round.decimals", "frexp") else [arguments(name, REALS)]


@pytest.mark.parametrize("name", operators(formulas.REAL, formulas.SPECIAL, formulas.BESSEL))
def test_real_rows(name):
    function = {"round.decimals": lambda x: (x.round(decimals=1), x.round(decimals=-1)), "frexp": torch.frexp}
    tolerance = ROUGH.get(name, 1e-10)
    for call in real_calls(name):
        assert_as_on_cpu(function.get(name) or overload(name), *call, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", operators(formulas.INTEGER))
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integer_rows(name, dtype):
    values = torch.tensor([0, 1, -1, 2, 7, 8, -12, 15, 16, 31, 32, 63, 64, 100, 30000]).to(dtype)
    assert_as_on_cpu(overload(name), *((values, 3) if name.endswith("Scalar") else arguments(name, values)))


@pytest.mark.parametrize("name", operators(formulas.COMPLEX, formulas.COMPLEX_FUNCTIONS))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_complex_rows(name, dtype):
    """Both sides of each branch cut are among the values."""
    parts = torch.tensor([0.0, -0.0, 0.3, -0.7, 2.5, -1.6, 1e-4], dtype=dtype)
    values = torch.complex(*torch.cartesian_prod(parts, parts).unbind(1))
    values = values[values != 0]
    given = arguments(
        name,
        parts
        if name in ("complex", "polar")
        else values[::5]
        if "addc" in name or "lerp" in name
        else values,
    )
    tolerance = 1000 * torch.finfo(dtype).eps
    assert_as_on_cpu(
        overload(name), *given, *[0.5 - 2j] * name.endswith("Scalar"), rtol=tolerance, atol=tolerance
    )


def test_operands_are_promoted_and_broadcast_as_torch_does():
    kinds = torch.int32, torch.float16, torch.float32, torch.float64
    for first, second, shape in itertools.product(kinds, kinds, ((), (3, 1))):
        a, b = torch.arange(1, 9).view(2, 1, 4).to(first).transpose(0, 2), torch.full(shape, 2).to(second)
        assert_as_on_cpu(torch.atan2, a, b)
    assert_as_on_cpu(
        lambda z: (z * 2, 1j - z, z / torch.tensor(2.0), z + z.real.double()), torch.randn(3) * 1j
    )


def test_results_go_straight_to_their_target_only_where_that_is_safe():
    def calls(x):
        whole, narrow = x.clone(), torch.empty_like(x, dtype=torch.float16)
        torch.hypot(whole[:4], whole[4:], out=whole[:4])
        return (
            whole,
            x.clone()[::2].erfc_(),
            torch.erfc(x, out=narrow),
            torch.hypot(x, x[:1], out=x.new_empty(0)),
        )

    assert_as_on_cpu(calls, torch.randn(8))
    x = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.erfc(x, out=x[:1].expand(4))


@pytest.mark.parametrize("length", [1, 128, 129, 20_000])
def test_scans_and_reductions_of_several_pieces(length):
    x = torch.randn(2, length, 3, dtype=torch.float64).round(decimals=1)
    x[0, length // 2, 0] = nan
    assert_as_on_cpu(lambda x: (x.cummax(1), x.cummin(1), x[1].long().cummax(0), x[1].logcumsumexp(0)), x)
    z = torch.polar(torch.ones_like(x[1]), x[1])
    assert_as_on_cpu(lambda z: (z.sum(0), z.mean(), z.prod(0, True), z.cumsum(0), z.cumprod(0)), z)
