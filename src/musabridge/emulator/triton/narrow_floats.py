"""Makes Triton's interpreter right for bfloat16 and the 8-bit floats.

NumPy has none of them, so the interpreter keeps their bits in integers. It then adds and multiplies those
integers, and its conversions truncate where a GPU rounds.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from musabridge.patching import Journal

# By Triton's names.
_DTYPES = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}
# The builder's methods that compute. The others only move bits.
_ARITHMETIC = ("binary_op", "unary_op", "create_clampf", "create_fma", "create_dot")


def _converted(data: Any, source: Any, target: Any) -> Any:
    """The bits of the nearest values. As on a GPU, 8-bit floats saturate."""
    source, target = _DTYPES[source.name], _DTYPES[target.name]
    values = torch.from_numpy(np.array(data).reshape(-1).view(np.uint8)).view(source).double()
    if target.itemsize == 1:
        values = values.clamp(torch.finfo(target).min, torch.finfo(target).max)
    return values.to(target).view(torch.uint8).numpy().view(f"u{target.itemsize}").reshape(np.shape(data))


def _convert(original: Callable[..., Any], data: Any, source: Any, target: Any, rounding: Any) -> Any:
    if {source.name, target.name} <= _DTYPES.keys() and getattr(rounding, "name", None) != "RTZ":
        return _converted(data, source, target)
    return original(data, source, target, rounding)


def apply(journal: Journal, interpreter: Any) -> None:
    tl, handle, builder = interpreter.tl, interpreter.TensorHandle, interpreter.InterpreterBuilder

    def is_narrow(value: Any) -> bool:
        # A comparison's result keeps its operands' type, but holds booleans.
        return (
            isinstance(value, handle) and value.dtype.scalar == tl.bfloat16 and value.data.dtype == np.uint16
        )

    def widened(value: Any) -> Any:
        if not is_narrow(value):
            return value
        return handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def narrowed(data: Any) -> Any:
        return handle(_converted(np.asarray(data, np.float32), tl.float32, tl.bfloat16), tl.bfloat16)

    def in_float32(name: str, original: Callable[..., Any], *args: Any) -> Any:
        if not any(map(is_narrow, args)):
            return original(*args)
        result = original(*map(widened, args))
        keeps_type = name == "create_dot" or result.data.dtype == bool
        return result if keeps_type else narrowed(result.data)

    def total(original: Callable[..., Any], reduction: Any, x: Any) -> Any:
        if not is_narrow(x.handle):
            return original(reduction, x)
        wide = np.sum(widened(x.handle).data, axis=reduction.axis, keepdims=reduction.keep_dims)
        return reduction.to_tensor(narrowed(wide).data, tl.bfloat16)

    journal.wrap(interpreter, "_convert_float", _convert)
    for name in _ARITHMETIC:
        journal.wrap(builder, name, functools.partial(in_float32, name))
    journal.wrap(interpreter.ReduceOps, "sum", total)
    journal.add(builder, "get_bf16", lambda _, value: narrowed([value]))
