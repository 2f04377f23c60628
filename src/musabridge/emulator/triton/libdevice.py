"""Triton's `libdevice` for the interpreter, where each of its functions would return None."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from musabridge.patching import Journal

# Those that torch knows by another name, or not at all.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "div_rn": torch.div,
    "dividef": torch.div,
    "exp10": lambda x: 10**x,
    "finitef": torch.isfinite,
    "fma": lambda x, y, z: (x.double() * y + z).to(x.dtype),
    "isfinited": torch.isfinite,
    "llrint": lambda x: x.round().long(),
    "nearbyint": torch.round,
    "rint": torch.round,
    "round": lambda x: (x.double().abs() + 0.5).floor().copysign(x).to(x.dtype),
}
_AS_IN_TORCH = """
    abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor
    fmod hypot isinf isnan lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin sinh sqrt tan tanh
    trunc
""".split()
_FORMULAS |= {name: getattr(torch, name) for name in _AS_IN_TORCH}
# The approximate forms, such as `fast_expf`.
_FORMULAS |= {f"fast_{name.removesuffix('f')}f": formula for name, formula in _FORMULAS.items()}


def _call(tl: Any, name: str, *operands: Any) -> Any:
    from triton.runtime.interpreter import TensorHandle

    if name not in _FORMULAS:
        raise NotImplementedError(
            f"The CPU emulator lacks Triton's libdevice.{name}; use `--emulate nvidia`."
        )
    blocks = [each for each in operands if isinstance(each, tl.tensor)]
    if any(not (each.dtype.is_fp32() or each.dtype.is_fp64() or each.dtype.is_int()) for each in blocks):
        raise TypeError(f"libdevice.{name} takes no 16-bit or 8-bit floats; convert them to float32.")
    values = [
        torch.from_numpy(np.array(each.handle.data))
        if isinstance(each, tl.tensor)
        else torch.tensor(getattr(each, "value", each), device="cpu")
        for each in operands
    ]
    result = _FORMULAS[name](*values).numpy()
    dtype = tl.int1 if result.dtype == bool else getattr(tl, result.dtype.name)
    is_block = any(each.type.is_block() for each in blocks)
    kind = tl.block_type(dtype, list(result.shape)) if is_block else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(result), dtype), kind)


def apply(journal: Journal, tl: Any, module: Any) -> None:
    for name, function in inspect.getmembers(module, inspect.isfunction):
        if function.__module__ == module.__name__:
            journal.replace(module, name, functools.partial(_call, tl, name))
