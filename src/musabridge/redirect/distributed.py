"""torch.distributed: `nccl` means `mccl`, and CUDA-only code goes on hearing `nccl`."""

import datetime
import functools
import inspect
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from musabridge.patching import Journal, patch
from musabridge.redirect.c_libraries import NCCL_VERSION
from musabridge.redirect.forwarding import as_musa, musa
from musabridge.redirect.views import caller_sees_cuda

_TO_MUSA = {"nccl": "mccl", "cuda": "musa"}
_TO_CUDA = {new: old for old, new in _TO_MUSA.items()}


def _respelt(backend: str, words: dict[str, str]) -> str:
    """Also in the form `cpu:gloo,cuda:nccl`."""
    return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), backend)


def _new_backend(original: Callable[..., str], cls: type, name: str) -> str:
    """Every function that takes a backend's name passes it through this constructor."""
    backend = original(cls, name)
    return backend if caller_sees_cuda(2) else _respelt(backend, _TO_MUSA)


def _as_seen(original: Callable[..., str], *args: Any, **kwargs: Any) -> str:
    backend = original(*args, **kwargs)
    return _respelt(backend, _TO_CUDA) if caller_sees_cuda(2) else backend


def _has_mccl() -> bool:
    return "mccl" in dist.Backend.backend_list


def _is_nccl_available(original: Callable[[], bool]) -> bool:
    return _has_mccl() if caller_sees_cuda(2) else original()


def _is_backend_available(original: Callable[[str], bool], backend: str) -> bool:
    return original(_respelt(backend.lower(), _TO_MUSA) if caller_sees_cuda(2) else backend)


