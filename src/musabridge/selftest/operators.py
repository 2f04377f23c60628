"""Compares operators and their gradients with the CPU's, in each dtype, contiguous and not."""

from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import musabridge
from musabridge.selftest.check import Check, expect
from musabridge.selftest.comparison import difference
from musabridge.selftest.expressions import EXPRESSIONS, Expression

_SHAPE = torch.Size((2, 4, 5, 6))
_COMMON = (torch.float32, torch.float16, torch.int64)
# Our backend promises every dtype that the CPU has. torch_musa does not.
_RARE = (torch.float64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def _dtypes() -> list[torch.dtype]:
    has_bfloat16 = vars(torch)["musa"].is_bf16_supported()
    is_ours = musabridge.status()["provider"] in ("sdk", "emulator")
    return [*_COMMON, *([torch.bfloat16] if has_bfloat16 else []), *(_RARE if is_ours else ())]


def _operand(seed: int, dtype: torch.dtype) -> torch.Tensor:
    """Distinct numbers that every dtype holds exactly. None lies where an operator jumps, as `floor` does."""
    half = _SHAPE.numel() // 2
    whole = torch.randperm(2 * half, generator=torch.Generator().manual_seed(seed)).view(_SHAPE) - half
    if dtype.is_floating_point:
        return ((whole + 0.5) / 64).to(dtype)
    return whole > 0 if dtype == torch.bool else (whole + (whole >= 0)).to(dtype)


def _evaluate(expression: Expression, dtype: torch.dtype, device: str, is_strided: bool) -> list[Any]:
    """The results, then the gradients."""
    operands = [_operand(seed, dtype).to(device) for seed in (1, 2)]
    if is_strided:
        operands = [each.transpose(1, 3).contiguous().transpose(1, 3) for each in operands]
    results = tree_leaves(expression(*(each.requires_grad_(dtype.is_floating_point) for each in operands)))
    outputs = [each for each in results if each.requires_grad]
    if not outputs:
        return results
    weights = [(torch.arange(each.numel()) % 7 / 4 - 0.5).view(each.shape).to(each) for each in outputs]
    try:
        return [*results, *torch.autograd.grad(outputs, operands, weights, materialize_grads=True)]
    except RuntimeError as error:
        if "derivative for" not in str(error):
            raise
        return results


def _problem(expression: Expression, dtype: torch.dtype, is_strided: bool, expected: list[Any]) -> str | None:
    try:
        actual = [each.cpu() for each in _evaluate(expression, dtype, "musa", is_strided)]
    except RuntimeError as error:
        return str(error)
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.dtype != wanted.dtype:
            return f"result {index} is {got.dtype}, not {wanted.dtype}"
        problem = difference(got, wanted, dtype)
        # Where the CPU itself rounds badly, the exact answer decides.
        if problem and dtype.is_floating_point:
            problem = difference(got, _evaluate(expression, torch.float64, "cpu", False)[index], dtype)
        if problem:
            return f"result {index}: {problem}"
    return None


def _sweep(expression: Expression) -> None:
    problems = []
    for dtype in _dtypes():
        try:
            expected = _evaluate(expression, dtype, "cpu", is_strided=False)
        except (RuntimeError, TypeError):
            if dtype == torch.float32:
                raise
            continue
        for is_strided in (False, True):
            if problem := _problem(expression, dtype, is_strided, expected):
                problems.append(f"{dtype}{', strided' * is_strided}: {' '.join(problem.split())[:240]}")
                break
    expect(not problems, "\n".join(problems))


def checks() -> dict[str, Check]:
    return {name: partial(_sweep, expression) for name, expression in EXPRESSIONS.items()}
