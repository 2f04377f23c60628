"""MCCL: NCCL on NVIDIA, and TCP on the CPU."""

import functools
from pathlib import Path

from musabridge import compile_cache, emulator
from musabridge.compile_cache.part import Flags
from musabridge.emulator import cuda_toolkit

_SOURCES = Path(__file__).with_name("collectives")
_RUNTIME_HEADER = Path(__file__).parents[1] / "csrc" / "emulator.h"
_FILES = {"cpu": ("sockets", "reductions", "over_sockets"), "nvidia": ("over_nccl",)}


def _nccl_run_paths() -> Flags:
    """Lets a program find NCCL even if it has not loaded torch, which would have loaded NCCL."""
    folders = {wheel.with_name("nccl") / "lib" for wheel in cuda_toolkit.wheels()}
    return [word for folder in sorted(folders) for word in ("-Xlinker", "-rpath", "-Xlinker", folder)]


@functools.cache
def part(platform: str) -> compile_cache.Part:
    sdk = emulator.sdk(platform)
    library = compile_cache.Library(
        "libmccl.so",
        [[_SOURCES / f"{name}.cpp" for name in _FILES[platform]]],
        compile_flags=["-I", sdk.include, "-iquote", _RUNTIME_HEADER.parent],
        link_flags=["-L", sdk.lib, "-lmusart", "-ldl", *(_nccl_run_paths() if platform == "nvidia" else ())],
    )
    headers = [_RUNTIME_HEADER, sdk.include / "mccl.h", sdk.include / "musa_runtime_api.h"]
    return compile_cache.Part(f"mccl-{platform}", [library], inputs=[_SOURCES, *headers])
