"""Compares a result from the GPU with the CPU's."""

from typing import Any

import torch

# (relative, absolute), before scaling by the size of the result.
TOLERANCES = {
    torch.float64: (1e-7, 1e-7),
    torch.float32: (1e-4, 1e-5),
    torch.float16: (4e-3, 2e-3),
    torch.bfloat16: (3e-2, 2e-2),
}


def difference(actual: Any, expected: Any, dtype: torch.dtype) -> str | None:
    """None if they agree as well as can be expected from inputs of `dtype`."""
    if not isinstance(expected, torch.Tensor):
        both_nan = actual != actual and expected != expected
        return None if actual == expected or both_nan else f"{actual} != {expected}"
    actual, expected = (each.detach().cpu().to_dense() for each in (actual, expected))
    relative = absolute = 0.0
    if expected.is_floating_point() or expected.is_complex():
        relative, absolute = max(TOLERANCES.get(each, (1e-4, 1e-5)) for each in (dtype, actual.real.dtype))
        finite = expected[expected.isfinite()].abs()
        absolute *= max(1, finite.max().item()) if finite.numel() else 1
    try:
        torch.testing.assert_close(
            actual, expected, rtol=relative, atol=absolute, equal_nan=True, check_dtype=False
        )
    except AssertionError as error:
        return str(error)
    return None
