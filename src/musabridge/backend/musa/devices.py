"""Initialisation, the current device and what each device is."""

import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

from musabridge.backend import _C

Device: TypeAlias = "torch.device | str | int | device | None"

_queued_calls: list[Callable[[], None]] = []
_lock = threading.RLock()


def _lazy_init() -> None:
    with _lock:
        _C.initialize()
        while _queued_calls:
            _queued_calls.pop(0)()


def _lazy_call(callable: Callable[[], None], **kwargs: Any) -> None:
    with _lock:
        _queued_calls.append(callable)
        if is_initialized():
            _lazy_init()


def is_initialized() -> bool:
    return bool(_C.is_initialized())


def _is_in_bad_fork() -> bool:
    return bool(_C.is_in_bad_fork())


def device_count() -> int:
    return int(_C.device_count())


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return int(_C.current_device())


def index_of(given: Device) -> int:
    """The index that an argument names, which is the current device's if it names none."""
    if isinstance(given, device):
        return given.idx
    if isinstance(given, str | torch.device):
        named = torch.device(given)
        if named.type != "musa":
            raise ValueError(f"Expected a musa device, but got: {named}")
        given = named.index
    return current_device() if given is None else given.__index__()


def checked_index(given: Device) -> int:
    index = index_of(given)
    if not 0 <= index < _C.MAX_DEVICES:
        raise ValueError(f"Invalid device index {index}: this process sees {device_count()} GPU(s).")
    return int(_C.checked_device(index))


def set_device(device: Device) -> None:
    if index_of(device) >= 0:
        _C.set_device(checked_index(device))


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous = current_device()
    set_device(index)
    return previous


class device:
    """Selects a device for the duration of a `with` block. A negative index selects none."""

    def __init__(self, device: Device) -> None:
        self.idx = index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _exchange_device(self.idx)

    def __exit__(self, *args: object) -> None:
        _exchange_device(self.prev_idx)


class device_of(device):
    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "musa" else -1)


class _DeviceGuard(device):
    def __init__(self, index: int) -> None:
        super().__init__(index)


def synchronize(device: Device = None) -> None:
    _C.synchronize(checked_index(device))


class _MusaDeviceProperties(SimpleNamespace):
    pass


def get_device_properties(device: Device = None) -> _MusaDeviceProperties:
    return _MusaDeviceProperties(**_C.properties(checked_index(device)))


def get_device_name(device: Device = None) -> str:
    return str(get_device_properties(device).name)


def get_device_capability(device: Device = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def get_arch_list() -> list[str]:
    return sorted({"{}{}".format(*get_device_capability(index)) for index in range(device_count())})


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    return bool(_C.can_access_peer(checked_index(device), checked_index(peer_device)))


def is_tf32_supported() -> bool:
    return is_available() and get_device_capability() >= (2, 2)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_tf32_supported()  # bfloat16 and TF32 came with the same architecture.


def ipc_collect() -> None:
    """Frees what other processes have given back."""
    _C.collect_loans()
