"""Starts the staging for gloo's groups, and gives our groups what torch does for NCCL's."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.collectives.registration import Mccl, staging
from musabridge.patching import Journal, Patch


def _if_staged(name: str, original: Callable[..., Any], group: Any, device: Any) -> Any:
    if torch.device(device).type != "musa" or group._get_backend(torch.device(device)).name() != "gloo":
        return original(group, device)
    from musabridge.collectives import kernels

    return getattr(kernels, name)()


def _apply(own_mccl: Mccl | None, journal: Journal) -> None:
    if not torch.distributed.is_available():
        return
    from torch._C import _distributed_c10d as c10d

    own = staging(own_mccl)

    def register(
        original: Callable[..., None], group: Any, device: Any, backend_type: Any, backend: Any = None
    ) -> None:
        original(group, device, backend_type, backend)
        if device.type != "musa":
            return
        if backend_type == c10d.ProcessGroup.BackendType.GLOO:
            own.start()
        # torch connects a backend eagerly only if it can split. Ours must connect now too, because batched
        # sends among only some of the ranks rely on that.
        elif own_mccl and backend and group.bound_device_id:
            getattr(backend, "wrapped_pg", backend).eager_connect_single_device(group.bound_device_id)

    journal.wrap(c10d.ProcessGroup, "_register_backend", register)
    # torch calls this on a group that is bound to a device, for each new group that this rank is not in.
    journal.add(c10d.ProcessGroupGloo, "perform_nocolor_split", lambda self, device: None)
    if not own.has_vendors_groups:
        journal.add(torch.distributed, "is_mccl_available", torch.distributed.is_gloo_available)
        for name in ("start_coalescing", "end_coalescing"):
            journal.wrap(c10d.ProcessGroup, f"_{name}", functools.partial(_if_staged, name))


def mccl(own_mccl: Mccl | None) -> Patch:
    return Patch("mccl", functools.partial(_apply, own_mccl), "torch")
