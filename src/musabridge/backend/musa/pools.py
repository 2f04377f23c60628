"""The allocator's private pools, and allocators of the program's own."""

import contextlib
import ctypes
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

from musabridge.backend import _C
from musabridge.backend.musa.devices import Device, checked_index, current_device
from musabridge.backend.musa.history import memory_snapshot

__all__ = ["MUSAPluggableAllocator", "MemPool", "change_current_allocator", "use_mem_pool"]

PoolId: TypeAlias = tuple[int, ...]
DEFAULT_POOL = (0, 0)


class MUSAPluggableAllocator:
    """Two functions of a library, from which the caching allocator then takes its segments."""

    def __init__(self, path_to_so_file: str, alloc_fn_name: str, free_fn_name: str) -> None:
        library = ctypes.CDLL(path_to_so_file)
        self._functions = [
            ctypes.cast(library[name], ctypes.c_void_p).value for name in (alloc_fn_name, free_fn_name)
        ]

    @property
    def _allocator(self) -> "MUSAPluggableAllocator":
        return self

    def allocator(self) -> "MUSAPluggableAllocator":
        return self


def change_current_allocator(allocator: MUSAPluggableAllocator) -> None:
    _C.set_pool_source(DEFAULT_POOL, *allocator._functions)


class MemPool:
    def __init__(
        self,
        allocator: MUSAPluggableAllocator | None = None,
        use_on_oom: bool = False,
        no_split: bool = False,
    ) -> None:
        if use_on_oom or no_split:
            raise NotImplementedError(
                "musabridge's backend has no pools with use_on_oom or no_split; leave it out."
            )
        self.id: PoolId = _C.new_pool_id()
        self.allocator = allocator
        self._device = current_device()
        if allocator is not None:
            _C.set_pool_source(self.id, *allocator._functions)
        _C.retain_pool(self._device, self.id)
        weakref.finalize(self, _release_with_memory, self._device, self.id).atexit = False

    def use_count(self) -> int:
        return int(_C.pool_users(self._device, self.id))

    def snapshot(self, include_traces: bool = True) -> list[dict[str, Any]]:
        return [segment for segment in memory_snapshot() if segment["segment_pool_id"] == self.id]


def _release_with_memory(device: int, pool: PoolId) -> None:
    _C.release_pool(device, pool)
    _C.empty_cache()


def _musa_beginAllocateCurrentThreadToPool(device: int, pool: PoolId) -> None:
    _C.begin_pool(device, pool, False)


def _musa_beginAllocateToPool(device: int, pool: PoolId) -> None:
    _C.begin_pool(device, pool, True)


_musa_endAllocateToPool = _C.end_pool
_musa_releasePool = _C.release_pool


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: Device = None) -> Iterator[None]:
    """Takes this thread's allocations from the pool."""
    index = checked_index(device)
    _musa_beginAllocateCurrentThreadToPool(index, pool.id)
    try:
        yield
    finally:
        _musa_endAllocateToPool(index, pool.id)
        _musa_releasePool(index, pool.id)