def _new_group(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Sets the group's main backend. If several were asked for, torch records gloo or nothing."""
    group, store = original(*args, **kwargs)
    config = dist.distributed_c10d._world.pg_backend_config.get(group, "")
    if "mccl" in config and group.name() in ("gloo", "undefined"):
        group._set_default_backend(dist.Backend.backend_type_map["mccl"])
    elif "gloo" in config and group.name() == "undefined":
        group._set_default_backend(dist.Backend.backend_type_map["gloo"])
    return group, store


def _can_split(group: Any) -> bool:
    """MCCL cannot split a group so far. gloo claims to, but hangs if it serves two kinds of device."""
    backend = group._get_backend(torch.device("musa"))
    return bool(backend.supports_splitting and backend.name() != "gloo")


def _split_group(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A device mesh asks for this once a group has a `device_id`."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    world: Any = dist.distributed_c10d._get_default_group()
    parent, parts = given.pop("parent_pg", None) or world, given.pop("split_ranks", None)
    if not (parts and all(parts) and world.bound_device_id) or _can_split(parent):
        return original(*args, **kwargs)
    given["backend"] = given.get("backend") or dist.get_backend(parent)
    groups = [
        dist.new_group(
            [dist.get_global_rank(parent, rank) for rank in part],
            use_local_synchronization=parent is not world,  # Ranks outside the parent do not come here.
            **given,
        )
        for part in parts
    ]
    return next((group for group in groups if isinstance(group, dist.ProcessGroup)), None)


def _set_timeout(original: Callable[..., None], timeout: datetime.timedelta, group: Any = None) -> None:
    """Sets the timeout on each of the group's backends. torch's function knows only NCCL and gloo."""
    device, chosen = torch.device("musa"), group or dist.distributed_c10d._get_default_group()
    if not (isinstance(chosen, dist.ProcessGroup) and device in chosen._device_types):
        return original(timeout, group)
    for each in chosen._device_types:
        backend = chosen._get_backend(each)
        getattr(backend, "wrapped_pg", backend)._set_default_timeout(timeout)


class _NcclOptions:
    """Only the priority is used. The others tune NCCL's kernels, and change no result."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = SimpleNamespace()
        self._timeout = datetime.timedelta(minutes=10)


class _AnyMcclGroup(type):
    def __instancecheck__(cls, backend: Any) -> bool:
        return isinstance(backend, torch._C._distributed_c10d.Backend) and backend.name() == "mccl"


class _ProcessGroupNCCL(metaclass=_AnyMcclGroup):
    """Inference servers construct this class directly, for groups that they keep out of torch's records."""

    Options = _NcclOptions

    def __new__(cls, store: Any, rank: int, size: int, options: Any = None, timeout: Any = None) -> Any:
        if isinstance(options, datetime.timedelta):
            options, timeout = None, options
        group: Any = torch._C._distributed_c10d._DistributedBackendOptions()
        group.store, group.group_rank, group.group_size, group.group_id = store, rank, size, "unnamed"
        group.timeout = timeout or (options or _NcclOptions())._timeout
        return dist.Backend._plugins["MCCL"].creator_fn(group, options)


def _check_hook(original: Callable[..., None], parallel: Any, hook: Callable[..., Any]) -> None:
    """Hides the hook's name from torch, which allows its bfloat16 hooks only with NCCL.

    MCCL has bfloat16 too.
    """
    nameless = functools.wraps(hook)(functools.partial(hook))
    vars(nameless)["__name__"] = "hook"
    original(parallel, nameless)


@patch("distributed")
def _distributed(journal: Journal) -> None:
    if not dist.is_available():
        return
    journal.wrap(dist.Backend, "__new__", _new_backend)
    journal.wrap(dist.distributed_c10d, "_new_process_group_helper", _new_group)
    journal.wrap(dist.distributed_c10d, "_set_pg_timeout", _set_timeout)
    journal.wrap(torch.nn.parallel.DistributedDataParallel, "_check_comm_hook", _check_hook)
    wrappers: dict[str, Callable[..., Any]] = {
        "get_backend": _as_seen,
        "get_backend_config": _as_seen,
        "get_default_backend_for_device": _as_seen,
        "is_backend_available": _is_backend_available,
        "is_nccl_available": _is_nccl_available,
        "split_group": _split_group,
    }
    for name, wrapper in wrappers.items():
        journal.wrap(dist.distributed_c10d, name, wrapper)
        journal.replace(dist, name, getattr(dist.distributed_c10d, name))
    journal.add(dist, "ProcessGroupNCCL", getattr(dist, "ProcessGroupMCCL", _ProcessGroupNCCL))
    journal.replace(
        torch.cuda.nccl, "version", lambda: NCCL_VERSION if caller_sees_cuda() else musa().mccl.version()
    )


def _new_mesh(original: Callable[..., None], self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
    original(self, _TO_MUSA.get(device_type, device_type), *args, **kwargs)


def _mesh_device_type(mesh: Any) -> str:
    own = str(mesh._device_type)
    return _TO_CUDA.get(own, own) if caller_sees_cuda() else own


@patch("DeviceMesh", after="torch.distributed.device_mesh")
def _device_mesh(journal: Journal) -> None:
    if not dist.is_available():
        return
    journal.wrap(dist.device_mesh.DeviceMesh, "__init__", _new_mesh)
    journal.add(dist.device_mesh, "split_group", dist.distributed_c10d.split_group)
    if isinstance(vars(dist.device_mesh.DeviceMesh).get("device_type"), property):
        journal.replace(dist.device_mesh.DeviceMesh, "device_type", property(_mesh_device_type))


def _new_scaler(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    has_device = bool(args) and isinstance(args[0], str | torch.device)
    device = args[0] if has_device else kwargs.pop("device", "cuda")
    original(self, *args[has_device:], **kwargs)
    self._device = as_musa(torch.device(device).type)


def _materialize(original: Callable[..., None], module: Any, device: Any, ignored: Any, handle: Any) -> None:
    original(module, device, ignored)


@patch("FSDP", after="torch.distributed.fsdp")
def _fsdp(journal: Journal) -> None:
    """torch_musa replaces these two with its own, which lack an argument each."""
    from torch.distributed.fsdp import _init_utils, sharded_grad_scaler

    if "device" not in inspect.signature(sharded_grad_scaler.ShardedGradScaler).parameters:
        journal.wrap(sharded_grad_scaler.ShardedGradScaler, "__init__", _new_scaler)
    if len(inspect.signature(_init_utils._materialize_meta_module).parameters) == 3:
        journal.wrap(_init_utils, "_materialize_meta_module", _materialize)
