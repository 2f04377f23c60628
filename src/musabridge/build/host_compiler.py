"""Decides which calls of g++ and its kin belong to a CUDA build. Makefiles and CMake make them directly."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from musabridge.build import flags, relocatable
from musabridge.build.command import HOST, Command, parse
from musabridge.build.device_use import asks_about_gpu
from musabridge.build.scope import holds_nvidia_toolkit, holds_torch, real
from musabridge.build.toolchain import library_name
from musabridge.core.programs import unwrapped

# As Makefiles spell it out, for a toolkit that this machine does not have.
_USUAL_TOOLKIT = re.compile(r".*/cuda[-\d.]*/(?:targets/[^/]+/)?include")
# These launchers stand in front of the compiler in a command.
_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc", "buildcache")
# With these options, the compiler makes no code that could run.
_ONLY_LOOKS = {"-S", "-fsyntax-only", "-###"}


def for_stand_in(home: Path, words: Sequence[str]) -> list[str] | None:
    """The nvcc stand-in's arguments for a compiler's whole command. None if that should run as it is."""
    count = 2 if Path(words[0]).name in _LAUNCHERS else 1
    arguments = [f"{HOST}={shlex.join(map(unwrapped, words[:count]))}", *words[count:]]
    if _ONLY_LOOKS.intersection(arguments) or "-" in arguments:
        return None
    command = parse(arguments)
    return arguments if _needs_port(home, command) or _links_cuda(home, command) else None


def _needs_port(home: Path, command: Command) -> bool:
    if not command.sources:
        return False
    folders = [folder for _, folder in command.search]
    if any(
        real(folder) == real(home / "include")
        or holds_nvidia_toolkit(folder)
        or _USUAL_TOOLKIT.fullmatch(str(folder))
        for folder in folders
    ):
        return True
    is_for_musa = any((folder / "musa_runtime_api.h").is_file() for folder in folders)
    return not is_for_musa and any(map(holds_torch, folders)) and asks_about_gpu(command)


def _links_cuda(home: Path, command: Command) -> bool:
    names = filter(None, (library_name(word, home) for word in command.link))
    return command.mode == "link" and (
        any(map(flags.is_cuda_library, names)) or bool(relocatable.marked_architectures(command.link))
    )
