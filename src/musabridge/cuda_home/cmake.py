"""Leads CMake to the stand-in, and `find_package(Torch)` to a torch that has CUDA.

CMake's own modules take the stand-in for nvcc, so its CUDA language and packages need nothing more.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from musabridge.core.architectures import ARCHITECTURES, cuda_capability
from musabridge.core.atomic import atomic_write
from musabridge.cuda_home.home import LAUNCHER, NVCC, Home

if TYPE_CHECKING:
    from musabridge.build.toolchain import Toolchain

_FOLDER = "cmake"


def write(home: Path) -> None:
    (home / _FOLDER).mkdir()
    for file in Path(__file__).with_name("packages").iterdir():
        atomic_write(home / _FOLDER / file.name, file.read_bytes())


def variables(home: Path) -> dict[str, str]:
    found = {"CUDACXX": str(home / NVCC), "Torch_ROOT": str(home / _FOLDER)}
    if "CUDAToolkit_ROOT" in os.environ:
        found["CUDAToolkit_ROOT"] = str(home)
    # For a compiler that is named by its whole path. The user's own launcher, such as ccache, stays.
    for name in ("CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_CXX_LINKER_LAUNCHER"):
        others = [
            each for each in os.environ.get(name, "").split(";") if each and not each.endswith(LAUNCHER)
        ]
        found[name] = ";".join([str(home / LAUNCHER), *others])
    return found


def facts(home: Home, toolchain: "Toolchain", architectures: list[str]) -> str:
    """For packages/TorchConfig.cmake: one on each line, each a CMake list."""
    levels = sorted({"{}{}".format(*cuda_capability(ARCHITECTURES[name])) for name in architectures})
    lists = {
        "version": [toolchain.torch_version],
        "root": [home.installation.places["torch"]],
        "includes": [*toolchain.torch_includes, str(toolchain.forwarding_headers)],
        "defines": toolchain.torch_defines,
        "levels": levels,
    }
    return "".join(f"\nmusabridge_{name}={';'.join(values)}" for name, values in lists.items())
