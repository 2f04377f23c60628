"""MTML, the management library. Like the vendor's, it needs neither torch nor the runtime."""

import functools
from pathlib import Path

from musabridge import compile_cache

_EMULATOR, _SOURCES = Path(__file__).parents[1], Path(__file__).with_name("management")


@functools.cache
def part(platform: str) -> compile_cache.Part:
    library = compile_cache.Library(
        "libmtml.so",
        [[_SOURCES / "mtml.cpp", _SOURCES / f"{platform}.cpp"]],
        compile_flags=["-I", _EMULATOR / "include"],
        link_flags=["-ldl"],
    )
    shared = [_EMULATOR / "csrc" / "cpu" / "cards.h", _EMULATOR / "include" / "musa_runtime_api.h"]
    return compile_cache.Part(f"mtml-{platform}", [library], inputs=[_SOURCES, *shared])
