"""NVML's functions that have an answer here, in pynvml's form. Any other is not supported."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_uint, c_ulong, c_ulonglong
from pathlib import Path
from typing import Any, NamedTuple

from musabridge.core.architectures import cuda_version
from musabridge.stand_ins.nvml import cards, mtml
from musabridge.stand_ins.nvml.cards import Card
from musabridge.stand_ins.nvml.errors import error
from musabridge.stand_ins.nvml.structures import (
    NOT_AVAILABLE,
    Memory,
    MemoryV2,
    PciInfo,
    Process,
    Utilization,
)

GRAPHICS_CLOCK, SM_CLOCK, MEMORY_CLOCK = range(3)
P2P_NVLINK, P2P_OK, P2P_NOT_SUPPORTED = 2, 0, 5
# NVML's status for each of MTML's.
_P2P_STATUS = {0: P2P_OK, 1: 1, 2: 2}
_P2P_UNKNOWN, _NO_INSTANCE, _CURRENT_CLOCK = 6, 2**32 - 1, 0
# MTML's constants.
_DRAM, _LINK_DOWN = 1, 0


class Query(NamedTuple):
    answer: Callable[..., Any]
    # For the C interface. `str` stands for a buffer and its size, and a list for an array.
    inputs: tuple[Any, ...]
    output: Any


def _of_card(answer: Callable[..., Any], output: Any = c_uint, *inputs: Any) -> Query:
    return Query(answer, (Card, *inputs), output)


def _reading(function: str, part: str) -> Query:
    return _of_card(lambda card: mtml.number(function, getattr(card, part)))


def _start(flags: int = 0) -> None:
    cards.installed()


def _memory(card: Card, version: int | None = None) -> Memory | MemoryV2:
    total, used = card.total_and_used()
    return MemoryV2(version, total, 0, total - used, used) if version else Memory(total, total - used, used)


def _utilization(card: Card) -> Utilization:
    return Utilization(
        mtml.number("GpuGetUtilization", card.gpu), mtml.number("MemoryGetUtilization", card.memory)
    )


def _clock(function: str) -> Query:
    def clock(card: Card, kind: int) -> int:
        if kind not in (GRAPHICS_CLOCK, SM_CLOCK, MEMORY_CLOCK):
            raise error("NOT_SUPPORTED", "only the processors' clock and the memory's are known.")
        part = "Memory" if kind == MEMORY_CLOCK else "Gpu"
        return mtml.number(f"{part}{function}", getattr(card, part.lower()))

    return _of_card(clock, c_uint, c_uint)


def _pci(card: Card) -> PciInfo:
    info, bus_id = card.pci(), card.bus_id().encode()
    return PciInfo(bus_id[4:], *card.address(), info.pciDeviceId, info.pciSubsystemId, bus_id)


def _link(field: str) -> Query:
    def link(card: Card) -> int:
        if not (value := getattr(card.pci(), field)):
            raise error("NOT_SUPPORTED", "MTML does not know the card's PCIe link.")
        return int(value)

    return _of_card(link)


def _serial(card: Card) -> str:
    mtml.call(
        "DeviceGetSerialNumber",
        card.device,
        mtml.TEXT_BYTES,
        serial := ctypes.create_string_buffer(mtml.TEXT_BYTES),
    )
    return serial.value.decode()


def _ecc_mode(card: Card) -> list[int]:
    pending = mtml.number("MemoryGetEccMode", card.memory, ctypes.byref(current := c_uint()))
    return [current.value, pending]


def _ecc_errors(card: Card, kind: int, counter: int) -> int:
    return mtml.number("MemoryGetEccErrorCounter", card.memory, kind, counter, _DRAM, kind=c_ulonglong)


def _peer_status(card: Card, peer: Card, capability: int) -> int:
    """MTLink stands for NVLink."""
    if capability == P2P_NVLINK:
        is_linked = mtml.number("DeviceCountMtLinkLayouts", card.device, peer.device) > 0
        return P2P_OK if is_linked else P2P_NOT_SUPPORTED
    if capability > P2P_NVLINK:
        return _P2P_UNKNOWN
    return _P2P_STATUS.get(
        mtml.number("DeviceGetP2PStatus", card.device, peer.device, capability), _P2P_UNKNOWN
    )


def _clock_by_id(card: Card, kind: int, which: int) -> Any:
    if which != _CURRENT_CLOCK:
        raise error("NOT_SUPPORTED", "of the clocks with an id, only the current one is known.")
    return ask("nvmlDeviceGetClockInfo", card, kind)


def _affinity(part: str, card: Card, count: int, scope: int = 0) -> list[int]:
    """Always within the card's NUMA node, which lies within its socket."""
    mtml.call(f"DeviceGet{part}AffinityWithinNode", card.device, count, words := (c_ulong * count)())
    return list(words)


