"""Compiles and loads what a provider needs, until `torch.musa` exists."""

import functools
import importlib
import sys
from typing import TYPE_CHECKING

from musabridge import compile_cache, kernels
from musabridge.core import device_masks
from musabridge.core.errors import MusabridgeError
from musabridge.core.provider import Provider
from musabridge.cuda_home import extensions
from musabridge.stand_ins import vendor

if TYPE_CHECKING:
    from musabridge.backend.mccl import Mccl


def native_parts(provider: Provider) -> list[compile_cache.Part]:
    """All that must be compiled for this provider, in the order of linking."""
    from musabridge.redirect import compiled
    from musabridge.workarounds import isfinite

    parts = [compiled.PART, isfinite.PART]
    if not provider.is_ours:
        from musabridge.supplement.compiled import PART

        return [*parts, PART, *vendor.native_parts()]

    from musabridge import backend, emulator

    if provider.sdk:
        return [*parts, backend.part(provider.sdk)]
    assert provider.emulator
    return [*parts, emulator.part(provider.emulator), backend.part(emulator.sdk(provider.emulator))]


@functools.cache
def own_mccl(provider: Provider) -> "Mccl | None":
    """None where process groups are the provider's business."""
    if not provider.is_ours:
        return None
    from musabridge import emulator
    from musabridge.backend.mccl import Mccl

    return Mccl(provider.sdk or emulator.sdk(str(provider.emulator)))


def bring_up(provider: Provider) -> None:
    import torch

    from musabridge.redirect import compiled

    owner = torch._C._get_privateuse1_backend_name()
    if owner != "privateuseone" and (provider.is_ours or owner != "musa"):
        raise MusabridgeError(
            f"torch's one slot for an outside device (PrivateUse1) is already taken by {owner!r}.",
            f"Use an environment without the package that registers {owner!r}.",
        )
    parts = native_parts(provider)
    compile_cache.ensure_built(*parts)
    kernels.offer(functools.partial(extensions.kernel_tools, provider))
    if "torch_musa" in sys.modules:
        device_masks.note_counted()
    device_masks.reconcile()  # Before anything else can read the mask.
    if provider.kind == "torch_musa":
        _import_torch_musa()
        device_masks.note_counted()
    elif provider.is_ours:
        from musabridge import backend, emulator

        if provider.emulator and (is_computing := emulator.load(provider.emulator)):
            compiled.extension().share_cuda_with(is_computing)
        backend.register(parts[-1])
        kernels.take_recurrent_layers()
    if not provider.is_ours:
        from musabridge.routing import fallbacks
        from musabridge.supplement.compiled import extension

        fallbacks.configure(extension())


def _import_torch_musa() -> None:
    try:
        importlib.import_module("torch_musa")
        sys.modules["torch"].musa  # noqa: B018
    except Exception as error:
        raise MusabridgeError(
            f"torch_musa is installed but does not load: {type(error).__name__}: {error}",
            "Install the torch_musa that matches this torch and SDK, or uninstall it to use our backend.",
        ) from error
