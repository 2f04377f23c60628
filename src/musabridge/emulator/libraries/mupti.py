"""MUPTI's activity records: from the CPU runtime, or from NVIDIA's CUPTI."""

import functools
from pathlib import Path

from musabridge import compile_cache, emulator
from musabridge.compile_cache.part import Flags
from musabridge.core.errors import MusabridgeError
from musabridge.emulator import cuda_toolkit

_SOURCES = Path(__file__).with_name("tracing")


def _cupti() -> tuple[Flags, Flags]:
    """How to compile and link with the CUPTI that torch has loaded."""
    home = cuda_toolkit.cuda_home()
    for root in (*cuda_toolkit.wheels(), home / "extras" / "CUPTI", home):
        libraries = sorted(root.glob("lib*/libcupti.so.*"), key=lambda path: len(path.name))
        if libraries and (root / "include" / "cupti.h").is_file():
            headers: Flags = ["-isystem", home / "include", "-isystem", root / "include"]
            return headers, ["-L", libraries[0].parent, f"-l:{libraries[0].name}"]
    raise MusabridgeError(
        "Tracing kernels on the NVIDIA emulator needs CUPTI and its headers, and neither torch's wheels nor "
        f"{home} has them.",
        "Install the toolkit's CUPTI, or set MUSABRIDGE_DISABLE=profiler.kernels.",
    )


@functools.cache
def part(platform: str) -> compile_cache.Part:
    sdk = emulator.sdk(platform)
    headers, link = _cupti() if platform == "nvidia" else ([], ["-L", sdk.lib, "-lmusart"])
    library = compile_cache.Library(
        "libmupti.so",
        [[_SOURCES / "records.cpp", _SOURCES / f"{platform}.cpp"]],
        compile_flags=["-I", sdk.include, *headers],
        link_flags=link,
    )
    return compile_cache.Part(
        f"mupti-{platform}", [library], inputs=[_SOURCES], facts=[emulator.part(platform).digest]
    )
