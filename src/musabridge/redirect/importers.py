"""A package that imports torch_musa is written for MUSA, so it gets the MUSA-aware view.

The main script does not. Many CUDA scripts have that import added, and would choose the CPU in that view.
"""

import sys
from types import CodeType, FrameType
from typing import Any

from musabridge.patching import Journal, imports, patch
from musabridge.patching.journal import namespaces
from musabridge.redirect.views import add_aware_package

_VENDOR = "torch_musa"
_SCRIPTS = ("__main__", "__mp_main__")
_MACHINERY = ("importlib", "_frozen_importlib", "_frozen_importlib_external", "musabridge")


def _package(namespace: dict[str, Any]) -> str:
    """`__package__` names it also in a module that runs as `__main__`."""
    return str(namespace.get("__package__") or namespace.get("__name__", _SCRIPTS[0])).partition(".")[0]


def _names_vendor(code: CodeType) -> bool:
    """Whether the code itself names torch_musa. torch and pickle also import it from C, under any caller."""
    names = (*code.co_names, *code.co_consts)
    return any(isinstance(name, str) and name.partition(".")[0] == _VENDOR for name in names)


def _declare(namespace: dict[str, Any]) -> None:
    if (package := _package(namespace)) not in _SCRIPTS:
        add_aware_package(package)


def _note_importer() -> None:
    frame: FrameType | None = sys._getframe()
    while frame and _package(frame.f_globals) in _MACHINERY:
        frame = frame.f_back
    if frame and _names_vendor(frame.f_code):
        _declare(frame.f_globals)


@patch("importers", after=_VENDOR)
def _importers(journal: Journal) -> None:
    for namespace in namespaces().values():  # These imported it before the activation.
        if namespace.get(_VENDOR) is sys.modules[_VENDOR]:
            _declare(namespace)
    _note_importer()  # The import of torch_musa that is now running may be what activated musabridge.
    imports.on_each_import(journal, _VENDOR, _note_importer)
