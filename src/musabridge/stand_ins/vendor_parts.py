"""The native code of the stand-in for torch_musa. Commands list it without importing the stand-in."""

import functools
from pathlib import Path
from typing import NamedTuple

import torch

from musabridge import backend, compile_cache, emulator
from musabridge.compile_cache import Part
from musabridge.stand_ins.vendor_files import INCLUDE_ROOT

GRAPH_MODULE = "_torch_musa_graph"


class Parts(NamedTuple):
    emulator: Part
    backend: Part
    graph: Part


@functools.cache
def parts() -> Parts:
    return Parts(emulator.part("cpu"), backend.part(emulator.sdk("cpu")), _graph())


def library(part: Part) -> Path:
    """The path of the part's first library."""
    return compile_cache.location(part) / "lib" / part.libraries[0].filename


def _graph() -> Part:
    sdk, sources = emulator.sdk("cpu"), INCLUDE_ROOT / "torch_musa" / "csrc"
    # Before 2.9, torch's builder passes these, and only modules that agree on them share their classes.
    abi = {
        name: getattr(torch._C, f"_PYBIND11_{name}", None)
        for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")
    }
    module = compile_cache.torch_library(
        f"{GRAPH_MODULE}.so",
        [[sources / "core" / "Graph.cpp"]],
        compile_flags=[
            *("-O0", "-I", INCLUDE_ROOT, "-isystem", sdk.include),
            *(f'-DPYBIND11_{name}="{value}"' for name, value in abi.items() if value is not None),
        ],
        link_flags=["-L", sdk.lib, "-lmusart"],
        python=True,
    )
    return Part("torch-musa-graph", [module], inputs=[sources, sdk.include])
