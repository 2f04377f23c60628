"""Gives every package that imports torchada the MUSA-aware view."""

import sys
from importlib.machinery import ModuleSpec
from types import FrameType

import musabridge
from torchada._platform import is_musa_platform

_MACHINERY = ("torchada", "importlib", "_frozen_importlib", "_frozen_importlib_external")


def _package(frame: FrameType) -> str:
    """`__package__` names it also in a module that runs as `__main__`."""
    return str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__")).partition(".")[0]


def _note_importer() -> None:
    frame: FrameType | None = sys._getframe()
    while frame and (package := _package(frame)) in _MACHINERY:
        frame = frame.f_back
    if frame and is_musa_platform():
        musabridge.add_aware_package(package)


class _WatchedSpec(ModuleSpec):
    """Notices every import of a module. Its code runs only once, but each import reads `_initializing`."""

    @property
    def _initializing(self) -> bool:
        _note_importer()
        return bool(vars(self).get("_initializing"))

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        vars(self)["_initializing"] = value


def watch(module: str) -> None:
    """Notes who imports `module`. Each of the stand-in's public modules calls this."""
    sys.modules[module].__spec__.__class__ = _WatchedSpec  # type: ignore[assignment]
    _note_importer()
