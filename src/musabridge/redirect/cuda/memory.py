"""`torch.cuda.memory`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import device_index, forward, musa, provide, translating

_FORWARDED = (
    "change_current_allocator", "empty_cache", "get_allocator_backend", "max_memory_allocated",
    "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_reserved",
    "memory_stats", "memory_stats_as_nested_dict", "memory_summary", "reset_accumulated_memory_stats",
    "reset_peak_memory_stats", "use_mem_pool",
)  # fmt: skip


def _segments(mempool_id: tuple[int, int] | None = None, include_traces: bool = True) -> list[dict[str, Any]]:
    return [
        each
        for each in musa().memory_snapshot()
        if mempool_id is None or each["segment_pool_id"] == mempool_id
    ]


def _snapshot(device: Any = None, augment_with_fx_traces: bool = False) -> dict[str, Any]:
    snapshot: Any
    if own := getattr(musa().memory, "_snapshot", None):
        snapshot = translating(own, device)
    else:
        snapshot = {"segments": _segments(), "device_traces": [[] for _ in range(musa().device_count())]}
    if augment_with_fx_traces:
        return dict(torch.cuda.memory._augment_memory_snapshot_stack_traces(snapshot))
    return dict(snapshot)


def _private_forwarder(name: str) -> Callable[..., Any]:
    """torch_musa keeps some of these in its compiled module, and lacks others."""

    def call(*args: Any, **kwargs: Any) -> Any:
        for owner in (musa().memory, getattr(musa(), "_MUSAC", None)):
            if hasattr(owner, name):
                return translating(getattr(owner, name), *args, **kwargs)
        raise NotImplementedError(
            f"This torch.musa.memory has no {name}; upgrade torch_musa, or leave the call out."
        )

    return call


@patch("cuda.memory")
def _memory(journal: Journal) -> None:
    forward(journal, *_FORWARDED)
    provide(journal, "memory_snapshot", _segments)
    # torch's functions that dump a snapshot get their data from `_snapshot`.
    journal.replace(torch.cuda.memory, "_snapshot", _snapshot)
    for name in ("_record_memory_history", "_set_memory_metadata", "_get_memory_metadata"):
        if own := getattr(torch.cuda.memory, name, None):
            journal.replace(torch.cuda.memory, name, functools.wraps(own)(_private_forwarder(name)))
    observe = _private_forwarder("_musa_attach_out_of_memory_observer")
    journal.add(torch._C, "_cuda_attach_out_of_memory_observer", observe)

    fractions: dict[int, float] = {}  # torch_musa can set a memory fraction, but cannot report it.

    def set_fraction(fraction: float, device: Any = None) -> None:
        musa().set_per_process_memory_fraction(fraction, device_index(device))
        fractions[device_index(device)] = fraction

    def device_memory_used(device: Any = None) -> int:
        free, total = musa().mem_get_info(device_index(device))
        return int(total - free)

    provide(journal, "device_memory_used", device_memory_used)
    provide(journal, "set_per_process_memory_fraction", set_fraction)
    provide(
        journal,
        "get_per_process_memory_fraction",
        lambda device=None: fractions.get(device_index(device), 1.0),
    )


@patch("cuda.raw_memory", optional=True)
def _raw_memory(journal: Journal) -> None:
    owners: dict[int, torch.Tensor] = {}

    def allocate(size: int, device: Any = None, stream: Any = None) -> int:
        index = device_index(device)
        with musa().stream(musa().ExternalStream(stream, index) if isinstance(stream, int) else stream):
            owner = torch.empty(size, dtype=torch.uint8, device=torch.device("musa", index))
        owners[owner.data_ptr()] = owner
        return owner.data_ptr()

    def delete(mem_ptr: int) -> None:
        if owners.pop(mem_ptr, None) is None:
            raise RuntimeError(f"invalid device pointer: {mem_ptr:#x}")

    provide(journal, "caching_allocator_alloc", allocate)
    provide(journal, "caching_allocator_delete", delete)


@patch("cuda.allocators", optional=True)
def _allocators(journal: Journal) -> None:
    provide(journal, "MemPool", musa().MemPool)
    provide(journal, "CUDAPluggableAllocator", musa().MUSAPluggableAllocator)
