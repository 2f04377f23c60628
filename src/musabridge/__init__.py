"""Run PyTorch projects written for CUDA on Moore Threads (MUSA) GPUs, unchanged.

Importing this package does nothing: call `activate()`, import `musabridge.auto`, or use `musabridge run`.

PYTEST_DONT_REWRITE: under `musabridge run`, pytest would warn that its plugin's package is already imported.
"""

from collections.abc import Iterable
from typing import Any

from musabridge.core import settings
from musabridge.core.errors import MusabridgeError

__all__ = ["MusabridgeError", "activate", "add_aware_package", "deactivate", "status"]


def activate(emulate: str | None = None, *, disable: Iterable[str] = ()) -> bool:
    """Make `cuda` mean `musa` in this process and its children, and return whether it now does.

    Away from MUSA this changes nothing, unless `emulate` is "cpu", "nvidia" or "torch_musa[=RELEASE]".
    `disable` names patches to leave out; `status()` lists them. The device is not initialised. After a
    failure, each question about the GPU raises it again, until `activate` succeeds or `deactivate` is called.
    """
    from musabridge.activation import lifecycle

    return lifecycle.activate(emulate, disable)


def deactivate() -> None:
    """Undo every patch. The `musa` device and its tensors stay usable under their own name."""
    from musabridge.activation import lifecycle

    lifecycle.deactivate()


def status() -> dict[str, Any]:
    """Whether musabridge is `active`, its `provider` and `emulator`, and the state of all `patches`."""
    from musabridge.activation import lifecycle

    return lifecycle.status()


def add_aware_package(name: str) -> None:
    """From now on, this package or module sees MUSA as it is, as those in MUSABRIDGE_AWARE_PACKAGES do."""
    from musabridge.redirect import views

    views.add_aware_package(name)


def _autoload() -> None:
    """Every `import torch` calls this, through the `torch.backends` entry point."""
    if settings.flag(settings.ACTIVE):
        from musabridge.activation import lifecycle

        lifecycle.activate_after_import()
