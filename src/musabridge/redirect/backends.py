"""`torch.backends.cuda` and `cudnn`. Their flags are kept by torch in every build."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core import capabilities
from musabridge.patching import Journal, patch
from musabridge.redirect.views import caller_sees_cuda

# The cuDNN that goes with the declared CUDA toolkit.
_CUDNN_VERSION = 90100
_TF32_SETTERS = {
    "_set_cublas_allow_tf32": "matmul",
    "_set_float32_matmul_precision": "matmul",
    "_set_cudnn_allow_tf32": "conv",
}


@patch("cudnn")
def _cudnn(journal: Journal) -> None:
    cudnn = torch.backends.cudnn
    journal.add(cudnn, "is_available", lambda: caller_sees_cuda())
    journal.add(cudnn, "version", lambda: _CUDNN_VERSION if caller_sees_cuda() else None)


@patch("cufft", optional=True)
def _plan_cache(journal: Journal) -> None:
    """cuFFT's plan cache. We keep no plans in it, so it is empty at any capacity."""
    for name, value in {"size": property(lambda _: 0), "max_size": 0, "clear": lambda _: None}.items():
        journal.add(torch.backends.cuda.cuFFTPlanCache, name, value)


def _allows_tf32(operation: str) -> bool:
    if getter := getattr(torch._C, "_get_fp32_precision_getter", None):  # From torch 2.9 on.
        return bool(getter("cuda", operation) == "tf32")
    return torch._C._get_cublas_allow_tf32() if operation == "matmul" else torch._C._get_cudnn_allow_tf32()


def _copy_tf32_flags(*operations: str) -> None:
    """Copies torch's flags for `operations` to torch_musa's. The program may have set the others itself."""
    backends: Any = torch.backends
    # From torch_musa 2.9.1 on, products have a flag of their own.
    products = backends.musa.matmul if hasattr(backends, "musa") else None
    if products and "matmul" in operations:
        products.allow_tf32 = _allows_tf32("matmul")
    allows_products = products.allow_tf32 if products else _allows_tf32("matmul")
    if not all(map(_allows_tf32, operations)):
        backends.mudnn.allow_tf32 = False
    # As on our backend, convolutions need both flags. cuDNN's flag alone is not a choice, because it is on by
    # default.
    elif operations and allows_products and _allows_tf32("conv"):
        backends.mudnn.allow_tf32 = True


def _set_and_copy(operation: str, original: Callable[..., None], *args: Any) -> None:
    original(*args)
    _copy_tf32_flags(operation)


def _set_precision(original: Callable[..., None], backend: str, operation: str, precision: str) -> None:
    before = {each: _allows_tf32(each) for each in ("matmul", "conv")}
    original(backend, operation, precision)
    named = operation if backend == "cuda" else None
    _copy_tf32_flags(*(each for each in before if each == named or before[each] != _allows_tf32(each)))


@patch("tf32")
def _tf32(journal: Journal) -> None:
    """torch_musa has its own TF32 flags, and muDNN's is on by default. Our backend reads torch's flags."""
    backends: Any = torch.backends
    if not (capabilities.current().has_tf32_flags and hasattr(backends, "mudnn")):
        return
    for owner in (backends.mudnn, *([backends.musa.matmul] if hasattr(backends, "musa") else [])):
        journal.on_undo(functools.partial(setattr, owner, "allow_tf32", owner.allow_tf32))
    if hasattr(backends, "musa") and backends.musa.matmul.allow_tf32:  # It is on only if the user asked.
        backends.cuda.matmul.allow_tf32 = True
    for name, operation in _TF32_SETTERS.items():
        journal.wrap(torch._C, name, functools.partial(_set_and_copy, operation))
    # `cudnn.allow_tf32` captured its setter when torch was imported, so it needs its own wrapper.
    journal.wrap(vars(type(backends.cudnn))["allow_tf32"], "setter", functools.partial(_set_and_copy, "conv"))
    if hasattr(torch._C, "_set_fp32_precision_setter"):
        journal.wrap(torch._C, "_set_fp32_precision_setter", _set_precision)
    _copy_tf32_flags("matmul", "conv")
