"""The results of NVML's calls, laid out as its C interface has them."""

import ctypes
from ctypes import c_char, c_uint, c_ulonglong
from typing import Any

NOT_AVAILABLE = 2**64 - 1


class Result(ctypes.Structure):
    """Its fields read as pynvml's do."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return value.decode() if isinstance(value, bytes) else None if value == NOT_AVAILABLE else value

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {getattr(self, name)}" for name, *_ in self._fields_)
        return f"{type(self).__name__}({fields})"


class Memory(Result):
    _fields_ = tuple((name, c_ulonglong) for name in ("total", "free", "used"))


class MemoryV2(Result):
    VERSION = 2 << 24 | 40
    _fields_ = (("version", c_uint), *((name, c_ulonglong) for name in ("total", "reserved", "free", "used")))


class Utilization(Result):
    _fields_ = (("gpu", c_uint), ("memory", c_uint))


class OlderPciInfo(Result):
    _fields_ = (
        ("busIdLegacy", c_char * 16),
        *((name, c_uint) for name in ("domain", "bus", "device", "pciDeviceId", "pciSubSystemId")),
    )


class PciInfo(Result):
    _fields_ = (*OlderPciInfo._fields_, ("busId", c_char * 32))


class OlderProcess(Result):
    _fields_ = (("pid", c_uint), ("usedGpuMemory", c_ulonglong))


class Process(Result):
    _fields_ = (*OlderProcess._fields_, ("gpuInstanceId", c_uint), ("computeInstanceId", c_uint))
