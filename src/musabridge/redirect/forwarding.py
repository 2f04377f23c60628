"""Forwarding from `torch.cuda` to the provider's `torch.musa`."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal


def musa() -> Any:
    """The provider. Only names that torch_musa has may be used on it."""
    return vars(torch)["musa"]


def as_musa(argument: Any) -> Any:
    """A device name or device with `cuda` changed to `musa`. Anything else is returned as it is."""
    if isinstance(argument, str) and argument.partition(":")[0] == "cuda":
        return "musa" + argument.removeprefix("cuda")
    if isinstance(argument, torch.device) and argument.type == "cuda":  # Made before activation, or by C++.
        return torch.device("musa", argument.index)
    if isinstance(argument, torch.cuda.device):  # A provider knows only its own class of that name.
        return argument.idx
    return argument


def device_index(device: Any) -> int:
    """The index that an argument names, which is the current device's if it names none."""
    return torch.cuda._get_device_index(device, optional=True)


def translating(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A wrapper for `Journal.wrap` that passes every argument through `as_musa`."""
    return original(*map(as_musa, args), **{name: as_musa(value) for name, value in kwargs.items()})


def provide(journal: Journal, name: str, value: Any) -> None:
    """Replace a name of `torch.cuda`, there and in each of its submodules that has the same object."""
    original = getattr(torch.cuda, name)
    if isinstance(value, type(provide)) and callable(original) and not isinstance(original, type):
        functools.update_wrapper(value, original, ("__module__", "__name__", "__qualname__", "__doc__"), ())
    for module_name in _MODULES:
        module = sys.modules[module_name]
        if vars(module).get(name) is original:
            journal.replace(module, name, value)


def forward(journal: Journal, *names: str) -> None:
    """Send these functions to their namesakes, which are looked up when they are called."""
    for name in names:
        provide(journal, name, forwarder(name))


def forwarder(name: str) -> Callable[..., Any]:
    provider = musa()

    def forwarded(*args: Any, **kwargs: Any) -> Any:
        function = getattr(provider, name)
        return translating(function, *args, **kwargs) if args or kwargs else function()

    return forwarded


_MODULES = [f"torch.cuda{suffix}" for suffix in ("", "._utils", ".graphs", ".memory", ".random", ".streams")]
