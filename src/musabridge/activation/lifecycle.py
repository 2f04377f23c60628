"""Activation and deactivation: the state of this process."""

import importlib
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from musabridge import stand_ins
from musabridge.activation import children, failure, nvidia_binaries, variables
from musabridge.activation.bring_up import bring_up, own_mccl
from musabridge.activation.choice import check_torch_version, choose_provider, has_torch_musa, prepare
from musabridge.core import capabilities, device_masks, settings
from musabridge.core.errors import MusabridgeError
from musabridge.core.provider import AUTO, Provider
from musabridge.patching import Journal, Patch, PatchSet, imports
from musabridge.stand_ins import vendor

# These packages keep the originals that they imported from torch, because our replacements may call them.
_KEEP_ORIGINALS = ("musabridge", "torch", "torch_musa", *sys.stdlib_module_names)

_lock = threading.RLock()
# A device cannot be unregistered from torch, so the provider outlives deactivation.
_provider: Provider | None = None
_patches: PatchSet | None = None
_disabled: frozenset[str] = frozenset()


def activate(emulate: str | None, disable: Iterable[str], follows_import: bool = False) -> bool:
    """`follows_import` says that `import torch` is only now ending, so nobody holds its functions yet."""
    if vendor.is_named_by(emulate or os.environ.get(settings.EMULATE)):
        _offer_stand_in(emulate)
        emulate = AUTO
    disabled = frozenset([disable] if isinstance(disable, str) else disable)
    if "torch" not in sys.modules and has_torch_musa():
        device_masks.reconcile(is_final=False)  # torch_musa counts its cards during the import.
        if variables.variables.name not in disabled:
            variables.mirror()
    import torch  # noqa: F401

    with _lock:
        if _provider is not None and emulate not in (None, AUTO, _provider.emulator):
            conflict = MusabridgeError(
                f"This process already uses {_provider}.", f"Start another process to emulate on {emulate!r}."
            )
            raise conflict if _patches else failure.record(conflict)
        if _patches is not None:
            failure.raise_if_recorded()
            if disabled <= _disabled:
                return True
            disabled |= _disabled
        failure.clear()
        try:
            return _start(emulate, disabled | {*settings.names(settings.DISABLE)}, follows_import)
        except Exception as error:
            raise failure.record(error) from error.__cause__ if isinstance(error, MusabridgeError) else error
        except BaseException as interruption:
            failure.record(interruption)
            raise


def _offer_stand_in(emulate: str | None) -> None:
    try:
        prepare(emulate)
    except MusabridgeError as error:
        import torch  # noqa: F401

        raise (error if _patches else failure.record(error)) from None


def _start(emulate: str | None, disabled: frozenset[str], follows_import: bool) -> bool:
    global _provider, _patches, _disabled
    provider = _provider or choose_provider(emulate)
    if provider is None:
        return False
    check_torch_version(sys.modules["torch"].__version__)
    stand_ins.check_no_other_layer()

    patches = PatchSet(_all_patches(provider, disabled), disabled, failure.record)
    if _provider is None:
        bring_up(provider)
        capabilities.declare(provider.capabilities)
        _provider = provider
    deactivate()  # Undoes an earlier activation, in case this one disables more patches.
    if "nvcc" in disabled and settings.INSTALLATION in os.environ:
        raise MusabridgeError(
            "The patch 'nvcc' cannot be disabled: a parent process has already changed PATH and CUDA_HOME.",
            f"Set {settings.DISABLE}=nvcc before `musabridge run`.",
        )
    stand_ins.withdraw(disabled)
    try:
        patches.apply()
        if not follows_import:
            patches.rebind(except_in=_KEEP_ORIGINALS)
    except BaseException:
        # The failure's changes lie on top of the patches, so they are undone first. The caller records it
        # again.
        failure.clear()
        patches.undo()
        raise
    _patches, _disabled = patches, disabled
    return True


def _all_patches(provider: Provider, disabled: frozenset[str]) -> list[Patch]:
    from musabridge import integrations, redirect, workarounds
    from musabridge.collectives.patches import mccl
    from musabridge.cuda_home import extensions

    def cover_children(journal: Journal) -> None:
        for name, value in children.variables(provider.emulator, disabled).items():
            journal.set_item(os.environ, name, value)
        children.complete_environments(journal)

    return [
        variables.variables,
        mccl(own_mccl(provider)),
        *redirect.PATCHES,
        *integrations.PATCHES,
        *workarounds.PATCHES,
        *([] if provider.is_ours else importlib.import_module("musabridge.supplement").PATCHES),
        *extensions.patches(provider),
        *_emulated_triton(provider),
        *stand_ins.PATCHES,
        nvidia_binaries.PATCH,
        Patch("child_processes", cover_children, "torch"),
    ]


def _emulated_triton(provider: Provider) -> list[Patch]:
    from musabridge.emulator.triton import interpreted, nvidia

    if provider.emulator == "nvidia":
        return [nvidia.PATCH]
    return [interpreted.PATCH] if provider.emulator or vendor.request() else []


def deactivate() -> None:
    global _patches
    with _lock:
        failure.clear()
        if _patches is not None:
            _patches.undo()
            _patches = None


def status() -> dict[str, Any]:
    return {
        "active": _patches is not None,
        "provider": _provider and _provider.kind,
        "emulator": _provider and (_provider.emulator or vendor.request()),
        "patches": dict(_patches.states) if _patches else {},
    }


def activate_after_import() -> None:
    """For a process that inherited the request. Both torch's entry point and the start-up hook call this."""
    # Other backends load during `import torch`, and torch_musa may be the one importing it.
    for package in ("torch", "torch_musa"):
        if imports.is_importing(package):
            return imports.after_import(Journal(), package, activate_after_import)
    if not settings.flag(settings.ACTIVE) or failure.is_recorded():
        return
    try:
        activate(None, (), follows_import=True)
    except MusabridgeError as error:
        # Programs catch ImportError, so we exit instead. In a thread an exit prints nothing, so we print
        # first.
        print(f"musabridge: {error}", file=sys.stderr)
        sys.exit(1)
