"""Modules that take the place of other people's, each in a folder that goes on the import path.

A program may import one before torch, and so before activation. A child process therefore offers them as soon
as its Python starts.
"""

import functools
import sys
from collections.abc import Collection
from pathlib import Path

from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal, Patch
from musabridge.stand_ins.flash import installed
from musabridge.stand_ins.nvml import hooks

# By the module's name, which is also its patch's.
_FOLDERS = {name: str(Path(__file__).with_name(name)) for name in ("torchada", "pynvml", "flash_attn")}
_withdrawn: set[str] = set()


def offer(besides: Collection[str]) -> None:
    if "torchada" not in besides:
        sys.path.insert(0, _FOLDERS["torchada"])
    if "pynvml" not in besides:
        _offer_nvml(Journal())
    if "flash_attn" not in besides:
        _offer_flash_attn(Journal())


def _offer_nvml(journal: Journal) -> None:
    """Last on the path: an installed pynvml has more names, and works through the hooks."""
    journal.insert(sys.path, len(sys.path), _FOLDERS["pynvml"])
    hooks.install(journal, is_wanted=lambda: "pynvml" not in _withdrawn)


def _offer_flash_attn(journal: Journal) -> None:
    """An installed flash_attn wins, unless it needs NVIDIA's cards."""
    folder = _FOLDERS["flash_attn"]
    if "flash_attn" in sys.modules or folder in sys.path:
        return
    if (source := installed.source_of("flash_attn")) is None:
        journal.insert(sys.path, len(sys.path), folder)
    elif installed.needs_nvidia(source.parent):
        journal.insert(sys.path, 0, folder)


def withdraw(names: Collection[str]) -> None:
    _withdrawn.clear()
    _withdrawn.update(names)
    for name, folder in _FOLDERS.items():
        if name in names and folder in sys.path:
            sys.path.remove(folder)
            _forget(name)


def _is_ours(name: str) -> bool:
    return str(getattr(sys.modules[name], "__file__", "")).startswith(_FOLDERS[name])


def _forget(name: str) -> None:
    for each in [each for each in sys.modules if each.partition(".")[0] == name]:
        del sys.modules[each]


def _forget_if_ours(name: str) -> None:
    if name in sys.modules and _is_ours(name):
        _forget(name)


def check_no_other_layer() -> None:
    if "torchada" in sys.modules and not _is_ours("torchada") and sys.modules["torchada"].is_musa_platform():
        raise MusabridgeError(
            "torchada has already patched torch in this process, and two layers cannot share it.",
            "Activate musabridge before importing it, as `musabridge run` does, or uninstall torchada.",
        )


def _torchada(journal: Journal) -> None:
    name = "torchada"
    if name in sys.modules and not _is_ours(name):
        journal.set_item(sys.modules, name, sys.modules[name])
        _forget(name)
    journal.on_undo(functools.partial(_forget, name))
    journal.insert(sys.path, 0, _FOLDERS[name])


def _nvml(journal: Journal) -> None:
    from musabridge.stand_ins.nvml import torch_cuda

    journal.on_undo(functools.partial(_forget_if_ours, "pynvml"))
    _offer_nvml(journal)
    torch_cuda.patch(journal)


def _flash_attn(journal: Journal) -> None:
    journal.on_undo(functools.partial(_forget_if_ours, "flash_attn"))
    _offer_flash_attn(journal)


PATCHES = [
    Patch("torchada", _torchada, "torch"),
    Patch("pynvml", _nvml, "torch"),
    Patch("flash_attn", _flash_attn, "torch"),
]
