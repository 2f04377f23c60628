"""Mixed precision. torch keeps autocast's state for each device type, so `cuda` must become `musa`."""

from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.compiled import extension
from musabridge.redirect.forwarding import as_musa, musa, translating

# Each function means CUDA by default when it gets this many arguments. -1 says that it never does.
_STATE_FUNCTIONS = {
    "is_autocast_enabled": 0,
    "set_autocast_enabled": 1,
    "get_autocast_dtype": -1,
    "set_autocast_dtype": -1,
}


def _new_autocast(
    original: Callable[..., None],
    self: Any,
    device_type: str,
    dtype: torch.dtype | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> None:
    # Programs autocast to a wide type to keep a part exact. torch allows that only on CUDA, and elsewhere
    # switches autocast off.
    widens = as_musa(device_type) == "musa" and dtype in (torch.float32, torch.float64)
    original(self, as_musa(device_type), torch.float16 if widens else dtype, enabled, cache_enabled)
    if widens:
        self.fast_dtype = dtype
    # torch does not use this module again, and it would keep the object from being copied or pickled.
    vars(self).pop("custom_device_mod", None)


@patch("autocast")
def _autocast(journal: Journal) -> None:
    for name, implicit in _STATE_FUNCTIONS.items():
        journal.replace(torch, name, extension().with_device_type_redirected(getattr(torch, name), implicit))
        # TorchScript knows torch's functions by identity.
        journal.set_item(torch.jit._builtins._get_builtin_table(), id(getattr(torch, name)), f"aten::{name}")
    journal.replace(torch, "get_autocast_gpu_dtype", lambda: torch.get_autocast_dtype("musa"))
    journal.replace(torch, "set_autocast_gpu_dtype", lambda dtype: torch.set_autocast_dtype("musa", dtype))
    journal.wrap(torch.amp.autocast_mode.autocast, "__init__", _new_autocast)
    journal.wrap(torch.amp, "custom_fwd", translating)


@patch("GradScaler")
def _grad_scaler(journal: Journal) -> None:
    journal.replace(torch.cuda.amp, "amp_definitely_not_available", lambda: not musa().is_available())
    journal.wrap(
        torch.amp.grad_scaler.GradScaler,
        "__init__",
        lambda original, self, device="cuda", *args, **kwargs: translating(
            original, self, device, *args, **kwargs
        ),
    )
