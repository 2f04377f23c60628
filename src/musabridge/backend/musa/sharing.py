"""Sending tensors and events to other processes.

torch does so only for CUDA's. The storages' methods get CUDA's names and results, as on torch_musa, because
servers call them directly and edit what `reduce_tensor` returns.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import torch
from torch.multiprocessing import reductions

from musabridge.backend import _C
from musabridge.backend.musa import devices
from musabridge.backend.musa.streams import Event
from musabridge.patching import Journal


@contextlib.contextmanager
def _with_remedy(remedy: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "Remedy:" in str(error):
            raise
        raise RuntimeError(f"The GPU's memory cannot be shared: {error}\n  Remedy: {remedy}") from None


def _share(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    """As `_share_cuda_`.

    The last two results describe an event to wait for, but the sender has already waited.
    """
    if storage.device.type != "musa":
        raise RuntimeError(f"Only a GPU's storage has a handle, and this is on {storage.device}.")
    if not storage.data_ptr():
        return storage.device.index, None, storage.nbytes(), 0, None, 0, None, None
    _finish_work_at_exit(storage.device.index)
    with _with_remedy("send tensor.cpu(), or use torch.distributed."):
        segment, offset, ledger, ticket = _C.lend(storage)
    return storage.device.index, segment, storage.nbytes(), offset, ledger, ticket, b"", False


def _open(
    device: int, segment: bytes, size: int, offset: int, ledger: bytes, ticket: int, *event: Any
) -> torch.UntypedStorage:
    devices._lazy_init()
    _finish_work_at_exit(device)
    with _with_remedy("keep the sender running, and let both processes see the same cards."):
        storage: torch.UntypedStorage = _C.borrow(device, size, segment, offset, ledger, ticket)
    return storage


def _count_arrived(ledger: bytes, ticket: int, device: Any = None) -> None:
    _C.count_arrived(ledger, ticket)


def _or_error_for_receiver(reduce: Callable[[Any], Any], item: Any) -> Any:
    """A queue pickles in a thread of its own. An error there would leave the receiver waiting for ever."""
    try:
        return reduce(item)
    except RuntimeError as error:
        if threading.current_thread().name != "QueueFeederThread":
            raise
        return _raise, (f"Another process could not send what it put on this queue: {error}",)


def _raise(message: str) -> None:
    raise RuntimeError(message)


def _reduce_tensor(original: Callable[..., Any], tensor: torch.Tensor) -> Any:
    rebuild, arguments = original(tensor)
    is_lent = rebuild is reductions.rebuild_tensor and _is_on_gpu(tensor)
    return _or_error_for_receiver(_lend, tensor) if is_lent else (rebuild, arguments)


def _lend(tensor: torch.Tensor) -> tuple[Any, ...]:
    device, segment, size, offset, *loan = tensor.untyped_storage()._share_cuda_()
    view = type(tensor), tensor.size(), tensor.stride(), tensor.storage_offset()
    storage = torch.TypedStorage, tensor.dtype, device, segment, size, offset
    return reductions.rebuild_cuda_tensor, (*view, *storage, tensor.requires_grad, *loan)


def _is_on_gpu(owner: torch.Tensor | torch.UntypedStorage) -> bool:
    return owner.device.type == "musa"


def _refuse_on_gpu(original: Callable[..., Any], storage: torch.UntypedStorage, *args: Any) -> Any:
    """torch takes any storage that is not CUDA's for the host's."""
    if _is_on_gpu(storage):
        raise RuntimeError("Cannot pickle CUDA storage; try pickling a CUDA tensor instead")
    return original(storage, *args)


def _reduce_event(event: Event) -> tuple[Any, ...]:
    handle = event.ipc_handle()
    _finish_work_at_exit(event.device.index)
    return _open_event, (event.device.index, handle)


def _open_event(device: int, handle: bytes) -> Event:
    _finish_work_at_exit(device)
    return Event.from_ipc_handle(device, handle)


@functools.cache
def _finish_work_at_exit(device: int) -> None:
    """Another process may read what this one has queued. multiprocessing's children may skip `atexit`."""

    def finish() -> None:
        if devices.is_initialized() and not hasattr(sys, "last_value"):  # Set by an uncaught exception.
            devices.synchronize(device)

    if not threading._SHUTTING_DOWN:  # type: ignore[attr-defined]
        threading._register_atexit(finish)  # type: ignore[attr-defined]


def register() -> None:
    journal, storage = Journal(), torch.UntypedStorage
    journal.replace(storage, "_share_cuda_", _share)
    journal.replace(storage, "_new_shared_cuda", staticmethod(_open))
    journal.replace(storage, "_release_ipc_counter_cuda", staticmethod(_count_arrived))
    journal.wrap(storage, "is_shared", lambda original, self: _is_on_gpu(self) or original(self))
    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):
        journal.wrap(storage, name, _refuse_on_gpu)
    # In place, because the pickler holds it, and so may the program.
    torchs_own = FunctionType(reductions.reduce_tensor.__code__, vars(reductions))
    journal.divert(reductions.reduce_tensor, functools.partial(_reduce_tensor, torchs_own))
    ForkingPickler.register(Event, functools.partial(_or_error_for_receiver, _reduce_event))
