"""The machine's cards, numbered as CUDA_VISIBLE_DEVICES numbers them. Those that it hides are there too."""

import contextlib
import ctypes
import functools
import os
import re
from ctypes import c_uint64, c_void_p
from functools import cached_property
from pathlib import Path
from typing import Any

from musabridge.core import cards, device_masks, settings
from musabridge.core.architectures import Version, architecture_for, cuda_capability
from musabridge.stand_ins.nvml import mtml
from musabridge.stand_ins.nvml.errors import NVMLError, error


class Card:
    def __init__(self, index: int) -> None:
        self.index = index

    @cached_property
    def device(self) -> c_void_p:
        return mtml.handle("LibraryInitDeviceByIndex", mtml.session(), self.index)

    @cached_property
    def gpu(self) -> c_void_p:
        return mtml.handle("DeviceInitGpu", self.device)

    @cached_property
    def memory(self) -> c_void_p:
        return mtml.handle("DeviceInitMemory", self.device)

    def name(self) -> str:
        return mtml.text("DeviceGetName", self.device)

    def total_and_used(self) -> tuple[int, int]:
        total, used = (
            mtml.number(f"MemoryGet{each}", self.memory, kind=c_uint64) for each in ("Total", "Used")
        )
        return total, used

    def pci(self) -> mtml.PciInfo:
        mtml.call("DeviceGetPciInfo", self.device, ctypes.byref(info := mtml.PciInfo()))
        return info

    def address(self) -> tuple[int, int, int]:
        info = self.pci()
        return info.segment, info.bus, info.device

    def bus_id(self) -> str:
        return "{:08X}:{:02X}:{:02X}.0".format(*self.address())

    def uuid(self) -> str:
        """That of `torch.cuda.get_device_properties`, by which programs match the two."""
        return f"GPU-{cards.identity(*self.address())}"

    def capability(self) -> Version:
        """On CUDA's scale. MTML does not tell it, and asking the runtime fixes the mask."""
        name = self.name()
        models = [cards.CARDS[word] for word in re.findall(r"\w+", name) if word in cards.CARDS]
        if models or name.startswith("Emulated"):
            return cuda_capability((models or [cards.DEFAULT])[0].architecture)
        return CardOfRuntime(self.index).capability()

    def processes(self) -> list[int]:
        """This user's processes that have one of the card's files open. MTML itself lists no processes."""
        paths = {mtml.text("DeviceGetGpuPath", self.device)}
        with contextlib.suppress(NVMLError):
            paths.add(mtml.text("DeviceGetRenderPath", self.device))
        folders = Path("/proc").glob("[0-9]*")
        return sorted(int(folder.name) for folder in folders if paths & _open_files(folder))


class CardOfRuntime(Card):
    """For a machine without MTML: what the runtime tells of a card that this process sees."""

    def _visible_index(self) -> int:
        if self.index not in (visible := visible_cards()):
            raise error(
                "NO_PERMISSION", f"{settings.CUDA_DEVICES} hides card {self.index}; use `mthreads-gmi`."
            )
        return visible.index(self.index)

    def _properties(self) -> Any:
        index = self._visible_index()
        from musabridge.redirect.properties import CudaDeviceProperties

        return CudaDeviceProperties(index)

    def name(self) -> str:
        return str(self._properties().name)

    def total_and_used(self) -> tuple[int, int]:
        free, total = _musa().mem_get_info(self._visible_index())
        return total, total - free

    def pci(self) -> mtml.PciInfo:
        known = self._properties()
        return mtml.PciInfo(b"", known.pci_domain_id, known.pci_bus_id, known.pci_device_id)

    def capability(self) -> Version:
        return cuda_capability(architecture_for(_musa().get_device_capability(self._visible_index())))


def _open_files(process: Path) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):
        for link in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                found.add(str(link.readlink()))
    return found


def _musa() -> Any:
    import torch

    return vars(torch)["musa"]


def visible_cards() -> list[int]:
    """The machine's number for each of torch's devices."""
    count, mask = _musa().device_count(), os.environ.get(settings.MUSA_DEVICES, "all")
    named = device_masks.cards(mask)[:count]
    if mask != "all" and not all(each.isdecimal() for each in named):
        raise error(
            "NOT_SUPPORTED", f"{settings.CUDA_DEVICES}={mask} does not name its cards by number; do so."
        )
    return [*range(count)] if mask == "all" else [*map(int, named)]


@functools.cache
def installed() -> list[Card]:
    if mtml.library() is None:
        return [*map(CardOfRuntime, range(max(visible_cards(), default=-1) + 1))]
    return [*map(Card, range(mtml.number("LibraryCountDevice", mtml.session())))]


def by_index(index: int) -> Card:
    if not 0 <= index < len(installed()):
        raise error("INVALID_ARGUMENT", f"there is no card {index}; the machine has {len(installed())}.")
    return installed()[index]


def by_name(name: str | bytes) -> Card:
    """By its UUID or its address on the bus."""
    name = os.fsdecode(name)
    address = re.fullmatch(r"(?:([\da-f]+):)?([\da-f]+):([\da-f]+)(?:\.0)?", name.lower())
    numbers = address and tuple(int(each, 16) for each in address.groups("0"))
    for card in installed():
        if card.address() == numbers or card.uuid() in (name, f"GPU-{name}"):
            return card
    raise error("NOT_FOUND", f"no card is {name}; `nvidia-smi -L` lists them.")
