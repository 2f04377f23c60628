"""Calls of MTML, with the signatures and numbers of the vendor's binding, pymtml.py in mthreads-ml-py."""

import ctypes
import functools
import os
from ctypes import c_char, c_float, c_int, c_uint, c_void_p
from typing import Any

from musabridge.core import settings
from musabridge.core.provider import EMULATORS
from musabridge.core.sdk import find_library
from musabridge.stand_ins import vendor
from musabridge.stand_ins.nvml.errors import error

# NVML's names for them.
_ERRORS = {
    1: "DRIVER_NOT_LOADED", 3: "INVALID_ARGUMENT", 4: "NOT_SUPPORTED", 5: "NO_PERMISSION",
    6: "INSUFFICIENT_SIZE", 7: "NOT_FOUND", 8: "MEMORY", 9: "LIB_RM_VERSION_MISMATCH",
    10: "LIB_RM_VERSION_MISMATCH", 11: "TIMEOUT", 12: "IN_USE",
}  # fmt: skip
TEXT_BYTES = 128


class PciInfo(ctypes.Structure):
    _fields_ = (
        ("sbdf", c_char * 32),
        *((name, c_uint) for name in "segment bus device pciDeviceId pciSubsystemId busWidth".split()),
        *((name, c_float) for name in ("pciMaxSpeed", "pciCurSpeed")),
        *((name, c_uint) for name in "pciMaxWidth pciCurWidth pciMaxGen pciCurGen".split()),
        ("rsvd", c_int * 6),
    )


@functools.cache
def library() -> ctypes.CDLL | None:
    emulate = os.environ.get(settings.EMULATE, "")
    if (platform := "cpu" if vendor.is_named_by(emulate) else emulate) in EMULATORS:
        from musabridge.emulator import libraries

        libraries.offer(platform)
    # It comes with the driver, and so may lie outside the SDK.
    for name in filter(None, (find_library("mtml"), "libmtml.so.2", "libmtml.so")):
        try:
            return ctypes.CDLL(str(name))
        except OSError:
            continue
    return None


def call(name: str, *arguments: Any) -> None:
    function = getattr(library(), f"mtml{name}", None)
    if function is None:
        raise error("NOT_SUPPORTED", f"this machine has no mtml{name}; install a newer MTML.")
    if status := function(*arguments):
        raise error(_ERRORS.get(status, "UNKNOWN"), f"mtml{name} gave error {status}; try `mthreads-gmi`.")


def number(name: str, *arguments: Any, kind: Any = c_uint) -> int:
    call(name, *arguments, ctypes.byref(result := kind()))
    return int(result.value)


def text(name: str, *arguments: Any) -> str:
    call(name, *arguments, result := ctypes.create_string_buffer(TEXT_BYTES), TEXT_BYTES)
    return result.value.decode()


def handle(name: str, *arguments: Any) -> c_void_p:
    """It is kept for the rest of the process."""
    call(name, *arguments, ctypes.byref(result := c_void_p()))
    return result


@functools.cache
def session() -> c_void_p:
    return handle("LibraryInit")


@functools.cache
def system() -> c_void_p:
    return handle("LibraryInitSystem", session())
