"""Finds the parts of musabridge's own C++ in the cache, builds the missing ones, and loads them."""

import ctypes
import importlib.util
from pathlib import Path
from types import ModuleType

from musabridge.compile_cache import cache, eviction
from musabridge.compile_cache.cache import Entry
from musabridge.compile_cache.compiler import find_compiler
from musabridge.compile_cache.part import Part
from musabridge.core.errors import MusabridgeError


def entry(part: Part) -> Entry:
    """The entry for the installed compiler.

    If an image has dropped or changed the compiler, another may serve.
    """
    try:
        exact = Entry.named(part.name, part.digest, find_compiler().digest)
    except MusabridgeError:
        if other := _any_variant(part):
            return other
        raise
    if not exact.is_complete(_files(part)) and cache.is_read_only():
        return _any_variant(part) or exact
    return exact


def _any_variant(part: Part) -> Entry | None:
    return next(
        (each for each in Entry.variants(part.name, part.digest) if each.is_complete(_files(part))), None
    )


def _files(part: Part) -> list[str]:
    return [f"lib/{library.filename}" for library in part.libraries]


def location(part: Part) -> Path:
    """The folder that holds the part, or will. Its libraries are in `lib/`."""
    return entry(part).path


def is_built(part: Part) -> bool:
    return entry(part).is_complete(_files(part))


def ensure_built(*parts: Part) -> None:
    """Build whichever parts are missing, and keep all from eviction. One may link to those before it."""
    eviction.limit()  # A bad value shows now, and not after two minutes of compiling.
    if missing := [part for part in parts if not entry(part).use(_files(part))]:
        from musabridge.compile_cache.builder import build  # Slow to import, and rarely needed.

        build(missing)


def import_extension(part: Part, name: str) -> ModuleType:
    path = location(part) / "lib" / f"{name}.so"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    try:
        for library in part.needs:
            ctypes.CDLL(str(library))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, OSError) as error:
        raise MusabridgeError(
            f"The {part.name} library does not load: {error}",
            f"Check the SDK and driver with `musabridge doctor`, or delete {location(part)} to rebuild it.",
        ) from None
    return module
