"""The `mccl` backend: csrc/distributed/Register.cpp. Its groups are those of musabridge's own backend."""

import datetime
from types import SimpleNamespace
from typing import Any

import torch

from musabridge import emulator
from musabridge.backend.mccl import Mccl
from musabridge.collectives import network

_MCCL = Mccl(emulator.sdk("cpu"))


class _AnyGroup(type):
    def __instancecheck__(cls, backend: Any) -> bool:
        return type(backend).__name__ == cls.__name__


class ProcessGroupMCCL(metaclass=_AnyGroup):
    """Stands for the class, which is not compiled until a group is made."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self._timeout = datetime.timedelta(minutes=10)

    def __new__(cls, store: Any, rank: int, size: int, options: Any = None) -> Any:
        group = SimpleNamespace(store=store, group_rank=rank, group_size=size, group_id="unnamed")
        group.timeout, group.global_ranks_in_group = (options or cls.Options())._timeout, []
        return _create(group, options)


def _create(group: Any, options: Any) -> Any:
    network.check_interface()
    return _MCCL.create(group, options)


def register() -> None:
    torch.distributed.Backend.register_backend("mccl", _create, True, ["musa"])
    vars(torch.distributed)["ProcessGroupMCCL"] = ProcessGroupMCCL
