"""Makes `mccl` known to torch.distributed, and gives gloo what torch expects of a GPU's backend."""

import datetime
import warnings
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

from musabridge.backend.distributed.kernels import KERNELS, coalesced, finished_work

_library = torch.library.Library("c10d", "IMPL")
_Group: Any = c10d.ProcessGroup
_own_start, _own_end = _Group._start_coalescing, _Group._end_coalescing


def register() -> None:
    torch.distributed.Backend.register_backend("mccl", _create_gloo, devices=["musa"])
    vars(torch.distributed)["is_mccl_available"] = torch.distributed.is_gloo_available
    # A group that is bound to a device is split as NCCL's are: torch copies its options, and tells it of each
    # new group that this rank is not in.
    gloo: Any = c10d.ProcessGroupGloo
    gloo._Options.__deepcopy__ = _copy_options
    gloo.perform_nocolor_split = lambda self, device: None
    _Group._start_coalescing, _Group._end_coalescing = _start_coalescing, _end_coalescing
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # These displace torch's, which would hand gloo device memory.
        for name, kernel in KERNELS.items():
            _library.impl(name, kernel, "PrivateUse1")
        _library.impl("allreduce_", KERNELS["allreduce_"], "SparsePrivateUse1")


def _create_gloo(store: Any, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    return c10d.ProcessGroupGloo(store, rank, size, timeout=timeout)


def _copy_options(options: Any, memo: Any) -> Any:
    copy = type(options)()
    copy._devices, copy._threads, copy._timeout = options._devices, options._threads, options._timeout
    return copy


def _start_coalescing(group: Any, device: torch.device) -> None:
    if torch.device(device).type != "musa":
        return _own_start(group, device)  # type: ignore[no-any-return]
    coalesced.works = []


def _end_coalescing(group: Any, device: torch.device) -> Any:
    if torch.device(device).type != "musa":
        return _own_end(group, device)
    for work in vars(coalesced).pop("works", []):
        c10d.Work.unbox(work).wait()
    return c10d.Work.unbox(finished_work([]))
