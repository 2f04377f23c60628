"""Many tensors in one launch."""

import copy
import math

import pytest
import torch
from own_kernels.comparing import assert_as_on_cpu

pytestmark = pytest.mark.usefixtures("no_fallback")

# More than one batch, and more than one block for a tensor.
SIZES = [(3, 5), (0,), (), (40_000,), *[(7,)] * 50]


def tensors(dtype=torch.float32):
    return [(torch.rand(size) + 0.5).to(dtype) for size in SIZES]


NUMBERS = [place / 8 - 1.06 for place in range(len(SIZES))]
CALLS = [
    *((name, lambda b, c: ()) for name in "neg abs sign sqrt reciprocal".split()),
    *(
        (name, rest)
        for name in "add sub mul div maximum minimum clamp_min clamp_max".split()
        for rest in (lambda b, c: (b,), lambda b, c: (0.75,), lambda b, c: (NUMBERS,))
    ),
    *((name, lambda b, c: (b[2],)) for name in ("add", "mul", "div")),
    *(
        (name, rest)
        for name in ("addcmul", "addcdiv")
        for rest in (lambda b, c: (b, c, -2), lambda b, c: (b, c, NUMBERS))
    ),
    *(("lerp", rest) for rest in (lambda b, c: (b, c), lambda b, c: (b, 0.25), lambda b, c: (b, NUMBERS))),
]


@pytest.mark.parametrize(("name", "rest"), CALLS)
def test_each_form(name, rest, launches):
    def both_forms(a, b, c):
        results = getattr(torch, f"_foreach_{name}")(a, *rest(b, c))
        getattr(torch, f"_foreach_{name}_")(a, *rest(b, c))
        assert all(each._version for each in a if each.numel())
        return results, a

    assert_as_on_cpu(both_forms, tensors(), tensors(), tensors())
    assert launches == ["foreach.arithmetic"] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_factors_copies_and_norms(dtype, launches):
    def calls(a, b):
        full = [each for each in a if each.numel()]
        norms = [torch._foreach_norm(full, order) for order in (1, 2, math.inf)]
        sums = torch._foreach_sub(a, b, alpha=0.5), torch._foreach_add(a, b[2], alpha=2)
        torch._foreach_copy_(a, b), torch._foreach_zero_(b)
        return norms, sums, a, b

    assert_as_on_cpu(calls, tensors(dtype), tensors(dtype))
    assert launches.count("foreach.arithmetic") == 4 and launches.count("foreach.norm_parts") == 3


def test_unlike_tensors_go_one_by_one(launches):
    a, b = tensors(), tensors()
    assert_as_on_cpu(torch._foreach_add, a, [b[0].T.contiguous().T, *b[1:]])
    assert_as_on_cpu(torch._foreach_add, a, [b[0].double(), *b[1:]])
    assert_as_on_cpu(lambda a: torch._foreach_mul([each.long() for each in a], 0.5), a)
    assert not launches


OPTIMIZERS = [
    (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True}),
    (torch.optim.AdamW, {"maximize": True}),
    (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (torch.optim.SGD, {}),
]


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
@pytest.mark.parametrize("form", ["fused", "foreach"])
def test_optimizers_follow_the_plain_ones(kind, options, form, launches):
    start, gradients = tensors(), [tensors() for _ in range(3)]

    def trained(device, **how):
        parameters = [each.to(device).requires_grad_() for each in copy.deepcopy(start)]
        optimizer = kind(parameters, lr=0.1, **options, **how)
        for step in gradients:
            for parameter, gradient in zip(parameters, step, strict=True):
                parameter.grad = gradient.to(device) - 1
            optimizer.step()
        return [each.detach().cpu() for each in parameters]

    torch.testing.assert_close(trained("cuda", **{form: True}), trained("cpu", foreach=False))
    assert launches and sum(each.startswith("optimizers") for each in launches) == 3 * (form == "fused")
