"""The interface that NCCL's variables ask for, and the gloo that carries an `mccl` group over it."""

import contextlib
import datetime
import os
import re
import socket
from typing import Any

from torch._C import _distributed_c10d as c10d

from musabridge.core import twins
from musabridge.core.errors import MusabridgeError


def matching(pattern: str, interfaces: list[str]) -> list[str]:
    """NCCL's form: beginnings of names; whole names after `=`; all the others after `^`."""
    words = re.sub(r":\d+", "", pattern).removeprefix("^")  # A port may follow each name.
    entries = tuple(filter(None, words.removeprefix("=").split(",")))
    return [
        name
        for name in interfaces
        if (name in entries if words.startswith("=") else name.startswith(entries)) != pattern.startswith("^")
    ]


def check_interface() -> None:
    """MCCL itself would say only "system error", and not before the first collective."""
    pattern = os.environ.get(twins.SOCKET_INTERFACE.name)
    if pattern and not matching(pattern, _interfaces()):
        raise _none_matches(pattern)


def connect(store: Any, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    kind: Any = c10d.ProcessGroupGloo
    if pattern := os.environ.get(twins.SOCKET_INTERFACE.name):
        options = kind._Options()
        interface, device = _choose(pattern)
        options._devices, options._timeout = [device], timeout
        gloo = kind(store, rank, size, options)
    else:
        interface = os.environ.get("GLOO_SOCKET_IFNAME", "the host name's interface")
        gloo = kind(store, rank, size, timeout=timeout)
    if os.environ.get(twins.DEBUG.name, "").upper() in ("INFO", "TRACE"):
        print(f"MCCL INFO rank {rank} of {size} passes through the host, over {interface}", flush=True)
    return gloo


def _choose(pattern: str) -> tuple[str, Any]:
    for name in matching(pattern, _interfaces()):
        with contextlib.suppress(RuntimeError):  # It has no address, so NCCL would pass over it too.
            return name, c10d.ProcessGroupGloo.create_device(interface=name)
    raise _none_matches(pattern)


def _interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex()]


def _none_matches(pattern: str) -> MusabridgeError:
    twin = twins.SOCKET_INTERFACE
    return MusabridgeError(
        f"No network interface with an address matches {pattern!r} ({twin.sources[0]} or {twin.name}).",
        f"Name one of: {', '.join(_interfaces())}.",
    )
