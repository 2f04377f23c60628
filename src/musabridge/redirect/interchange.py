"""Handing a GPU tensor to another library."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from musabridge.patching import Journal, patch


def _dlpack_device(original: Callable[..., Any], tensor: torch.Tensor) -> Any:
    """Never CUDA's type: the reader would give the address to NVIDIA's driver."""
    try:
        return original(tensor)
    except ValueError:
        if tensor.device.type != "musa":
            raise
        return DLDeviceType.kDLExtDev, tensor.device.index  # As in the capsule that torch makes.


@patch("DLPack", optional=True)
def _dlpack(journal: Journal) -> None:
    journal.wrap(torch.Tensor, "__dlpack_device__", _dlpack_device)
