"""`torch.musa` on our backend, with torch_musa's names and signatures."""

# ruff: noqa: F401, F403
from typing import Any

import torch

from musabridge.backend import _C
from musabridge.backend.musa import amp, graphs, mccl, memory, random
from musabridge.backend.musa.absent import ABSENT
from musabridge.backend.musa.amp import amp_definitely_not_available, get_amp_supported_dtype
from musabridge.backend.musa.devices import (
    _DeviceGuard,
    _exchange_device,
    _is_in_bad_fork,
    _lazy_call,
    _lazy_init,
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_arch_list,
    get_device_capability,
    get_device_name,
    get_device_properties,
    ipc_collect,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_tf32_supported,
    set_device,
    synchronize,
)
from musabridge.backend.musa.graphs import *
from musabridge.backend.musa.history import _dump_snapshot, _record_memory_history
from musabridge.backend.musa.memory import *
from musabridge.backend.musa.pools import *
from musabridge.backend.musa.random import *
from musabridge.backend.musa.runtime import musart
from musabridge.backend.musa.streams import (
    Event,
    ExternalStream,
    Stream,
    StreamContext,
    _set_stream_by_id,
    _sleep,
    current_stream,
    default_stream,
    set_stream,
    stream,
)
from musabridge.core.legacy_types import legacy_types

OutOfMemoryError = torch.OutOfMemoryError
has_half = True
_maybe_exchange_device = _exchange_device
_musa_getCurrentRawStream = _C.raw_stream
globals().update(ABSENT, **legacy_types("torch.musa"))


def __getattr__(name: str) -> Any:
    if name == "default_generators":
        return random.generators()[: device_count()]
    if name == "_initialized":
        return is_initialized()
    raise AttributeError(f"module 'torch.musa' has no attribute {name!r}")
