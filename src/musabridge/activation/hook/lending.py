"""Lends the installed torch, and musabridge, to the environment that pip, build or uv makes for one build.

That has either no torch or one from the index, which finds no GPU and would not fit the torch that later
loads the extension. The rest of the environment stays isolated. This file uses the standard library alone.
"""

import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType
from typing import Any

_DISTRIBUTIONS = ("torch", "torch_musa", "musabridge")
# `nvidia` holds the libraries of a torch that was built for CUDA.
_PACKAGES = (*_DISTRIBUTIONS, "torchgen", "functorch", "nvidia")


def lend(folders: list[str]) -> None:
    sys.meta_path.insert(0, _InFront(folders))
    sys.meta_path.append(_Behind(folders))


class _InFront:
    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        return _find(name, self._folders) if name in _PACKAGES else None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        from importlib.metadata import Distribution

        if context is not None and "path" not in vars(context):
            for name in _DISTRIBUTIONS:
                if context.name is None or context.name.lower().replace("-", "_") == name:
                    yield from Distribution.discover(name=name, path=self._folders)


class _Behind:
    """Finds the dependencies of the lent packages, if the build's environment lacks them."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        is_for_lent = frame and frame.f_code.co_filename.startswith(
            tuple(f"{each}/" for each in self._folders)
        )
        return _find(name, self._folders) if is_for_lent and path is None else None


def _find(name: str, folders: list[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.submodule_search_locations is not None:
        # A namespace package would otherwise compute its search path again from sys.path.
        spec.submodule_search_locations = list(spec.submodule_search_locations)
    return spec
