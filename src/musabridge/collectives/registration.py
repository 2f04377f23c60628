"""Makes the collectives known to torch, through its own hooks and for the rest of the process."""

import functools
import sys
from collections.abc import Hashable
from typing import Any, Protocol

import torch

from musabridge.collectives import support


class Mccl(Hashable, Protocol):
    """Makes groups on the SDK's MCCL, for a provider that does not register them itself."""

    def lacking(self) -> str | None: ...
    def create(self, group: Any, options: Any) -> Any: ...


class Staging:
    """Nothing is added to torch's dispatcher until a group needs it."""

    def __init__(self, mccl: Mccl | None) -> None:
        self.has_vendors_groups = "mccl" in torch.distributed.Backend.backend_list
        self._mccl, self._has_told = mccl, False
        # Why tensors pass through the host, where the user would not expect it.
        self._cause = None if mccl else "gloo takes no MUSA tensors"
        self._library: Any = None
        if not self.has_vendors_groups:
            torch.distributed.Backend.register_backend("mccl", self._create, True, ["musa"])

    def start(self) -> None:
        if self._library:
            return
        from musabridge.collectives.kernels import KERNELS

        support.load()
        self._library = torch.library.Library("musabridge_staged", "DEF")
        for name, kernel in KERNELS.items():
            self._library.define(str(getattr(torch.ops.c10d, name).default._schema).removeprefix("c10d::"))
            told = kernel if name == "barrier" else functools.partial(self._tell_and_call, kernel)
            self._library.impl(name, told, "CompositeExplicitAutograd")
            torch.ops.musabridge.add_junction(name)

    def _create(self, group: Any, options: Any) -> Any:
        from musabridge.collectives import network

        self._cause = self._mccl.lacking() if self._mccl else "this installation has no MCCL"
        if self._mccl and not self._cause:
            network.check_interface()
            return self._mccl.create(group, options)
        self.start()
        return network.connect(group.store, group.group_rank, group.group_size, group.timeout)

    def _tell_and_call(self, kernel: Any, *args: Any) -> Any:
        if self._cause and not self._has_told:
            self._has_told = True
            sys.stderr.write(
                f"musabridge: {self._cause}, so collectives pass through the host, which is slow\n"
            )
        return kernel(*args)


# One for the process, since a backend cannot be unregistered.
staging = functools.cache(Staging)
