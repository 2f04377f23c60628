"""On the NVIDIA emulator, NVIDIA's Triton stands in for Moore Threads', as nvcc does for mcc."""

import ctypes
import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal, Patch

_DRIVER = "triton.backends.nvidia.driver"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


@functools.cache
def _real_capability(index: int) -> int:
    """From the driver, since torch now answers for the emulated card."""
    driver, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    for value, attribute in ((major, _CAPABILITY_MAJOR), (minor, _CAPABILITY_MINOR)):
        if status := driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, index):
            raise MusabridgeError(f"NVIDIA's driver gave error {status} for GPU {index}.", "Run nvidia-smi.")
    return major.value * 10 + minor.value


def _target(original: Callable[[Any], Any], driver: Any) -> Any:
    return dataclasses.replace(original(driver), arch=_real_capability(driver.get_current_device()))


def _apply(journal: Journal) -> None:
    driver = sys.modules[_DRIVER].CudaDriver
    journal.replace(driver, "is_active", staticmethod(lambda: True))
    journal.wrap(driver, "get_current_target", _target)


PATCH = Patch("nvidia_triton", _apply, _DRIVER)
