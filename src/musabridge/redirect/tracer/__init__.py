"""Rows for kernels and copies in torch's profiler, from the SDK's MUPTI. It is compiled when first used."""

import ctypes
import functools
import os
from pathlib import Path

from musabridge import compile_cache
from musabridge.compile_cache import keys
from musabridge.core import settings
from musabridge.core.errors import MusabridgeError
from musabridge.core.sdk import find_header, find_library

PATCH = "profiler.kernels"
_HERE = Path(__file__).parent
_SOURCES = [_HERE / "recording.cpp", _HERE / "kineto.cpp"]
_REMEDY = f"To time each operator with events instead, set {settings.DISABLE}={PATCH}."


@functools.cache
def part() -> compile_cache.Part | None:
    """None where the SDK has no MUPTI."""
    header = find_header("mupti.h")
    if not (header and (mupti := find_library("mupti"))):
        return None
    library = compile_cache.torch_library(
        "libmusabridge_tracer.so",
        [_SOURCES],
        compile_flags=[
            *("-isystem", header.parent, "-idirafter", _HERE / "include"),
            *("-DFMT_HEADER_ONLY", "-DKINETO_NAMESPACE=libkineto"),
        ],
        link_flags=["-L", mupti.parent, "-lmupti"],
    )
    return compile_cache.Part(
        "tracer",
        [library],
        inputs=[*_SOURCES, _HERE / "recording.h", _HERE / "include"],
        facts=[keys.headers(header.parent, [header.name, "mupti_activity.h"])],
        needs=[mupti],
    )


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        if (built := part()) is None:
            return None
        compile_cache.ensure_built(built)
        ctypes.CDLL(str(built.needs[0]))
        # Global, so that the backend finds it.
        path = compile_cache.location(built) / "lib" / built.libraries[0].filename
        library = ctypes.CDLL(str(path), os.RTLD_GLOBAL)
    except (MusabridgeError, OSError) as error:
        cause, remedy = getattr(error, "cause", error), getattr(error, "remedy", "Check the SDK's MUPTI.")
        raise MusabridgeError(f"The profiler cannot trace kernels: {cause}", f"{remedy} {_REMEDY}") from None
    library.musabridge_tracer_error.restype = ctypes.c_char_p
    library.musabridge_register_tracer()
    return library


def load() -> bool:
    """From now on, a profile with the PrivateUse1 activity has the rows. False if there is no MUPTI."""
    return _library() is not None


def toggle(enabled: bool) -> None:
    if library := _library():
        library.musabridge_toggle_tracer(enabled)


def raise_if_failed() -> None:
    if (library := _library()) and (error := library.musabridge_tracer_error()):
        raise MusabridgeError(f"MUPTI cannot trace the GPU: {error.decode()}.", _REMEDY)
