"""Decides who provides `torch.musa`. Needs no torch, so that commands can ask before they start."""

import contextlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from musabridge.core import cards, settings
from musabridge.core.errors import MusabridgeError
from musabridge.core.provider import AUTO, EMULATORS, Provider
from musabridge.core.sdk import find_card, find_sdk
from musabridge.patching import Journal, imports
from musabridge.stand_ins import vendor

REQUESTS = (*EMULATORS, f"{vendor.NAME}[=RELEASE]")
OLDEST_TORCH = "2.7"


def has_torch_musa() -> bool:
    return imports.exists("torch_musa")


def prepare(emulate: str | None) -> str | None:
    """Checks the request for emulation, which is the variable's if none is given, and returns it."""
    source = "" if emulate else f" ({settings.EMULATE})"
    emulate = emulate or os.environ.get(settings.EMULATE) or None
    if emulate and vendor.is_named_by(emulate):
        vendor.offer(emulate)
        vendor.install()
    elif emulate not in (None, AUTO, *EMULATORS):
        raise MusabridgeError(
            f"There is no emulator named {emulate!r}{source}.", f"Ask for one of: {', '.join(REQUESTS)}."
        )
    card = cards.emulated()
    if emulate == "nvidia" and card != cards.DEFAULT:
        raise MusabridgeError(
            f"The NVIDIA emulator cannot play an {card.name}.",
            f"Use --emulate cpu, or leave out --card and {settings.CARD}.",
        )
    return emulate


def choose_provider(emulate: str | None, default: str | None = None) -> Provider | None:
    """None means that this machine has no MUSA and that no emulator was asked for."""
    emulate = prepare(emulate) or default
    is_registered = hasattr(sys.modules.get("torch"), "musa")
    if emulate in EMULATORS:
        if has_torch_musa() or is_registered:
            raise MusabridgeError(
                "The emulator cannot be used: torch_musa or another package provides torch.musa here.",
                "Run without emulation, or emulate in an environment that lacks that package.",
            )
        return Provider("emulator", emulator=emulate)
    if has_torch_musa():
        return Provider("torch_musa")
    if is_registered:
        return Provider("registered")
    if sdk := find_sdk():
        return Provider("sdk", sdk=sdk)
    # If the machine also has an NVIDIA card, a program that asked for no emulator keeps its real CUDA.
    if (card := find_card()) and (emulate == AUTO or not Path("/dev/nvidiactl").exists()):
        raise MusabridgeError(
            f"This machine has a Moore Threads GPU ({card}), but no torch_musa or MUSA SDK was found.",
            "Install either, or set MUSA_HOME. To emulate instead, use `musabridge run --emulate cpu`.",
        )
    if emulate == AUTO:
        print("musabridge: no MUSA installation found; emulating its GPUs on the CPU", file=sys.stderr)
        return Provider("emulator", emulator="cpu")
    return None


def check_torch_version(version: str) -> None:
    if Version(version).release[:2] < Version(OLDEST_TORCH).release:
        raise MusabridgeError(
            f"torch {version} is too old: musabridge needs {OLDEST_TORCH} or newer.",
            "Upgrade torch (with torch_musa, upgrade the two together).",
        )


def check_installed_torch() -> str:
    """torch's version, found without the seconds that importing it takes."""
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        raise MusabridgeError("torch is not installed.", f"Install torch {OLDEST_TORCH} or newer.") from None
    check_torch_version(version)
    return version


@contextlib.contextmanager
def without_autoload() -> Iterator[None]:
    """Lets torch be imported without any device plugin, this one included."""
    journal = Journal()
    journal.set_item(os.environ, settings.TORCH_AUTOLOAD, "0")
    journal.set_item(os.environ, settings.ACTIVE, "0")
    try:
        yield
    finally:
        journal.undo()
