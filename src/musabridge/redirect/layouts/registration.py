"""Gives an operator a kernel in Python. It stays after deactivation, as `musa` tensors do."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from musabridge.redirect.forwarding import musa

Kernel = Callable[..., Any]


@functools.cache
def _library() -> torch.library.Library:
    return torch.library.Library("aten", "IMPL")


@functools.cache
def _known() -> set[str]:
    return set(torch._C._dispatch_get_all_op_names())


@functools.cache
def operator(name: str) -> Any:
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def run_kernel_of(key: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Only for a kernel that leaves all reading and writing of values to other operators."""
    call = functools.partial(operator(name)._op_dk, getattr(torch.DispatchKey, key), *args, **kwargs)
    if (device := kwargs.get("device")) is None or device.type != "musa":
        return call()
    with musa().device(device):
        return call()


def borrowed(key: str, names: str) -> dict[str, Kernel]:
    return {name: functools.partial(run_kernel_of, key, name) for name in names.split()}


def register(key: str, kernels: Mapping[str, Kernel], displaces: bool = False) -> None:
    """Leaves out what the installed torch lacks, and unless told otherwise what the provider has."""
    for name, kernel in kernels.items():
        if f"aten::{name}" in _known() and (
            displaces or not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)
        ):
            _library().impl(name, kernel, key)
