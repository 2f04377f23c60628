"""`torch.save` and `torch.load`. Files say `cuda`, so that they move to and from NVIDIA machines."""

from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.devices import replace_on_device_class
from musabridge.redirect.forwarding import as_musa
from musabridge.redirect.views import truth_for_all

# Just behind the CPU's. Not a whole number, since torch cannot sort two entries of equal priority.
_PRIORITY = 10.5


def _tag(storage: Any) -> str | None:
    return f"cuda:{storage.device.index or 0}" if storage.device.type == "musa" else None


def _restore(storage: Any, location: str) -> Any:
    target = as_musa(location)
    return torch.serialization.default_restore_location(storage, target) if target != location else None


def _reduce(device: torch.device) -> tuple[Any, ...]:
    kind = "cuda" if device.type == "musa" else device.type
    return torch.device, (kind,) if device.index is None else (kind, device.index)


@patch("serialization")
def _serialization(journal: Journal) -> None:
    says_cuda = not truth_for_all()
    entry = (_PRIORITY, _tag if says_cuda else lambda storage: None, _restore)
    registry: list[Any] = torch.serialization._package_registry
    journal.insert(registry, sum(priority < _PRIORITY for priority, *_ in registry), entry)
    if says_cuda:
        replace_on_device_class(journal, "__reduce__", _reduce)
