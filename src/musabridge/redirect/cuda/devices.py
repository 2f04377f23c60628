"""`torch.cuda`: whether there is a GPU, which one is current, and what it is."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core import device_masks, settings
from musabridge.core.architectures import cuda_version
from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal, patch
from musabridge.patching.journal import can_divert
from musabridge.redirect import visible_devices
from musabridge.redirect.forwarding import as_musa, device_index, forward, musa, provide
from musabridge.redirect.properties import CudaDeviceProperties
from musabridge.redirect.views import caller_is_torch, caller_sees_cuda, calling_module

_INDUCTOR_CACHE = "torch._inductor.codecache"


def _device_count() -> int:
    """Raises if no GPU answers, unless the user hid them all. A program that got 0 would choose the CPU."""
    count = visible_devices.device_count()
    if count == 0 and not device_masks.hides_all() and not caller_is_torch():
        raise MusabridgeError(
            "No MUSA GPU answers.",
            f"Run `musabridge doctor` to see why. To use the CPU on purpose, set {settings.CUDA_DEVICES}=-1.",
        )
    return count


def _is_available(sees_cuda: bool) -> bool:
    return (sees_cuda or _is_forced()) and _device_count() > 0


def _is_accelerator_available(original: Callable[[], bool]) -> bool:
    return original() or _device_count() > 0


def _is_forced() -> bool:
    """Whether either form of torchada's switch is on.

    It never applies to torch, which would take CUDA's paths.
    """
    is_on = settings.flag(settings.FORCE_CUDA_AVAILABLE) or vars(torch.cuda).get("_force_cuda_available")
    return bool(is_on) and not caller_is_torch()


def reported_cuda_version(as_cuda: bool) -> str | None:
    return "{}.{}".format(*cuda_version()) if as_cuda else None


def _properties(device: Any, as_cuda: bool) -> Any:
    return (CudaDeviceProperties if as_cuda else musa().get_device_properties)(device_index(device))


def _levels() -> list[str]:
    cards = [_properties(index, as_cuda=True) for index in range(musa().device_count())]
    return sorted({f"{card.major}{card.minor}" for card in cards})


@patch("cuda.availability")
def _availability(journal: Journal) -> None:
    early_is_available, early_device_count = torch.cuda.is_available, torch.cuda.device_count
    provide(journal, "is_available", lambda: _is_available(caller_sees_cuda()))
    provide(journal, "device_count", lambda: _device_count())
    provide(journal, "_device_count_nvml", lambda: _device_count())
    # Programs choose between the GPU and the CPU with these two. They may have imported torch's originals
    # before activation, so those are changed too.
    for early, answer in (
        (early_is_available, lambda: _is_available(caller_sees_cuda(2))),
        (early_device_count, _device_count),
    ):
        if can_divert(early):
            journal.divert(early, answer)
    journal.wrap(torch.accelerator, "is_available", _is_accelerator_available)
    journal.wrap(torch.cuda, "_is_compiled", lambda original: original() if caller_is_torch() else True)
    journal.replace(torch.backends.cuda, "is_built", lambda: True)
    # One frame further up, because the attribute's descriptor is in between.
    journal.compute(torch.version, "cuda", lambda _: reported_cuda_version(caller_sees_cuda(2)))


@patch("get_device_module")
def _device_module(journal: Journal) -> None:
    """`torch.musa` would tell CUDA-only code a capability on another scale, and lacks CUDA's names."""
    original = torch.get_device_module

    # Dynamo expects an `lru_cache` here, and guards on the function inside it. That must be torch's own
    # function, whose answer does not depend on the view.
    @functools.wraps(getattr(original, "__wrapped__", original))
    @functools.lru_cache(maxsize=0)
    def get_device_module(device: Any = None) -> Any:
        module = original(device)
        return torch.cuda if module is musa() and caller_sees_cuda() else module

    journal.replace(torch, "get_device_module", get_device_module)


@patch("cuda.initialization")
def _initialization(journal: Journal) -> None:
    forward(journal, "_lazy_call", "_is_in_bad_fork", "is_initialized")
    # torch calls this before every first use of `cuda`, and a provider need not have one.
    provide(journal, "_lazy_init", lambda: getattr(musa(), "_lazy_init", lambda: None)())
    journal.compute(torch.cuda, "_initialized", lambda _: musa().is_initialized())


@patch("cuda.device")
def _device(journal: Journal) -> None:
    # torch's own `device` and `device_of` classes work through the last two of these.
    forward(journal, "current_device", "set_device", "synchronize", "can_device_access_peer", "ipc_collect")
    forward(journal, "_exchange_device", "_maybe_exchange_device")
    original: Callable[..., int] = torch.cuda._get_device_index

    def get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
        if isinstance(device, str | torch.device) and (named := torch.device(as_musa(device))).type == "musa":
            device = named.index
        return (
            int(musa().current_device())
            if device is None and optional
            else original(device, optional, allow_cpu)
        )

    provide(journal, "_get_device_index", get_device_index)


@patch("cuda.properties")
def _device_properties(journal: Journal) -> None:
    def get_device_properties(device: Any = None) -> Any:
        # When `torch.version.cuda` is None, Inductor's cache assumes an AMD GPU and reads `gcnArchName`.
        # Only the CUDA view has that.
        return _properties(device, caller_sees_cuda() or calling_module() == _INDUCTOR_CACHE)

    def get_device_capability(device: Any = None) -> tuple[int, int]:
        properties = _properties(device, caller_sees_cuda())
        return properties.major, properties.minor

    def get_arch_list() -> list[str]:
        return [f"sm_{level}" for level in _levels()] if caller_sees_cuda() else list(musa().get_arch_list())

    forward(journal, "current_blas_handle", "get_device_name", "is_bf16_supported", "is_tf32_supported")
    provide(journal, "get_device_properties", get_device_properties)
    provide(journal, "get_device_capability", get_device_capability)
    provide(journal, "get_arch_list", get_arch_list)
    provide(
        journal,
        "get_gencode_flags",
        lambda: " ".join(f"-gencode compute=compute_{level},code=sm_{level}" for level in _levels()),
    )
