"""A family is one source file of kernels. mcc compiles it at its first use, into the cache."""

import functools
import os
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from musabridge import kernels
from musabridge.compile_cache import compiler, eviction, keys
from musabridge.compile_cache.cache import Entry, cache_root, is_read_only
from musabridge.core import settings
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import MusabridgeError
from musabridge.core.progress import showing

SOURCES = Path(__file__).with_name("csrc")
FLAGS = ("-std=c++17", "-O2", "-fPIC", "-fno-strict-aliasing", "-fvisibility=hidden")
LIBRARY = "kernels.so"
FAMILIES: dict[str, "Family"] = {}


@dataclass(frozen=True)
class Family:
    name: str
    # The SDK's libraries that it needs besides the runtime. Each has a header of the same name.
    libraries: tuple[str, ...] = ()
    # Gives the source, where csrc/ has none of this name.
    generate: Callable[[], str] | None = None
    # A name that the first library's headers must declare. SDKs that are too old lack it.
    declares: str = ""

    def __post_init__(self) -> None:
        FAMILIES[self.name] = self

    def source(self) -> str:
        return self.generate() if self.generate else (SOURCES / f"{self.name}.mu").read_text()

    def entry(self, architectures: Sequence[str]) -> Entry:
        key = keys.digest(self.source(), _headers(), FLAGS, self.libraries, _tools().key)
        return Entry.named(f"kernels-{self.name.replace('_', '-')}", key, keys.digest(list(architectures)))

    def is_available(self, architectures: Sequence[str]) -> bool:
        """Whether the family is cached or can be compiled. An image may lack mcc, headers or a library."""
        if not (tools := kernels.tools()):
            return False
        if not all(tools.sdk.library(name).is_file() for name in self.libraries):
            return False
        return self.entry(architectures).is_complete([LIBRARY]) or (_can_compile() and self._has_headers())

    def _has_headers(self) -> bool:
        include = _tools().sdk.include
        if not all((include / f"{name}.h").is_file() for name in self.libraries):
            return False
        headers = include.rglob(f"*{self.libraries[0]}*.h") if self.declares else ()
        return not self.declares or any(self.declares.encode() in path.read_bytes() for path in headers)

    def build(self, architectures: Sequence[str]) -> Path:
        """Returns the family's entry in the cache, which is not evicted while this process lives."""
        entry = self.entry(architectures)
        if not entry.use([LIBRARY]):
            with entry.building():
                if not entry.is_complete([LIBRARY]):
                    entry.clear()
                    with showing(f"compiling the {self.name} kernels into {cache_root()} (once)", after=0):
                        self._compile(entry.path, architectures)
                    entry.publish()
            eviction.enforce_limit(entry)
        return entry.path

    def _compile(self, folder: Path, architectures: Sequence[str]) -> None:
        tools, started = _tools(), time.monotonic()
        # A name of its own, since the compiler of a killed build may still be writing.
        source, code = folder / f"{self.name}.mu", folder / f"{os.getpid()}-{started}.o"
        atomic_write(source, self.source())
        targets = [f"--offload-arch={name}" for name in architectures]
        # A run path into the cache would break when the cache is moved. The libraries there are loaded
        # already.
        run_paths = [path for path in tools.prepare() if not path.is_relative_to(cache_root())]
        link = ["-L", str(tools.sdk.lib), *(f"-l{name}" for name in (*self.libraries, "musart"))]
        link += [word for path in run_paths for word in ("-Xlinker", "-rpath", "-Xlinker", str(path))]
        log, linked = folder / "compiler.log", code.with_suffix(".so")
        try:
            mcc = [*_mcc(), *FLAGS, *targets, "-I", str(SOURCES), "-c", "-x", "musa", source.name]
            compiler.run(mcc, code, log, tools.variables)
            compiler.run(
                compiler.find_compiler().link_command([code], f"musabridge_{self.name}.so", link), linked, log
            )
        except MusabridgeError as error:
            remedy = (
                f"Report this, with {log}. {settings.NO_KERNELS}=1 runs without these kernels, more slowly."
            )
            raise MusabridgeError(error.cause, remedy) from None
        code.unlink()
        linked.replace(folder / LIBRARY)


def _tools() -> kernels.Tools:
    tools = kernels.tools()
    assert tools
    return tools


def _mcc() -> list[str]:
    return shlex.split(os.environ.get(settings.MCC, "")) or [str(_tools().sdk.mcc)]


@functools.cache
def _headers() -> list[str]:
    return [keys.contents(path) for path in sorted(SOURCES.glob("*.muh"))]


def _can_compile() -> bool:
    return _tools().sdk.mcc.is_file() and bool(compiler.installed_command()) and not is_read_only()


def unavailable(architectures: Sequence[str]) -> list[str]:
    kernels.import_all()
    return sorted(name for name, family in FAMILIES.items() if not family.is_available(architectures))


def build_all(architectures: Sequence[str]) -> list[Path]:
    """Each family that this machine can have, for each architecture by itself."""
    kernels.import_all()
    jobs = [
        (family, [name])
        for family in FAMILIES.values()
        for name in architectures
        if family.is_available([name])
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda job: job[0].build(job[1]), jobs))
