"""The caching allocator (`core/memory.py`). Which of its names `torch.musa` has depends on the release."""

# ruff: noqa: F403
from musabridge.backend.musa import memory as _ours
from musabridge.backend.musa import pools
from musabridge.backend.musa.history import _dump_snapshot, _record_memory_history, _snapshot  # noqa: F401
from musabridge.backend.musa.memory import *
from musabridge.backend.musa.pools import *
from torch_musa import _MUSAC
from torch_musa.core._lazy_init import initializing
from torch_musa.version import since

_HISTORY = ["_record_memory_history", "_dump_snapshot"]
__all__ = [*_ours.__all__, *pools.__all__, *([] if since("2.11.0") else _HISTORY)]

globals().update(
    {name: value for name, value in vars(_MUSAC).items() if name.startswith("_musa_") and "Pool" in name}
)
if not since("2.9.1"):
    del globals()["_musa_releasePool"]
mem_get_info = initializing(_ours.mem_get_info)
