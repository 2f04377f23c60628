"""The fields of `nvidia-smi --query-gpu` and `--query-compute-apps`."""

import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

from musabridge.stand_ins.nvml.cards import Card
from musabridge.stand_ins.nvml.errors import CODES, NVMLError
from musabridge.stand_ins.nvml.queries import GRAPHICS_CLOCK, MEMORY_CLOCK, SM_CLOCK, ask


class Field(NamedTuple):
    # From a card, or for a process from its card and its number. None for what MTML never tells.
    read: Callable[..., Any] | None
    unit: str = ""

    def value(self, *subject: Any) -> str | None:
        try:
            return str(self.read(*subject)) if self.read else None
        except NVMLError as error:
            if error.value not in (CODES["NOT_SUPPORTED"], CODES["NO_PERMISSION"], CODES["NOT_FOUND"]):
                raise
            return None


def _asking(query: str, *arguments: int, unit: str = "", shown: Callable[[Any], Any] = str) -> Field:
    return Field(lambda card: shown(ask(f"nvmlDeviceGet{query}", card, *arguments)), unit)


def _memory(name: str) -> Field:
    return _asking("MemoryInfo", 2, unit="MiB", shown=lambda memory: getattr(memory, name) >> 20)


def _pci(name: str, digits: int) -> Field:
    return _asking("PciInfo", shown=lambda info: f"0x{getattr(info, name):0{digits}X}")


def _switch(place: int) -> Field:
    return _asking("EccMode", shown=lambda modes: "Enabled" if modes[place] else "Disabled")


def _now(*subject: Any) -> str:
    return datetime.datetime.now().strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]


_CLOCKS = {"graphics": GRAPHICS_CLOCK, "sm": SM_CLOCK, "memory": MEMORY_CLOCK}
_UNTOLD = {
    "": """
        pstate compute_mode persistence_mode display_mode display_active accounting.mode mig.mode.current
        mig.mode.pending temperature.memory temperature.gpu.tlimit power.management driver_model.current
        inforom.img clocks_throttle_reasons.active clocks_event_reasons.active
    """,
    "W": "power.limit enforced.power.limit power.default_limit power.min_limit power.max_limit",
    "%": "utilization.encoder utilization.decoder",
    "MHz": "clocks.current.video clocks.applications.graphics clocks.applications.memory",
}
CARD_FIELDS = {
    "timestamp": Field(_now),
    "driver_version": Field(lambda card: ask("nvmlSystemGetDriverVersion")),
    "count": Field(lambda card: ask("nvmlDeviceGetCount")),
    "index": _asking("Index"),
    "name": _asking("Name"),
    "uuid": _asking("UUID"),
    "serial": _asking("Serial"),
    "vbios_version": _asking("VbiosVersion"),
    "compute_cap": _asking("CudaComputeCapability", shown=lambda level: "{}.{}".format(*level)),
    "pci.bus_id": Field(Card.bus_id),
    "pci.domain": _pci("domain", 4),
    "pci.bus": _pci("bus", 2),
    "pci.device": _pci("device", 2),
    "pci.device_id": _pci("pciDeviceId", 8),
    "pci.sub_device_id": _pci("pciSubSystemId", 8),
    "pcie.link.gen.current": _asking("CurrPcieLinkGeneration"),
    "pcie.link.gen.max": _asking("MaxPcieLinkGeneration"),
    "pcie.link.width.current": _asking("CurrPcieLinkWidth"),
    "pcie.link.width.max": _asking("MaxPcieLinkWidth"),
    **{f"memory.{name}": _memory(name) for name in ("total", "reserved", "used", "free")},
    "utilization.gpu": _asking("UtilizationRates", unit="%", shown=lambda rates: rates.gpu),
    "utilization.memory": _asking("UtilizationRates", unit="%", shown=lambda rates: rates.memory),
    "temperature.gpu": _asking("Temperature", 0),
    "fan.speed": _asking("FanSpeed", unit="%"),
    **dict.fromkeys(
        ("power.draw", "power.draw.average", "power.draw.instant"),
        _asking("PowerUsage", unit="W", shown=lambda milliwatts: f"{milliwatts / 1000:.2f}"),
    ),
    **{f"clocks.current.{name}": _asking("ClockInfo", kind, unit="MHz") for name, kind in _CLOCKS.items()},
    **{f"clocks.max.{name}": _asking("MaxClockInfo", kind, unit="MHz") for name, kind in _CLOCKS.items()},
    "ecc.mode.current": _switch(0),
    "ecc.mode.pending": _switch(1),
    **{
        f"ecc.errors.{errors}.{period}.total": _asking("TotalEccErrors", kind, counter)
        for kind, errors in enumerate(("corrected", "uncorrected"))
        for counter, period in enumerate(("volatile", "aggregate"))
    },
    **{name: Field(None, unit) for unit, names in _UNTOLD.items() for name in names.split()},
}
CARD_ALIASES = {
    "gpu_name": "name", "gpu_uuid": "uuid", "gpu_serial": "serial", "gpu_bus_id": "pci.bus_id",
    "clocks.gr": "clocks.current.graphics", "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory", "clocks.video": "clocks.current.video",
    "clocks.max.gr": "clocks.max.graphics", "clocks.max.mem": "clocks.max.memory",
}  # fmt: skip


def _of_its_card(name: str) -> Field:
    return Field(lambda card, pid: CARD_FIELDS[name].read(card))  # type: ignore[misc]


PROCESS_FIELDS = {
    "timestamp": Field(_now),
    **{alias: _of_its_card(name) for alias, name in CARD_ALIASES.items() if alias.startswith("gpu_")},
    "pid": Field(lambda card, pid: pid),
    "process_name": Field(lambda card, pid: ask("nvmlSystemGetProcessName", pid)),
    "used_gpu_memory": Field(None, "MiB"),
}
PROCESS_ALIASES = {"name": "process_name", "used_memory": "used_gpu_memory"}
