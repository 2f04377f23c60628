"""Which folder stands in for CUDA_HOME. Activation asks, so this needs neither torch nor the porter."""

import importlib.util
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from musabridge.compile_cache import cache, eviction, keys
from musabridge.compile_cache.cache import Entry
from musabridge.core.architectures import ARCHITECTURES, cuda_capability, cuda_version
from musabridge.core.errors import MusabridgeError, blaming
from musabridge.core.programs import COMPILER_WRAPPERS
from musabridge.core.provider import Provider
from musabridge.core.sdk import find_sdk

ORIGIN = "origin.json"
NVCC = "bin/nvcc"
# Runs a host compiler. The other names in its folder are links to it.
LAUNCHER = f"{COMPILER_WRAPPERS}/launch"
# Holds only a link to the emulator's runtime, so that it can be on LD_LIBRARY_PATH.
RUNTIME = "runtime"
_KIND = "cuda-home"
PACKAGE = Path(__file__).parents[1]
# The files that decide the folder's contents. Each of musabridge's own must exist.
_OWN_SOURCES = ("build", "cuda_home", "emulator", "port", "backend/include", "core/architectures.py")
_VERSION_FILES = {
    "torch": ("version.py",),
    "torch_musa": ("torch_musa/version.py", "torch_musa/utils/musa_extension.py"),
}
SDK_HEADERS = """
    musa.h musa_runtime.h musa_runtime_api.h musa_profiler_api.h musa_fp16.h musa_bf16.h musa_fp8.h
    muComplex.h mublas.h mublasLt.h murand.h murand_kernel.h mufft.h musparse.h musolverDn.h mccl.h
""".split()


@dataclass(frozen=True)
class Installation:
    """What a home is made from. Two that lie in different places but hold the same files share a home."""

    is_ours: bool
    emulator: str | None
    # Folders: musabridge, torch, the one above torch_musa, and the source of the headers.
    places: dict[str, str]

    @classmethod
    def of(cls, provider: Provider) -> "Installation":
        torch_musa = None if provider.is_ours else _package("torch_musa")
        places = {
            "musabridge": PACKAGE,
            "torch": _package("torch"),
            "torch_musa": torch_musa and torch_musa.parent,
            "source": _source(provider),
        }
        return cls(provider.is_ours, provider.emulator, {name: str(at) for name, at in places.items() if at})

    @property
    def source(self) -> Path | None:
        """The MUSA SDK, or the NVIDIA toolkit that the emulator makes one of."""
        return Path(self.places["source"]) if "source" in self.places else None

    @cached_property
    def fingerprint(self) -> str:
        own = [keys.contents(Path(self.places["musabridge"], name)) for name in _OWN_SOURCES]
        files = [
            Path(at, name) for place, at in self.places.items() for name in _VERSION_FILES.get(place, ())
        ]
        versions = [keys.contents(file) for file in files if file.is_file()]
        return keys.digest(self.is_ours, self.emulator, [*self.places], own, versions, self._source_digest())

    def _source_digest(self) -> object:
        if self.source is None:
            return None
        if self.emulator:
            from musabridge.emulator import cuda_toolkit

            return cuda_toolkit.fingerprint(self.source)
        names = sorted(f"{path.parent.name}/{path.name}" for path in self.source.glob("include/*"))
        libraries = sorted(path.name for path in self.source.glob("lib/*.so"))
        return keys.headers(self.source / "include", SDK_HEADERS), names, libraries

    def linked_folders(self) -> list[str]:
        """Those outside the cache that the home has links into."""
        if self.emulator == "nvidia":
            from musabridge.emulator import cuda_toolkit

            return list(map(str, [self.source, *cuda_toolkit.wheels()]))
        return [str(self.source)] if self.source else []

    def to_json(self) -> str:
        return json.dumps({"fingerprint": self.fingerprint, "places": self.places})


@dataclass(frozen=True)
class Home:
    entry: Entry
    installation: Installation

    @property
    def path(self) -> Path:
        return self.entry.path

    def is_usable(self) -> bool:
        """If the stand-in could not be run, a search of PATH would go on to a real nvcc."""
        return self.entry.use([ORIGIN]) and os.access(self.path / NVCC, os.X_OK)


def ensure_home(installation: Installation) -> Home:
    """The folder is filled on first use, without a compiler, and stays while this process lives."""
    eviction.limit()
    # The forwarding headers spell out the declared level.
    level = cuda_version(), *map(cuda_capability, ARCHITECTURES.values())
    key, linked = keys.digest(installation.fingerprint, level), installation.linked_folders()
    home = Home(Entry.named(_KIND, key, keys.digest(linked) if linked else None), installation)
    if home.is_usable():
        return home
    if cache.is_read_only():
        # The SDK has moved, and the cache cannot be updated. An older home serves if its links cannot lead
        # into another SDK, because the nvcc stand-in does not need them.
        for other in (Home(entry, installation) for entry in Entry.variants(_KIND, key)):
            gone = set(read_origin(other.path)["linked"]) - set(linked)
            if not any(map(os.path.exists, gone)) and other.is_usable():
                return other
    from musabridge.cuda_home.toolkit import Toolkit

    Toolkit(home).create()
    if not home.is_usable():
        raise MusabridgeError(
            f"{home.path / NVCC} cannot be run.", "Keep the cache on a file system that allows programs."
        )
    return home


def read_origin(home: Path) -> dict[str, Any]:
    with blaming(home / ORIGIN, "read"):
        return dict(json.loads((home / ORIGIN).read_bytes()))


def _package(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _source(provider: Provider) -> Path | None:
    if provider.emulator == "nvidia":
        from musabridge.emulator import cuda_toolkit

        return cuda_toolkit.cuda_home()
    if provider.is_ours:
        return provider.sdk.root if provider.sdk else None
    try:
        sdk = find_sdk()
    except MusabridgeError:
        return None  # torch_musa runs on an SDK without headers. A build asks again, and gets the error.
    return sdk.root if sdk else None
