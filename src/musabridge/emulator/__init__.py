"""A stand-in for the MUSA SDK: its runtime, muDNN and muRAND, on the CPU or on an NVIDIA GPU."""

import ctypes
import functools
import os
from pathlib import Path

from musabridge import compile_cache
from musabridge.compile_cache.part import Flags
from musabridge.core.cards import CARDS, DEFAULT
from musabridge.core.errors import MusabridgeError
from musabridge.core.sdk import Sdk
from musabridge.emulator import libraries
from musabridge.emulator.cuda_toolkit import cuda_flags

_INCLUDE = Path(__file__).with_name("include")
_SOURCES = Path(__file__).with_name("csrc")
# On the CPU the time of the first build matters more than that of an operator's dispatch.
_OPTIMIZATION = {"cpu": "-O1", "nvidia": "-O2"}


class EmulatedSdk(Sdk):
    @property
    def include(self) -> Path:
        return _INCLUDE

    def compute_libraries(self) -> list[str]:
        return ["musart", "mudnn"]


def _cards_flag() -> str:
    """The first row, which has no name, is for when no card is chosen."""
    rows = (
        '{{"{}",{},{},{},{},{}}}'.format(
            name, *card.capability, card.architecture.warp_size, *card.shared_kib
        )
        for name, card in {"": DEFAULT, **CARDS}.items()
    )
    return f"-DMUSA_EMULATOR_CARDS={','.join(rows)}"


@functools.cache
def part(platform: str) -> compile_cache.Part:
    include: Flags = ["-I", _INCLUDE]
    cuda = cuda_flags() if platform == "nvidia" else None
    runtime = compile_cache.Library(
        "libmusart.so",
        [[_SOURCES / "common.cpp", *sorted((_SOURCES / platform).glob("*.cpp"))]],
        # On the CPU it switches between a kernel's threads, which needs tail calls to be quick.
        compile_flags=[*include, "-O2", *(cuda.compile if cuda else [_cards_flag()])],
        link_flags=cuda.link if cuda else (),
    )
    # muRAND shares muDNN's library, which spares a second parse of ATen's headers.
    computing = compile_cache.torch_library(
        "libmudnn.so",
        [sorted((_SOURCES / "mudnn").glob("*.cpp"))],
        compile_flags=[
            *include,
            _OPTIMIZATION[platform],
            *(["-DMUSA_EMULATOR_NVIDIA", *cuda.compile] if cuda else ()),
        ],
        link_flags=["-lc10_cuda"] if cuda else (),
        siblings=[runtime.filename],
    )
    signals = compile_cache.torch_library(
        "libsignals.so",
        [[_SOURCES / "python" / "signals.cpp"]],
        compile_flags=include,
        siblings=[runtime.filename],
        python=True,
    )
    return compile_cache.Part(
        f"emulator-{platform}",
        [runtime, computing, *([] if cuda else [signals])],
        inputs=[_INCLUDE, _SOURCES],
        facts=[cuda.fingerprint] if cuda else [],
    )


def sdk(platform: str) -> Sdk:
    return EmulatedSdk(compile_cache.location(part(platform)), _OPTIMIZATION[platform])


def load(platform: str) -> int | None:
    """Load the runtime. If it computes on real CUDA, give the address of `musaEmulatorIsComputing`."""
    try:
        runtime = ctypes.CDLL(str(sdk(platform).library("musart")))
        if platform == "cpu":  # So that Ctrl-C ends a wait for the device.
            ctypes.CDLL(str(sdk(platform).library("signals"))).musaEmulatorServePython()
    except OSError as error:
        raise MusabridgeError(
            f"The emulator does not load: {error}", f"Delete {sdk(platform).root} to rebuild it."
        ) from None
    if ctypes.CDLL("libmusart.so", os.RTLD_NOLOAD)._handle != runtime._handle:
        raise MusabridgeError(
            "Another libmusart.so was loaded before the emulator's, so the program would have two runtimes.",
            "Import torch before the library that needs it, or build that library again.",
        )
    libraries.offer(platform)
    # After Python's own exit handlers, which may still use the device, and before torch's destructors.
    ctypes.pythonapi.Py_AtExit(runtime.musaEmulatorShutdown)
    return (
        ctypes.cast(runtime.musaEmulatorIsComputing, ctypes.c_void_p).value if platform == "nvidia" else None
    )
