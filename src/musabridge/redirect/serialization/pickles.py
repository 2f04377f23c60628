"""`torch.save`, `torch.load` and `pickle`: storages, devices, and objects that keep a device's name."""

from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.devices import replace_on_device_class
from musabridge.redirect.forwarding import as_musa
from musabridge.redirect.serialization.names import saved_device
from musabridge.redirect.views import truth_for_all

# Just after the CPU's priority. It is a fraction, because torch cannot sort two entries of equal priority.
_PRIORITY = 10.5
# The methods that give what is saved of a sparse tensor on CUDA.
_SPARSE_PARTS = {
    torch.sparse_coo: "_indices _values size is_coalesced",
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), "crow_indices col_indices values size"),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), "ccol_indices row_indices values size"),
}
# Classes that keep a device type as text, and the attributes in which torch's releases keep it.
_NAME_KEEPERS = {
    torch.amp.autocast_mode.autocast: ("device", "custom_backend_name"),
    torch.amp.grad_scaler.GradScaler: ("_device",),
    torch.nn.parallel.DistributedDataParallel: ("device_type",),
}


def _tag(storage: Any) -> str | None:
    return f"cuda:{storage.device.index or 0}" if storage.device.type == "musa" else None


def _restore(storage: Any, location: str) -> Any:
    target = as_musa(location)
    return torch.serialization.default_restore_location(storage, target) if target != location else None


def _reduce(device: torch.device) -> tuple[Any, ...]:
    kind = saved_device(device.type)
    return torch.device, (kind,) if device.index is None else (kind, device.index)


def _reduce_tensor(original: Callable[..., Any], tensor: torch.Tensor, proto: int) -> Any:
    """torch saves a `musa` tensor that has no storage as a host copy, with its device as text."""
    if tensor.device.type == "musa" and tensor.layout in _SPARSE_PARTS:
        parts = [getattr(tensor, name)() for name in _SPARSE_PARTS[tensor.layout].split()]
        return torch._utils._rebuild_sparse_tensor, (tensor.layout, tuple(parts))
    rebuild, arguments = original(tensor, proto)
    if rebuild is torch._utils._rebuild_device_tensor_from_cpu_tensor:
        arguments = tuple(saved_device(each) if isinstance(each, str) else each for each in arguments)
    return rebuild, arguments


def _rename_in_state(journal: Journal, keeper: Any, attributes: tuple[str, ...]) -> None:
    def renamed(state: Any, rename: Callable[[str], str]) -> Any:
        if not isinstance(state, dict):  # A subclass has a state of its own making.
            return state
        return state | {name: rename(state[name]) for name in attributes if isinstance(state.get(name), str)}

    reduce_ex, set_state = keeper.__reduce_ex__, getattr(keeper, "__setstate__", None)

    # TorchScript compiles autocast: it parses the source of each method, and skips those that are dropped.
    @torch._jit_internal._drop
    def __reduce_ex__(self: Any, protocol: int) -> Any:
        parts = reduce_ex(self, protocol)
        return (*parts[:2], renamed(parts[2], saved_device), *parts[3:]) if len(parts) > 2 else parts

    @torch._jit_internal._drop
    def __setstate__(self: Any, state: Any) -> None:
        state = renamed(state, as_musa)
        set_state(self, state) if set_state else vars(self).update(state)

    journal.add(keeper, "__reduce_ex__", __reduce_ex__)
    journal.add(keeper, "__setstate__", __setstate__)


@patch("serialization")
def _serialization(journal: Journal) -> None:
    says_cuda = not truth_for_all()
    entry = (_PRIORITY, _tag if says_cuda else lambda storage: None, _restore)
    registry: list[Any] = torch.serialization._package_registry
    journal.insert(registry, sum(priority < _PRIORITY for priority, *_ in registry), entry)
    if says_cuda:
        replace_on_device_class(journal, "__reduce__", _reduce)
        journal.wrap(torch.Tensor, "_reduce_ex_internal", _reduce_tensor)
    for keeper, attributes in _NAME_KEEPERS.items():
        _rename_in_state(journal, keeper, attributes)


@patch("serialization.DeviceMesh", after="torch.distributed.device_mesh")
def _device_mesh(journal: Journal) -> None:
    """Every DTensor holds a mesh."""
    from torch.distributed.device_mesh import DeviceMesh

    if torch.distributed.is_available():
        _rename_in_state(journal, DeviceMesh, ("_device_type", "device_type"))


def _on_host(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*(each.cpu() if getattr(each, "is_musa", False) else each for each in args), **kwargs)


@patch("serialization.sparse")
def _sparse_checks(journal: Journal) -> None:
    """These have no kernel for an outside device. torch 2.7 runs them whenever it loads such a tensor."""
    for layout in ("coo", "compressed"):
        journal.wrap(torch, f"_validate_sparse_{layout}_tensor_args", _on_host)
