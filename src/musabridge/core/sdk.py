"""Finds the MUSA SDK, by the rules that torch_musa uses."""

import contextlib
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from musabridge.core import cards, settings
from musabridge.core.errors import MusabridgeError

_STANDARD_ROOT = Path("/usr/local/musa")
_PCI_VENDOR = "0x1ed5"
# The header of the newer SDK layout comes first.
MUDNN_HEADERS = ("mudnncxx/mudnn.h", "mudnn.h")
_offered: dict[str, Callable[[], Path]] = {}
_offered_headers: list[Path] = []


@dataclass(frozen=True)
class Sdk:
    """A folder laid out as the MUSA SDK is: the vendor's, or the emulator's."""

    root: Path
    # For the host code that calls it. That code decides how fast a GPU gets through small operators.
    optimization: str = "-O2"

    @property
    def include(self) -> Path:
        return self.root / "include"

    @property
    def lib(self) -> Path:
        return self.root / "lib"

    @property
    def mcc(self) -> Path:
        return self.root / "bin" / "mcc"

    def library(self, name: str) -> Path:
        return self.lib / f"lib{name}.so"

    def compute_libraries(self) -> list[str]:
        """What to link for the runtime, muDNN and muRAND. Which muDNN library has the classes varies."""
        found = [name for name in ("musart", "mudnncxx", "mudnn", "murand") if self.library(name).is_file()]
        has_mudnn_header = any((self.include / name).is_file() for name in MUDNN_HEADERS)
        components = {
            "muDNN": has_mudnn_header and {"mudnn", "mudnncxx"} & {*found},
            "muRAND": (self.include / "murand.h").is_file() and "murand" in found,
        }
        if missing := " and ".join(name for name, present in components.items() if not present):
            raise MusabridgeError(
                f"The MUSA SDK at {self.root} is broken: it lacks the header or library of {missing}.",
                "Install that into the SDK, or set MUSA_HOME to a complete one.",
            )
        return found


def find_sdk() -> Sdk | None:
    """The installed SDK, or None where there is none. One that is named but incomplete is an error."""
    located = _locate()
    if located is None:
        return None
    root, origin = located
    sdk = Sdk(root.resolve())
    for needed in (sdk.include / "musa_runtime_api.h", sdk.library("musart")):
        if not needed.is_file():
            raise MusabridgeError(
                f"The MUSA SDK at {root} (found through {origin}) is broken: {needed} is missing.",
                "Reinstall the SDK or set MUSA_HOME to a complete one. To emulate instead, pass "
                "`--emulate cpu` to `musabridge run`.",
            )
    return sdk


def offer_libraries(builders: Mapping[str, Callable[[], Path]], include: Path) -> None:
    """For an emulator, whose libraries do not exist until they are needed."""
    _offered.update(builders)
    _offered_headers[:] = [include]


def find_library(name: str) -> Path | None:
    """One of the libraries that an SDK may lack, such as `mccl`."""
    if name in _offered:
        return _offered[name]()
    return _if_present(lambda sdk: sdk.library(name))


def mccl_serves(capability: tuple[int, int]) -> bool:
    """Whether MCCL supports this card. An SDK has the library even if it does not."""
    return all(card.has_mccl for card in cards.CARDS.values() if card.capability == capability)


def find_header(name: str) -> Path | None:
    """The header of a library that an SDK may lack."""
    offered = (folder / name for folder in _offered_headers if (folder / name).is_file())
    return next(offered, None) or _if_present(lambda sdk: sdk.include / name)


def _if_present(place: Callable[[Sdk], Path]) -> Path | None:
    with contextlib.suppress(MusabridgeError):
        if (sdk := find_sdk()) and place(sdk).is_file():
            return place(sdk)
    return None


def find_card(root: Path = Path("/")) -> Path | None:
    """A sign of a Moore Threads GPU: its driver's device file, or its entry on the PCI bus."""
    vendors = root.glob("sys/bus/pci/devices/*/vendor")
    on_the_bus = (vendor.parent for vendor in vendors if vendor.read_text().strip() == _PCI_VENDOR)
    return next(root.glob("dev/mtgpu*"), None) or next(on_the_bus, None)


def _locate() -> tuple[Path, str] | None:
    for variable in settings.SDK_ROOTS:
        if root := os.environ.get(variable):
            return Path(root), variable
    if mcc := shutil.which("mcc"):
        found = Path(mcc).resolve().parent.parent
        # MATLAB and others ship an `mcc` too.
        if any(found.glob("*/*musa*")):
            return found, "mcc on PATH"
    if os.path.lexists(_STANDARD_ROOT):
        return _STANDARD_ROOT, "its standard place"
    return None
