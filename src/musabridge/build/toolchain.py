"""What the stand-in knows of this installation. It is kept as JSON, since finding it out needs torch."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from musabridge.build import flags
from musabridge.build.scope import exclusions, real
from musabridge.compile_cache import keys
from musabridge.compile_cache.cache import Entry
from musabridge.core import cards, settings
from musabridge.core.architectures import ARCHITECTURES
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import MusabridgeError, blaming
from musabridge.port.guards import guard_table

# Where the parts of the installation lie today, by name. The record has each path relative to one of them.
Places = Mapping[str, str]
_PATH_FIELDS = (
    "sdk_includes sdk_library_dirs torch_includes torch_library_dirs provider_includes provider_library_dirs "
    "entries run_paths"
)
# All of these name mp_22: 22, 2.2, mp22, MP_22 and, as CUDA's list allows, 2.2+PTX.
_DECORATION = re.compile(r"^mp_?|(?<=\d)\.(?=\d)|\+ptx$", re.IGNORECASE)


class VendorMissingError(MusabridgeError):
    """The SDK or torch_musa's builder is not usable here. Programs that build nothing need neither."""


@dataclass
class Toolchain:
    home: str
    mcc: str
    sdk_includes: list[str]
    sdk_library_dirs: list[str]
    is_emulated: bool
    # The fields from here on serve code that uses torch. `provider_includes` go in front of `torch_includes`.
    torch_version: str = ""
    torch_defines: list[str] = field(default_factory=list)
    torch_includes: list[str] = field(default_factory=list)
    torch_library_dirs: list[str] = field(default_factory=list)
    provider_includes: list[str] = field(default_factory=list)
    provider_defines: list[str] = field(default_factory=list)
    provider_library_dirs: list[str] = field(default_factory=list)
    provider_libraries: list[str] = field(default_factory=list)
    # Files of csrc/ that go into the archive of shims.
    shim_sources: list[str] = field(default_factory=list)
    # Why code written for the stable ABI cannot be built here, if it cannot.
    stable_problem: str | None = None
    # The entries of the cache that hold libraries to link to.
    entries: list[str] = field(default_factory=list)
    # Empty until the libraries have been built, which compiling alone does not wait for.
    run_paths: list[str] = field(default_factory=list)

    @property
    def architectures(self) -> list[str]:
        """Those that are asked for, or the emulated card's. Empty where the GPUs must be asked."""
        return named_architectures() or ([cards.emulated().architecture.name] if self.is_emulated else [])

    @property
    def mcc_command(self) -> list[str]:
        return shlex.split(os.environ.get(settings.MCC, "")) or [self.mcc]

    def can_link(self) -> bool:
        """If it can, the libraries stay in the cache while this process lives."""
        return bool(self.run_paths) and all(Entry(Path(each)).use() for each in self.entries)

    @property
    def library_dirs(self) -> list[str]:
        folders = (*self.sdk_library_dirs, *self.provider_library_dirs, str(self.generated), *self.run_paths)
        entries = (f"{entry}/lib" for entry in self.entries)
        return list(dict.fromkeys([*folders, *entries, *self.torch_library_dirs]))

    @property
    def generated(self) -> Path:
        """The folder for what is derived from the installed torch."""
        return Path(self.home, f"torch-{level_key()}")

    @property
    def forwarding_headers(self) -> Path:
        return Path(self.home, "include")

    @classmethod
    def load(cls, home: Path, places: Places) -> "Toolchain | None":
        with blaming(_record(home), "read"):
            if not _record(home).exists():
                return None
            record = json.loads(_record(home).read_bytes())
        return cls(home=str(home), **_with_paths(record, _absolute, home, places))

    def save(self, places: Places) -> None:
        record = asdict(self)
        home = Path(record.pop("home"))
        atomic_write(_record(home), json.dumps(_with_paths(record, _relative, home, places), indent=1))

    def keep_libraries_for(self, program: Path) -> None:
        """A program that runs without torch finds the emulator only by its run path."""
        for entry in self.entries:
            if f"{entry}/lib" in self.run_paths:
                Entry(Path(entry)).add_dependent(program)

    def libraries(self, names: Iterable[str]) -> list[str]:
        """MUSA's libraries for a list of CUDA's and any others."""
        found: list[str | None] = []
        for name in names:
            found += (
                self.provider_libraries if name in flags.TORCH_CUDA_LIBRARIES else [flags.musa_library(name)]
            )
        return [name for name in found if name]

    def link_words(self, words: Iterable[str], other_libraries: Iterable[str] = ()) -> list[str]:
        """A link's arguments with CUDA's libraries replaced, then where to find MUSA's."""
        result = []
        for word in words:
            name = library_name(word, Path(self.home))
            result += [f"-l{each}" for each in self.libraries([name])] if name else [word]
        further = self._locate("mccl") if "-lmccl" in result or "mccl" in other_libraries else []
        # -Wl would split a path at its commas.
        run_paths = (
            word for path in (*self.run_paths, *further) for word in ("-Xlinker", "-rpath", "-Xlinker", path)
        )
        return [*(f"-L{folder}" for folder in (*self.library_dirs, *further)), *result, *run_paths]

    def _locate(self, library: str) -> list[str]:
        """Asks mcc for the folder of a library that does not lie with the SDK's other libraries."""
        filename = f"lib{library}.so"
        if any(Path(folder, filename).is_file() for folder in self.library_dirs):
            return []
        with blaming(self.mcc, "run"):
            done = subprocess.run(
                [self.mcc, f"-print-file-name={filename}"], stdout=subprocess.PIPE, text=True
            )
        found = Path(done.stdout.strip())
        return [str(found.parent)] if found.is_absolute() else []


