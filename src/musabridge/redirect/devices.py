"""`torch.device`, and the calls that take one."""

from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.compiled import extension
from musabridge.redirect.forwarding import as_musa, translating


def replace_on_device_class(journal: Journal, name: str, value: Any) -> None:
    """`torch.device` is a C type, on which `setattr` is refused."""
    original = vars(torch.device)[name]
    extension().set_device_attribute(name, value)
    journal.on_undo(lambda: extension().set_device_attribute(name, original))


def _parse_to(original: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    device, *rest = original(*args, **kwargs)
    return (as_musa(device), *rest) if device is not None else (None, *rest)


@patch("device")
def _device(journal: Journal) -> None:
    journal.on_undo(extension().redirect_device_constructor())
    journal.wrap(torch._C._nn, "_parse_to", _parse_to)  # Makes its device without the constructor.


@patch("device.type")
def _device_type(journal: Journal) -> None:
    replace_on_device_class(journal, "type", extension().device_type_descriptor())
    journal.on_undo(extension().redirect_device_str())


@patch("factories")
def _factories(journal: Journal) -> None:
    journal.on_undo(extension().redirect_guard())
    journal.on_undo(extension().redirect_factories())


@patch("constructors")
def _constructors(journal: Journal) -> None:
    journal.on_undo(extension().redirect_generator_constructor(torch.Generator))
    journal.on_undo(extension().redirect_stream_constructor(torch.Stream))
    journal.on_undo(extension().redirect_event_constructor(torch.Event))
    journal.wrap(torch.UntypedStorage, "__new__", translating)
