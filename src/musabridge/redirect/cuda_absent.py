"""The functions of `torch.cuda` that `torch.musa` has no counterpart for. Calling one says why."""

from collections.abc import Callable
from typing import Any, NoReturn

from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import provide

_REASONS = {
    "it reads NVIDIA's management library; use `mthreads-gmi`": (
        "clock_rate", "list_gpu_processes", "memory_usage", "power_draw", "temperature", "utilization",
    ),
    "there are no statistics of pinned memory; leave the call out": (
        "host_memory_stats", "host_memory_stats_as_nested_dict", "reset_accumulated_host_memory_stats",
        "reset_peak_host_memory_stats",
    ),
    "the allocator's cache cannot be switched off; use empty_cache()": ("caching_allocator_enable",),
    "waits are not traced; leave the call out": ("get_sync_debug_mode", "set_sync_debug_mode"),
}  # fmt: skip


def _refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"torch.cuda.{name} has no counterpart on MUSA: {reason}.")

    return refuse


@patch("cuda.absent")
def _absent(journal: Journal) -> None:
    for reason, names in _REASONS.items():
        for name in names:
            provide(journal, name, _refusal(name, reason))
