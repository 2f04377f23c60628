"""Keeps MUSA_VISIBLE_DEVICES equal to CUDA_VISIBLE_DEVICES, whichever of them a program sets."""

import os
import warnings
from collections.abc import Callable
from typing import Any

from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import musa

_CUDA, _MUSA = "CUDA_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES"
# The value that both last had. It tells a child process which of the two its parent changed for it.
_AGREED = "MUSABRIDGE_AGREED_DEVICES"

_mirroring = False
_devices_were_counted = False


def reconcile() -> None:
    """The one that changed wins. If the user set both, that is MUSA's."""
    agreed, musa_mask = os.environ.get(_AGREED), os.environ.get(_MUSA)
    _set_both(musa_mask if musa_mask not in (agreed, None) else os.environ.get(_CUDA))


def all_devices_hidden() -> bool:
    return os.environ.get(_MUSA) in ("", "-1")


def note_devices_counted() -> None:
    global _devices_were_counted
    _devices_were_counted = True


def _set_both(mask: str | None, besides: str = "") -> None:
    global _mirroring
    _mirroring = True
    try:
        for variable in {_CUDA, _MUSA, _AGREED} - {besides}:
            if mask is None:
                os.environ.pop(variable, None)
            else:
                os.environ[variable] = mask
    finally:
        _mirroring = False


def _mirror(original: Callable[..., None], name: Any, *value: Any) -> None:
    original(name, *value)
    variable = os.fsdecode(name)
    if _mirroring or variable not in (_CUDA, _MUSA):
        return
    mask = os.fsdecode(value[0]) if value else None
    if mask != os.environ.get(_AGREED) and (_devices_were_counted or musa().is_initialized()):
        warnings.warn(
            f"{variable} changed after the GPUs were first queried, so it may affect only child processes. "
            "Set it earlier to choose this process's GPUs.",
            stacklevel=4,
        )
    _set_both(mask, besides=variable)


@patch("visible_devices")
def _visible_devices(journal: Journal) -> None:
    reconcile()
    # os.environ calls these two.
    journal.wrap(os, "putenv", _mirror)
    journal.wrap(os, "unsetenv", _mirror)
