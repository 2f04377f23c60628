"""The caching allocator's statistics and controls."""

import collections
from collections.abc import Iterator
from typing import Any

from musabridge.backend import _C
from musabridge.backend.musa.devices import Device, checked_index, device_count, is_initialized
from musabridge.backend.musa.history import (  # noqa: F401 (torch_musa has them here)
    _dump_snapshot,
    _record_memory_history,
    _snapshot,
    memory_snapshot,
)
from musabridge.backend.musa.pools import (  # noqa: F401 (torch_musa has them here)
    MemPool,
    MUSAPluggableAllocator,
    _musa_beginAllocateCurrentThreadToPool,
    _musa_beginAllocateToPool,
    _musa_endAllocateToPool,
    _musa_releasePool,
    change_current_allocator,
    use_mem_pool,
)

__all__ = [
    "empty_cache",
    "get_allocator_backend",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_snapshot",
    "memory_stats",
    "memory_stats_all",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]


_musa_attach_out_of_memory_observer = _C.observe_out_of_memory
_set_memory_metadata = _C.set_memory_metadata
_get_memory_metadata = _C.memory_metadata


def empty_cache() -> None:
    _C.empty_cache()


def get_allocator_backend() -> str:
    return "native"


def mem_get_info(device: Device = None) -> tuple[int, int]:
    free, total = _C.memory_info(checked_index(device))
    return free, total


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _C.set_memory_fraction(fraction, checked_index(device))


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    return _C.memory_stats(checked_index(device)) if is_initialized() else {}


def _flattened(stats: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, int]]:
    for name, value in stats.items():
        yield from (
            _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
        )


def memory_stats(device: Device = None) -> dict[str, int]:
    return collections.OrderedDict(sorted(_flattened(memory_stats_as_nested_dict(device))))


def memory_stats_all() -> dict[str, int]:
    """Each statistic summed over the devices."""
    totals: collections.Counter[str] = collections.Counter()
    for index in range(device_count()):
        totals.update(memory_stats(index))
    return dict(totals)


def _bytes(device: Device, statistic: str, when: str) -> int:
    stats = memory_stats_as_nested_dict(device)
    return int(stats[statistic]["all"][when]) if stats else 0


def memory_allocated(device: Device = None) -> int:
    return _bytes(device, "allocated_bytes", "current")


def max_memory_allocated(device: Device = None) -> int:
    return _bytes(device, "allocated_bytes", "peak")


def memory_reserved(device: Device = None) -> int:
    return _bytes(device, "reserved_bytes", "current")


def max_memory_reserved(device: Device = None) -> int:
    return _bytes(device, "reserved_bytes", "peak")


def reset_peak_memory_stats(device: Device = None) -> None:
    _C.reset_peak_stats(checked_index(device))


reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def reset_accumulated_memory_stats(device: Device = None) -> None:
    _C.reset_accumulated_stats(checked_index(device))


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    index = checked_index(device)
    stats = memory_stats_as_nested_dict(index)
    columns = ("current", "peak", "allocated", "freed")
    lines = [
        f"MUSA memory summary, device {index}: {stats['num_ooms']} out-of-memory errors",
        f"{'KiB':<28}" + "".join(f"{column:>14}" for column in columns),
    ]
    for name in ("allocated", "active", "requested", "reserved"):
        for pool in ("all",) if abbreviated else ("all", "large_pool", "small_pool"):
            label = f"{name.capitalize()} memory" if pool == "all" else f"  from {pool.replace('_', ' ')}"
            figures = stats[f"{name}_bytes"][pool]
            lines.append(f"{label:<28}" + "".join(f"{figures[column] // 1024:>14,}" for column in columns))
    return "\n".join(lines) + "\n"
