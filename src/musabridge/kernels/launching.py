"""Starts a kernel. Its fields travel as 8-byte words, in the order of its struct: see csrc/launch.muh."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.core.architectures import architecture_for
from musabridge.core.errors import MusabridgeError
from musabridge.kernels.families import LIBRARY, Family
from musabridge.routing import Kind
from musabridge.routing.composed.forms import TARGETS
from musabridge.routing.composed.registry import CALLER

# In the order of `Type` in csrc/array.muh, as is `kTypes` in routing/csrc/launching.h.
DTYPES = (
    *(torch.float32, torch.float16, torch.bfloat16, torch.float64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.complex64, torch.complex128),
)
MAX_RANK = 8
# The threads that share a row, in the kernels that include csrc/lanes.muh.
LANES = 32
# Stands among the fields for the place where a kernel reports a bad index.
CHECK = ...
_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}


@functools.cache
def architectures() -> list[str]:
    musa = vars(torch)["musa"]
    return sorted(
        {architecture_for(musa.get_device_capability(card)).name for card in range(musa.device_count())}
    )


def is_available(family: Family) -> bool:
    return bool(architectures()) and family.is_available(architectures())


def viewed(x: Tensor, shape: Sequence[int], strides: Sequence[int]) -> slice:
    """Like `as_strided`, but only as a kernel's field.

    It returns a `slice`, which is the cheapest triple that cannot be taken for another kind of field.
    """
    return slice(x, shape, strides)


def address(x: Tensor | None) -> slice | int:
    """A field that is only a pointer. Unlike the number from `data_ptr`, it lets the call have a plan."""
    return 0 if x is None else slice(x, None, None)


def launch(family: Family, name: str, dtype: torch.dtype, count: int, *fields: Any, run: int = 1) -> None:
    """On the current stream. A field is a tensor or None, a number, CHECK, or a list or tuple of fields."""
    if count == 0:
        return
    router = CALLER.get()
    assert router.stream
    if error := router.compiled.launch(
        _function(family, name), _CODES[dtype], count, run, router.stream(), fields
    ):
        raise RuntimeError(f"MUSA error: {error}, in musabridge's kernel {family.name}.{name}")


@functools.cache
def _function(family: Family, name: str) -> int:
    path = family.build(architectures()) / LIBRARY
    try:
        function = getattr(ctypes.CDLL(str(path)), f"musabridge_{name}")
    except OSError as error:
        raise MusabridgeError(
            f"The {family.name} kernels do not load: {error}",
            f"Check the SDK with `musabridge doctor`, or delete {path.parent} to rebuild them.",
        ) from None
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def offered(shape: Sequence[int], dtype: torch.dtype, is_elementwise: bool = False) -> Tensor | None:
    """The caller's own tensor for the result, where the kernel can write straight to it."""
    targets = TARGETS.get()
    return targets.offer(tuple(shape), dtype, is_elementwise) if targets else None


def result(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Channels-last if `like` is, as on CUDA."""
    if (given := offered(shape, like.dtype)) is not None:
        return given
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format(like))


def uploaded(numbers: Sequence[Any], beside: Tensor) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device="cpu").to(beside.device, non_blocking=True)


def memory_format(x: Tensor) -> torch.memory_format:
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    is_last = last is not None and not x.is_contiguous() and x.is_contiguous(memory_format=last)
    return last if last is not None and is_last else torch.contiguous_format


def kind_of(dtype: torch.dtype) -> Kind:
    return Kind.COMPLEX if dtype.is_complex else Kind.REAL if dtype.is_floating_point else Kind.INTEGER


def summed_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which to sum `dtype`.

    Atomics work only on these types, and a 16-bit sum would stop growing.
    """
    return (
        torch.promote_types(dtype, torch.float32)
        if dtype.is_floating_point or dtype.is_complex
        else torch.int64
    )


def ordered_run(colliding: int) -> int:
    """The `run` for a kernel with atomics, in which `colliding` neighbouring items may add to one place."""
    return max(colliding, 1) if torch.are_deterministic_algorithms_enabled() else 1
