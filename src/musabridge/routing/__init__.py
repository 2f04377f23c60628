"""The router that the backend and the supplement share, and the routes that need no SDK."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).with_name("csrc")
COMPILE_FLAGS: list[str | Path] = ["-iquote", SOURCES.parent.parent]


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


# Fills the registry with an operator's kernel, and says whether this machine can run it.
_load_kernel: Callable[[str], bool] | None = None


def sources() -> list[Path]:
    return sorted(SOURCES.glob("*.cpp"))


def offer_kernels(load: Callable[[str], bool]) -> None:
    global _load_kernel
    _load_kernel = load


def give_python_routes(router: Router, *more: str) -> None:
    """They are imported when the first is needed. `more` names modules that add compositions."""

    def load(name: str, kernel: bool) -> bool:
        composed, *_ = map(importlib.import_module, (f"{__name__}.composed", *more))
        if kernel and not (router.stream and _load_kernel and _load_kernel(name)):
            return False
        return bool(composed.load(router, name, kernel))

    router.compiled.use_python_routes(router.key, load)
