"""torch.amp, with the device filled in."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.backend.musa.devices import is_available


class autocast(torch.amp.autocast_mode.autocast):
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("musa", dtype, enabled, cache_enabled)


class GradScaler(torch.amp.grad_scaler.GradScaler):
    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        super().__init__("musa", init_scale, growth_factor, backoff_factor, growth_interval, enabled)


def custom_fwd(fwd: Callable[..., Any] | None = None, cast_inputs: torch.dtype | None = None) -> Any:
    decorate = functools.partial(
        torch.amp.autocast_mode.custom_fwd, device_type="musa", cast_inputs=cast_inputs
    )
    return decorate if fwd is None else decorate(fwd)


def custom_bwd(bwd: Callable[..., Any]) -> Any:
    return torch.amp.autocast_mode.custom_bwd(bwd, device_type="musa")


def amp_definitely_not_available() -> bool:
    return not is_available()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]
