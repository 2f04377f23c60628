"""Connects the extension builder to the provider in use. Activation runs this, so the builder loads late."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from musabridge import kernels
from musabridge.build import vendor_builder
from musabridge.core import settings
from musabridge.core.programs import COMPILER_WRAPPERS, unwrapped_path
from musabridge.core.provider import Provider
from musabridge.cuda_home import cmake, wrappers
from musabridge.cuda_home.home import RUNTIME, Home, Installation, ensure_home
from musabridge.patching import Journal, Patch

if TYPE_CHECKING:
    from musabridge.cuda_home.toolkit import Toolkit

_BUILDER = "torch.utils.cpp_extension"


def patches(provider: Provider) -> list[Patch]:
    home = functools.cache(lambda: _home(provider))
    return [
        Patch("nvcc", functools.partial(_patch_environment, home), "torch"),
        Patch("cpp_extension", functools.partial(_patch_builder, home), _BUILDER),
        *([] if provider.is_ours else [vendor_builder.PATCH]),
    ]


def environment(provider: Provider) -> dict[str, str]:
    """The variables that lead build tools to the nvcc stand-in. Needs no torch."""
    return _variables(_home(provider))


def cuda_home(provider: Provider) -> Path:
    """The folder that stands in for CUDA's toolkit."""
    return _home(provider).path


def toolkit(provider: Provider) -> "Toolkit":
    return _toolkit(_home(provider))


def kernel_tools(provider: Provider) -> kernels.Tools | None:
    """None where torch_musa runs on an SDK that has no headers."""
    home = _home(provider)
    if not (home.installation.emulator or home.installation.source):
        return None
    found = _toolkit(home)
    return kernels.Tools(found.sdk(), home.path.name, _variables(home), found.prepare_runtime)


def _home(provider: Provider) -> Home:
    home = ensure_home(Installation.of(provider))
    wrappers.add(home.path)
    return home


def _toolkit(home: Home) -> "Toolkit":
    from musabridge.cuda_home.toolkit import Toolkit

    return Toolkit(home)


def _variables(home: Home) -> dict[str, str]:
    installation = home.installation
    programs = [str(home.path / "bin"), str(home.path / COMPILER_WRAPPERS)]
    others = [folder for folder in unwrapped_path().split(os.pathsep) if folder not in programs]
    variables = {
        "CUDA_HOME": str(home.path),
        "CUDA_PATH": str(home.path),
        "PATH": os.pathsep.join([*programs, *others]),
        settings.PYTHON: sys.executable,
        settings.INSTALLATION: installation.to_json(),
        **wrappers.variables(home.path),
        **cmake.variables(home.path),
    }
    if os.environ.get(settings.CACHE_DIR):  # A relative one would mean another cache after a `cd`.
        variables[settings.CACHE_DIR] = str(home.path.parent)
    if installation.emulator:
        # For a program that was linked before the cache moved, or with no run path.
        searched, runtime = os.environ.get("LD_LIBRARY_PATH"), str(home.path / RUNTIME)
        others = [folder for folder in searched.split(os.pathsep) if folder != runtime] if searched else []
        variables["LD_LIBRARY_PATH"] = os.pathsep.join([*others, runtime])
    if installation.emulator == "nvidia":
        variables[settings.CUDA_TOOLKIT] = str(installation.source)
    return variables


def _patch_environment(home: Callable[[], Home], journal: Journal) -> None:
    for name, value in _variables(home()).items():
        journal.set_item(os.environ, name, value)


def _patch_builder(home: Callable[[], Home], journal: Journal) -> None:
    from musabridge.build import torch_patches

    torch_patches.apply(journal, sys.modules[_BUILDER], home().path, functools.partial(_toolkit, home()))
