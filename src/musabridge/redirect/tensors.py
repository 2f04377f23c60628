"""Tensors and storages: moving them, asking where they are, and the legacy tensor types."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core.legacy_types import DTYPES, SparseLegacyType, legacy_types
from musabridge.patching import Journal, patch
from musabridge.redirect.compiled import extension
from musabridge.redirect.forwarding import as_musa, translating
from musabridge.redirect.views import caller_sees_cuda

_BASE = torch._C.TensorBase
_LEGACY_DTYPES = {
    f"torch.{module}.{name}": dtype
    for module in ("cuda", "musa", "cuda.sparse", "musa.sparse")
    for name, dtype in DTYPES.items()
}


def cuda(self: torch.Tensor, device: Any = None, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Returns this tensor on the GPU. Takes `non_blocking` and `memory_format` as `to` does."""
    if device is None:
        device = "musa"
    elif not isinstance(device, int) and torch.device(device := as_musa(device)).type != "musa":
        raise RuntimeError("Invalid device, must be cuda device")
    return _BASE.to(self, device, None, *args, **kwargs)


cuda.__module__, cuda.__qualname__ = "torch", "Tensor.cuda"  # The name under which it is pickled.


def _legacy_dtype(kind: Any) -> torch.dtype | None:
    """The dtype that a legacy GPU type, or the name of one, stands for."""
    return _LEGACY_DTYPES.get(f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else kind)


def _type(self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if legacy := _legacy_dtype(dtype):
        return self.to(self.device if self.device.type == "musa" else "musa", legacy, *args, **kwargs)
    result = _BASE.type(self, dtype, *args, **kwargs)
    if isinstance(result, str) and caller_sees_cuda():
        return result.replace("torch.musa.", "torch.cuda.")
    return result


@patch("Tensor.to")
def _moves(journal: Journal) -> None:
    journal.on_undo(extension().redirect_moves())


@patch("Tensor.cuda")
def _cuda(journal: Journal) -> None:
    # torch's `Tensor.cuda` insists on a device of the type CUDA, and `torch.device("cuda")` no longer has
    # that type.
    journal.replace(torch.Tensor, "cuda", cuda)


@patch("is_cuda")
def _is_cuda(journal: Journal) -> None:
    journal.replace(torch.Tensor, "is_cuda", extension().is_cuda_descriptor(_BASE))
    # `is_cuda` is False when torch asks. Otherwise torch would share this storage through CUDA IPC.
    on_gpu = property(lambda storage: storage.device.type == "musa" and caller_sees_cuda())
    journal.replace(torch.UntypedStorage, "is_cuda", on_gpu)
    journal.replace(torch.TypedStorage, "is_cuda", on_gpu)


def _is_legacy_storage(original: Callable[..., bool], kind: Any, storage: Any) -> bool:
    if (
        kind.__module__ == "torch.cuda"
        and type(storage) is torch.TypedStorage
        and storage._untyped_storage.device.type == "musa"
    ):
        return bool(storage.dtype == kind._dtype)
    return original(kind, storage)


@patch("legacy_storages")
def _legacy_storages(journal: Journal) -> None:
    journal.wrap(torch.storage._LegacyStorageMeta, "__instancecheck__", _is_legacy_storage)


@patch("legacy_types")
def _legacy_types(journal: Journal) -> None:
    for name, kind in legacy_types("torch.cuda").items():
        journal.replace(torch.cuda, name, kind)
    for name, kind in legacy_types("torch.cuda.sparse", SparseLegacyType).items():
        journal.add(torch.cuda.sparse, name, kind)
    # `x.new(3, device="cuda")` compares the name with its own before it dispatches.
    journal.on_undo(extension().intercept(_BASE.new, "names_cuda", functools.partial(translating, _BASE.new)))
    journal.replace(torch.Tensor, "type", extension().tensor_type_method(_BASE, _type))

    made_gpu_the_default = False

    def set_default_tensor_type(original: Callable[[Any], None], t: Any) -> None:
        nonlocal made_gpu_the_default
        dtype = _legacy_dtype(t)
        original(t) if dtype is None else torch.set_default_dtype(dtype)
        if dtype is not None or made_gpu_the_default:
            made_gpu_the_default = dtype is not None
            torch.set_default_device("musa" if made_gpu_the_default else None)
            if not made_gpu_the_default:  # torch 2.9's get_default_device fails on the None that is left.
                vars(torch._GLOBAL_DEVICE_CONTEXT).pop("device_context", None)

    journal.wrap(torch, "set_default_tensor_type", set_default_tensor_type)
