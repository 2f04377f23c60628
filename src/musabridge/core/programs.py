"""Finds and starts other programs."""

import os
import signal
from collections.abc import Sequence
from typing import NoReturn

from musabridge.core.errors import MusabridgeError

# The folder of CUDA_HOME whose scripts stand in front of g++ and its kin.
COMPILER_WRAPPERS = "host-compilers"


def unwrapped_path() -> str:
    """PATH, as it leads to the compilers themselves."""
    folders = os.get_exec_path()
    return os.pathsep.join(folder for folder in folders if not folder.endswith(f"/{COMPILER_WRAPPERS}"))


def unwrapped(program: str) -> str:
    """A wrapper's path becomes the name of its compiler."""
    folder, _, name = program.rpartition("/")
    return name if folder.endswith(f"/{COMPILER_WRAPPERS}") else program


def become(command: Sequence[str]) -> NoReturn:
    """The program takes this process's place, so its exit status and signals are its own."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        raise MusabridgeError(
            f"{command[0]} cannot be run: {error.strerror}.", "Check that it is a program."
        ) from None
