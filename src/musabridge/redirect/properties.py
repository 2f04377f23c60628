"""What `torch.cuda.get_device_properties` tells CUDA-only code."""

import ctypes
import functools
from typing import Any

from musabridge.core.architectures import architecture_for, cuda_capability
from musabridge.core.cards import identity
from musabridge.redirect import loaded
from musabridge.redirect.forwarding import musa

# torch_musa reports seven properties. The runtime has the rest, under CUDA's numbers.
ATTRIBUTES = {
    "max_threads_per_block": 1, "shared_memory_per_block": 8, "clock_rate": 13, "multi_processor_count": 16,
    "pci_bus_id": 33, "pci_device_id": 34, "memory_clock_rate": 36, "memory_bus_width": 37,
    "L2_cache_size": 38, "max_threads_per_multi_processor": 39, "pci_domain_id": 50, "major": 75, "minor": 76,
    "shared_memory_per_multiprocessor": 81, "regs_per_multiprocessor": 82,
    "shared_memory_per_block_optin": 97,
}  # fmt: skip
# The provider knows these too, so they show whether the runtime's numbers are CUDA's.
_WITNESSES = ("multi_processor_count", "major", "minor")


@functools.cache
def _attributes(index: int) -> dict[str, int]:
    """Those that the runtime tells and that can be trusted."""
    try:
        runtime = loaded.runtime()
    except OSError:
        return {}
    told, value = {}, ctypes.c_int()
    for name, number in ATTRIBUTES.items():
        if runtime.musaDeviceGetAttribute(ctypes.byref(value), number, index) == 0:
            told[name] = value.value
        else:
            runtime.musaGetLastError()  # Or the next launch would report it.
    native = musa().get_device_properties(index)
    return told if all(told.get(name) == getattr(native, name) for name in _WITNESSES) else {}


class CudaDeviceProperties:
    """The provider's properties and the runtime's, with the capability on CUDA's scale."""

    def __init__(self, index: int) -> None:
        self._index, self._native = index, musa().get_device_properties(index)
        architecture = architecture_for((self._native.major, self._native.minor))
        self.major, self.minor = cuda_capability(architecture)
        self.warp_size = 32  # As ported kernels have it, on every card.
        self.gcnArchName = self._native.name  # As on NVIDIA's cards.

    def __getattr__(self, name: str) -> Any:
        native = object.__getattribute__(self, "_native")
        if hasattr(native, name):
            return getattr(native, name)
        if name in ATTRIBUTES and name in _attributes(self._index):
            return _attributes(self._index)[name]
        if name == "uuid":
            return identity(self.pci_domain_id, self.pci_bus_id, self.pci_device_id)
        raise AttributeError(f"The MUSA runtime reports no {name!r} of a card; `mthreads-gmi -q` may.")

    def __repr__(self) -> str:
        shown = ("name", "major", "minor", "total_memory", "multi_processor_count")
        return f"_CudaDeviceProperties({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"
