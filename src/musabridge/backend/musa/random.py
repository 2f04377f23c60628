"""The devices' default generators. Seeding them does not initialise a device."""

import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch

from musabridge.backend import _C
from musabridge.backend.musa.devices import (
    Device,
    checked_index,
    current_device,
    device_count,
    is_initialized,
)

__all__ = [
    "fork_rng",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


@functools.cache
def generators() -> tuple[torch.Generator, ...]:
    """One for every index that a device could have."""
    return tuple(map(_C.default_generator, range(_C.MAX_DEVICES)))


def _current() -> torch.Generator:
    return generators()[current_device() if is_initialized() else 0]


def get_rng_state(device: Device = "musa") -> torch.Tensor:
    return generators()[checked_index(device)].get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = "musa") -> None:
    generators()[checked_index(device)].set_state(new_state.contiguous())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    _current().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in generators():
        generator.manual_seed(int(seed))


def seed() -> None:
    _current().seed()


def seed_all() -> None:
    manual_seed_all(_current().seed())


def initial_seed() -> int:
    return _current().initial_seed()


def fork_rng(
    devices: Iterable[Device] | None = None,
    enabled: bool = True,
    _caller: str = "fork_rng",
    _devices_kw: str = "devices",
    device_type: str = "musa",
) -> AbstractContextManager[Any]:
    return torch.random.fork_rng(devices, enabled, _caller, _devices_kw, device_type)