def _bind_to_processors(card: Card) -> None:
    bits = 8 * ctypes.sizeof(c_ulong)
    words = _affinity("Cpu", card, 1024 // bits)
    os.sched_setaffinity(0, [each for each in range(1024) if words[each // bits] >> each % bits & 1])


def _processes(card: Card) -> list[Process]:
    return [Process(pid, NOT_AVAILABLE, _NO_INSTANCE, _NO_INSTANCE) for pid in card.processes()]


def _process_name(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").partition("\0")[0]
    except OSError:
        raise error("NOT_FOUND", f"there is no process {pid}.") from None


def _cuda_version() -> int:
    major, minor = cuda_version()
    return major * 1000 + minor * 10


def _driver_version() -> str:
    return mtml.text("SystemGetDriverVersion", mtml.system())


QUERIES = {
    "nvmlInit": Query(_start, (), None),
    "nvmlInitWithFlags": Query(_start, (c_uint,), None),
    "nvmlShutdown": Query(lambda: None, (), None),  # Does nothing, because MTML's handles are kept.
    "nvmlSystemGetDriverVersion": Query(_driver_version, (), str),
    "nvmlSystemGetNVMLVersion": Query(lambda: f"{cuda_version()[0]}.{_driver_version()}", (), str),
    "nvmlSystemGetCudaDriverVersion": Query(_cuda_version, (), c_int),
    "nvmlSystemGetProcessName": Query(_process_name, (c_uint,), str),
    "nvmlDeviceGetCount": Query(lambda: len(cards.installed()), (), c_uint),
    "nvmlDeviceGetHandleByIndex": Query(cards.by_index, (c_uint,), Card),
    "nvmlDeviceGetHandleByUUID": Query(cards.by_name, (c_char_p,), Card),
    "nvmlDeviceGetHandleByPciBusId": Query(cards.by_name, (c_char_p,), Card),
    "nvmlDeviceGetIndex": _of_card(lambda card: card.index),
    "nvmlDeviceGetMinorNumber": _of_card(lambda card: card.index),
    "nvmlDeviceGetName": _of_card(lambda card: card.name(), str),
    "nvmlDeviceGetUUID": _of_card(Card.uuid, str),
    "nvmlDeviceGetSerial": _of_card(_serial, str),
    "nvmlDeviceGetVbiosVersion": _of_card(lambda card: mtml.text("DeviceGetMtBiosVersion", card.device), str),
    "nvmlDeviceGetCudaComputeCapability": _of_card(lambda card: card.capability(), (c_int, c_int)),
    "nvmlDeviceGetNumGpuCores": _reading("DeviceCountGpuCores", "device"),
    "nvmlDeviceGetMemoryInfo": _of_card(_memory, Memory),
    "nvmlDeviceGetMemoryBusWidth": _reading("MemoryGetBusWidth", "memory"),
    "nvmlDeviceGetUtilizationRates": _of_card(_utilization, Utilization),
    "nvmlDeviceGetClockInfo": _clock("GetClock"),
    "nvmlDeviceGetClock": _of_card(_clock_by_id, c_uint, c_uint, c_uint),
    "nvmlDeviceGetMaxClockInfo": _clock("GetMaxClock"),
    "nvmlDeviceGetTemperature": _of_card(
        lambda card, sensor: mtml.number("GpuGetTemperature", card.gpu), c_uint, c_uint
    ),
    "nvmlDeviceGetPowerUsage": _reading("DeviceGetPowerUsage", "device"),
    "nvmlDeviceGetNumFans": _reading("DeviceCountFan", "device"),
    "nvmlDeviceGetFanSpeed": _of_card(lambda card, fan=0: mtml.number("DeviceGetFanSpeed", card.device, fan)),
    "nvmlDeviceGetEccMode": _of_card(_ecc_mode, (c_uint, c_uint)),
    "nvmlDeviceGetTotalEccErrors": _of_card(_ecc_errors, c_ulonglong, c_uint, c_uint),
    "nvmlDeviceGetPciInfo": _of_card(_pci, PciInfo),
    "nvmlDeviceGetCurrPcieLinkGeneration": _link("pciCurGen"),
    "nvmlDeviceGetCurrPcieLinkWidth": _link("pciCurWidth"),
    "nvmlDeviceGetMaxPcieLinkGeneration": _link("pciMaxGen"),
    "nvmlDeviceGetMaxPcieLinkWidth": _link("pciMaxWidth"),
    "nvmlDeviceGetP2PStatus": _of_card(_peer_status, c_uint, Card, c_uint),
    "nvmlDeviceGetNvLinkState": _of_card(
        lambda card, link: int(mtml.number("DeviceGetMtLinkState", card.device, link) != _LINK_DOWN),
        c_uint,
        c_uint,
    ),
    # NVML has MTML's levels, but numbers them in tens.
    "nvmlDeviceGetTopologyCommonAncestor": _of_card(
        lambda card, peer: 10 * mtml.number("DeviceGetTopologyLevel", card.device, peer.device), c_uint, Card
    ),
    # In C the scope follows the result, and is left unread.
    "nvmlDeviceGetCpuAffinity": _of_card(functools.partial(_affinity, "Cpu"), [c_ulong], c_uint),
    "nvmlDeviceGetCpuAffinityWithinScope": _of_card(functools.partial(_affinity, "Cpu"), [c_ulong], c_uint),
    "nvmlDeviceGetMemoryAffinity": _of_card(functools.partial(_affinity, "Memory"), [c_ulong], c_uint),
    "nvmlDeviceSetCpuAffinity": _of_card(_bind_to_processors, None),
    "nvmlDeviceGetComputeRunningProcesses": _of_card(_processes, [Process]),
    # Every process is listed as a compute process.
    "nvmlDeviceGetGraphicsRunningProcesses": _of_card(lambda card: [], [Process]),
    "nvmlDeviceIsMigDeviceHandle": _of_card(lambda card: 0),
}


def ask(name: str, *arguments: Any) -> Any:
    if name not in QUERIES:
        raise error("NOT_SUPPORTED", f"{name} has no counterpart in MTML; try `mthreads-gmi`.")
    return QUERIES[name].answer(*arguments)
