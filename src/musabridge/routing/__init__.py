"""The router that the backend and the supplement share, and the routes that need no SDK."""

import enum
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).with_name("csrc")
# A small operator makes dozens of calls into other libraries, and each stub would be a miss of the cache.
COMPILE_FLAGS: list[str | Path] = ["-fno-plt", "-iquote", SOURCES.parent.parent]


class Kind(enum.IntFlag):
    REAL, INTEGER, COMPLEX, BOOLEAN = 1, 2, 4, 8
    ANY = 15
    # A kernel gets such operands only if it asks for them.
    FLOAT8 = 16


@dataclass(frozen=True)
class Router:
    """What compositions and kernels need of the compiled router that calls them."""

    # A dispatch key that nothing else in the process uses.
    key: str
    # The module with what csrc/bindings.h defines.
    compiled: Any
    # Takes a boolean tensor, a message, and a size to end it with.
    fail_if_any: Callable[..., None]
    # Gives the runtime's handle of the current stream. A router without it runs no kernels.
    stream: Callable[[], int] | None = None


# Fills the registry with an operator's kernel, and gives the kinds that it serves on this machine.
_load_kernel: Callable[[str], int] | None = None


def sources() -> list[Path]:
    return sorted(SOURCES.glob("*.cpp"))


def offer_kernels(load: Callable[[str], int]) -> None:
    global _load_kernel
    _load_kernel = load


def give_python_routes(router: Router, *more: str) -> None:
    """They are imported when the first is needed. `more` names modules that add compositions."""

    def load(name: str, kernel: bool) -> int:
        composed, *_ = map(importlib.import_module, (f"{__name__}.composed", *more))
        kinds = (_load_kernel(name) if router.stream and _load_kernel else 0) if kernel else Kind.ANY
        return int(kinds if kinds and composed.load(router, name, kernel) else 0)

    def remedy(name: str) -> str:
        return str(importlib.import_module(f"{__name__}.refusals").remedy(name))

    router.compiled.use_python_routes(router.key, load, remedy)