def library_name(word: str, home: Path) -> str | None:
    """The name in `-lname`, or in a whole path to one of CUDA's libraries, as CMake gives them."""
    if word.startswith("-l"):
        return word[2:]
    name = Path(word).stem.removeprefix("lib")
    is_torchs = word.endswith(".so") and name in flags.TORCH_CUDA_LIBRARIES
    is_toolkits = word.startswith(f"{home}/lib64/") and flags.is_cuda_library(name)
    return name if is_torchs or is_toolkits else None


def _with_paths(
    record: dict[str, Any], convert: Callable[[str, Places], str], home: Path, places: Places
) -> dict[str, Any]:
    places = {**places, "home": str(home), "cache": str(home.parent)}
    lists = {name: [convert(path, places) for path in record[name]] for name in _PATH_FIELDS.split()}
    return record | lists | {"mcc": convert(record["mcc"], places)}


def _relative(path: str, places: Places) -> str:
    """PLACE/REST for the nearest place above `path`. A path under none stays absolute."""
    for spell in (lambda each: Path(os.path.normpath(Path(each).absolute())), real):
        if above := [name for name, place in places.items() if spell(path).is_relative_to(spell(place))]:
            nearest = max(above, key=lambda name: len(spell(places[name]).parts))
            return str(nearest / spell(path).relative_to(spell(places[nearest])))
    return str(Path(path).absolute())


def _absolute(path: str, places: Places) -> str:
    name, _, rest = path.partition("/")
    return str(Path(places[name], rest)) if name else path


def level_key() -> str:
    """Changes with the declared CUDA level, which is written into ported text."""
    return keys.digest(guard_table())


def build_key() -> str:
    """Changes with each setting that affects an object but appears on no command line."""
    return keys.digest(level_key(), exclusions(), os.environ.get(settings.MCC))


def _record(home: Path) -> Path:
    return home / f"toolchain-{level_key()}.json"


def named_architectures() -> list[str]:
    """Those that the environment asks for, as torch_musa's and torchada's builders read it."""
    for variable in settings.ARCHITECTURE_LISTS:
        if entries := re.findall(r"[^;,\s]+", os.environ.get(variable, "")):
            names = [f"mp_{_DECORATION.sub('', entry)}" for entry in entries]
            if not set(names) <= set(ARCHITECTURES):
                known = ", ".join(name.removeprefix("mp_") for name in ARCHITECTURES)
                raise MusabridgeError(
                    f"{variable}={os.environ[variable]!r} names no MUSA architecture.",
                    f"Give one or more of {known}, separated by semicolons.",
                )
            return names
    return []


def offload_flags(architectures: Iterable[str]) -> list[str]:
    return [f"--offload-arch={name}" for name in architectures]


def names_architecture(words: Iterable[str]) -> bool:
    return any(word.startswith(("--offload-arch", "--cuda-gpu-arch")) for word in words)
