"""`torch.musa.mccl`."""

import ctypes

from musabridge.core.sdk import find_library


def version() -> tuple[int, int, int]:
    """Zeros where the SDK has no MCCL, so that no check for one of its features passes."""
    number = ctypes.c_int()
    if library := find_library("mccl"):
        ctypes.CDLL(str(library)).mcclGetVersion(ctypes.byref(number))
    major, rest = divmod(number.value, 1000 if number.value < 2900 else 10000)  # As torch_musa reads it.
    return major, *divmod(rest, 100)
