"""Builds an extension module from those of its sources that compile, without the project's own build.

Its bindings name every function, so each one that is missing is defined to raise an error.
"""

import json
import os
import re
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from musabridge.core import settings
from musabridge.core.atomic import atomic_write, staged
from musabridge.core.progress import Progress, say
from musabridge.emulator import cuda_toolkit
from musabridge.install import tools

_DIAGNOSTIC = re.compile(r"[^\s/]+[:(]\d+[:)].*\berror\b.*")
# A function outside all namespaces, so none of torch's or of the standard library's.
_GLOBAL_FUNCTION = re.compile(r"_Z(\d+)(\w+)")
_BYTES_PER_JOB = 3 << 30


@dataclass(frozen=True)
class Module:
    # Its file's place in the wheel.
    place: str
    bindings: str
    # A failure in one of these ends the installation.
    needed: Sequence[str]
    # One that the compiler rejects is left out, and reported.
    wanted: Sequence[str] = ()


@dataclass(frozen=True)
class Builder:
    sources: Path
    work: Path
    flags: Sequence[str]
    # By a missing function's name, the message of its error. None makes it return false.
    refusal: Callable[[str], str | None]

    def build(self, modules: Sequence[Module], progress: Progress) -> tuple[dict[str, Path], dict[str, str]]:
        """The files by their places, and by each source that was left out, one of the compiler's errors."""
        needed = [name for module in modules for name in (*module.needed, module.bindings)]
        names = [*needed, *(name for module in modules for name in module.wanted)]
        flags, rejected = [*self.flags, *_torch_includes()], {}
        pool = ThreadPoolExecutor(_jobs())
        try:
            running = {pool.submit(self._compile, name, flags): name for name in names}
            for count, done in enumerate(as_completed(running), 1):
                name, error = running[done], done.exception()
                progress.update(f"{count}/{len(names)} {name}")
                # A compiler that was killed, or found the disk full, names no line.
                found = _DIAGNOSTIC.search(error.output) if isinstance(error, tools.ToolError) else None
                if found and name not in needed:
                    rejected[name] = found[0]
                    say(f"{name} is left out, and what needs it will be refused: {found[0]}")
                else:
                    done.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return {module.place: self._link(module, rejected) for module in modules}, rejected

    def _object(self, name: str) -> Path:
        return self.work / f"{name.replace('/', '-')}.o"

    def _run(self, what: str, words: Sequence[str | Path], output: Path) -> None:
        with staged(output) as partial:
            tools.run(what, ["nvcc", *words, "-o", partial], output.with_suffix(".log"))

    def _compile(self, name: str, flags: Sequence[str]) -> None:
        if not self._object(name).exists():
            words: list[str | Path] = [*flags, "-Xcompiler=-fPIC", "-c", self.sources / name]
            self._run(f"Compiling {name}", words, self._object(name))

    def _link(self, module: Module, rejected: dict[str, str]) -> Path:
        from torch.utils.cpp_extension import TORCH_LIB_PATH

        names = [name for name in (module.bindings, *module.needed, *module.wanted) if name not in rejected]
        objects, output = list(map(self._object, names)), self.work / Path(module.place).name
        missing = _symbols("--undefined-only", objects) - _symbols("--defined-only", objects)
        absent = output.with_suffix(".cpp")
        atomic_write(absent, "\n".join(["#include <stdexcept>", *map(self._definition, sorted(missing)), ""]))
        libraries = [f"-L{TORCH_LIB_PATH}", "-ltorch_cuda", "-ltorch_cpu", "-lc10"]
        self._run(
            f"Linking {output.name}", ["-shared", "-Xcompiler=-fPIC", absent, *objects, *libraries], output
        )
        return output

    def _definition(self, symbol: str) -> str:
        if not (parts := _GLOBAL_FUNCTION.fullmatch(symbol)):
            return ""
        message = self.refusal(parts[2][: int(parts[1])])
        body = "return false;" if message is None else f"throw std::runtime_error({json.dumps(message)});"
        return f'extern "C" bool {symbol}() {{ {body} }}'


def _symbols(which: str, objects: Sequence[Path]) -> set[str]:
    listed = subprocess.run(["nm", "--portability", which, *objects], capture_output=True, check=True)
    return {line.partition(" ")[0] for line in os.fsdecode(listed.stdout).splitlines()}


def _torch_includes() -> list[str]:
    from torch.utils.cpp_extension import include_paths

    # NVIDIA's toolkit may leave its libraries' headers to the wheels that torch came with.
    wheels = [wheel / "include" for wheel in cuda_toolkit.wheels()]
    folders = [*include_paths(), sysconfig.get_path("include")]
    return [*(f"-I{each}" for each in folders), *(f"-Xcompiler=-idirafter,{each}" for each in wheels)]


def _jobs() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return settings.count(settings.JOBS) or max(
        1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_JOB)
    )
