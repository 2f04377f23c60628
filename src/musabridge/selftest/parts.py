"""The parts of the self-test. Needs no torch, so that a broken one can be reported."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass

from musabridge.core.errors import MusabridgeError
from musabridge.selftest.check import Check


@dataclass(frozen=True)
class Part:
    module: str
    arguments: tuple[str, ...] = ()
    # For one check. Those that compile need longer.
    seconds: float = 300
    is_default: bool = True


PARTS = {
    "conformance": Part("conformance"),
    "operators": Part("operators"),
    "own_kernels": Part("own_kernels"),
    "assumptions": Part("assumptions"),
    "extension": Part("extension", seconds=900),
    "libraries": Part("libraries", seconds=900),
    "kernels": Part("conformance", ("kernels",), seconds=900, is_default=False),
}


def select(names: Sequence[str]) -> dict[str, list[str]]:
    """Each part that `names` reach, and those of them that belong to it."""
    chosen: dict[str, list[str]] = {}
    for name in names or [name for name, part in PARTS.items() if part.is_default]:
        part = name.partition("/")[0]
        if part not in PARTS:
            raise MusabridgeError(f"The self-test has no part {part!r}.", f"Choose from: {', '.join(PARTS)}.")
        chosen.setdefault(part, []).append(name.rstrip("/"))
    return chosen


def covers(name: str, check: str) -> bool:
    return f"{check}/".startswith(f"{name}/")


def checks(part: str) -> dict[str, Check]:
    """By their full names. This imports torch."""
    module = importlib.import_module(f"{__package__}.{PARTS[part].module}")
    return {f"{part}/{name}": check for name, check in module.checks(*PARTS[part].arguments).items()}
