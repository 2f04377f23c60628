"""Finds and runs the host's C++ compiler."""

import functools
import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from musabridge.compile_cache import keys
from musabridge.compile_cache.part import Flags, Unit
from musabridge.core import settings
from musabridge.core.errors import MusabridgeError, blaming
from musabridge.core.programs import unwrapped, unwrapped_path

# -O1 keeps a cold build short; the arithmetic is in torch and the SDK, not here.
FLAGS = ("-std=c++20", "-O1", "-DNDEBUG", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Wno-subobject-linkage")
_INSTALL = "Install g++ 11 or newer (`apt-get install g++`), or name a C++20 compiler in CXX."
_SHOWN_ERRORS = 6


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    @property
    def digest(self) -> str:
        return keys.digest(self.version, self.command[1:], FLAGS)

    def compile_command(self, unit: Unit, flags: Flags) -> list[str]:
        preamble = (word for source in unit[:-1] for word in ("-include", str(source)))
        return [*self.command, *FLAGS, *map(str, flags), *preamble, "-c", str(unit[-1])]

    def link_command(self, objects: Sequence[Path], filename: str, flags: Flags) -> list[str]:
        soname = ("-Xlinker", f"-soname={filename}")
        return [*self.command, "-shared", "-pthread", *soname, *map(str, objects), *map(str, flags)]


def run(command: Sequence[str], output: Path, log: Path, variables: Mapping[str, str] | None = None) -> None:
    """Run a compiler command in `output`'s folder. On failure its whole output is kept in `log`."""
    with blaming(command[0], "run", _INSTALL):
        done = subprocess.run(
            [*command, "-o", output.name],
            cwd=output.parent,
            env={**os.environ, **(variables or {}), "PATH": unwrapped_path()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    if done.returncode == 0 and not done.stdout:
        return
    with blaming(log, "written"), log.open("a", errors="surrogateescape") as file:
        file.write(f"{shlex.join(command)}\n{done.stdout}\n")
    if done.returncode != 0:
        lines = done.stdout.splitlines()
        errors = ([line for line in lines if "error" in line] or lines)[:_SHOWN_ERRORS]
        raise MusabridgeError(
            "\n    ".join([f"The compiler {command[0]} failed on musabridge's native code:", *errors]),
            f"Run `musabridge doctor` to check the compiler and the SDK. The full output is in {log}.",
        )


def installed_command() -> tuple[str, ...] | None:
    named = shlex.split(os.environ.get(settings.CXX, ""))
    for program, *flags in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(unwrapped(program), path=unwrapped_path()):
            return str(Path(path).absolute()), *flags
    return None


def find_compiler() -> Compiler:
    if command := installed_command():
        return _identify(command)
    named = shlex.split(os.environ.get(settings.CXX, ""))
    where = f"CXX names {named[0]}, which was not found" if named else "none of c++, g++, clang++ is on PATH"
    raise MusabridgeError(
        f"No C++ compiler: {where}.",
        f"{_INSTALL} For an image without one, run `musabridge build` in a stage that has it.",
    )


@functools.cache
def _identify(command: tuple[str, ...]) -> Compiler:
    try:
        answer = subprocess.run(
            [*command, "--version"], capture_output=True, text=True, check=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise MusabridgeError(f"The C++ compiler {command[0]} does not run: {error}", _INSTALL) from None
    return Compiler(command, answer.stdout.partition("\n")[0])


def check_python_headers() -> None:
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.is_file():
        raise MusabridgeError(
            f"Python's C headers are missing: there is no {header}.",
            "Install them, for example with `apt-get install python3-dev`.",
        )
