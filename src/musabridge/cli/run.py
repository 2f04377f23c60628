"""Run a CUDA program on MUSA, unchanged.

    musabridge run train.py --epochs 3
    musabridge run -m pytest tests
    musabridge run torchrun --nproc-per-node 2 train.py
    musabridge run pip install .

The program takes this command's place, so its exit status and signals are its own. Every Python process
that it starts is covered too. Where there is neither a MUSA installation nor a card, the GPUs are emulated
on the CPU.
"""

import argparse
import importlib.metadata
import itertools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from musabridge.activation import children, variables
from musabridge.activation.choice import check_installed_torch, choose_provider, has_torch_musa
from musabridge.cli import emulation
from musabridge.core import programs, settings
from musabridge.core.errors import MusabridgeError
from musabridge.core.provider import AUTO

_SWITCHES = {
    "--strict": (settings.STRICT, "stop if host code uses device memory directly; the emulator's default"),
    "--report": (settings.REPORT, "at exit, rank the fallbacks to the host by time, each with its line"),
    "--no-fallback": (settings.NO_FALLBACK, "make an operator's fallback to the host an error"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "musabridge run [options] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]"
    emulation.add_option(parser, "emulate MUSA on the CPU or an NVIDIA GPU, or torch_musa on the CPU")
    for option, (variable, summary) in _SWITCHES.items():
        parser.add_argument(option, dest=variable, action="store_true", help=summary)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="a Python script or a command, and its arguments"
    )


def execute(args: argparse.Namespace) -> int:
    if not (args.module or args.program):
        raise MusabridgeError("There is nothing to run.", "Give a script, `-m MODULE` or a command.")
    os.environ.update({variable: "1" for variable, _ in _SWITCHES.values() if getattr(args, variable)})
    set_variables(args.emulate)
    programs.become(_command(args))


def set_variables(emulate: str | None) -> None:
    """From then on, what this process starts runs and builds for MUSA."""
    check_installed_torch()
    _put_own_programs_first()
    os.environ.update(_environment(emulate))
    variables.mirror()  # The program need not be Python.


def _put_own_programs_first() -> None:
    """A script's `python` and `torchrun` must be this environment's, whether or not it is activated."""
    own = Path(sysconfig.get_path("scripts"))
    found = shutil.which("python")
    if not found or Path(found).parent != own:
        os.environ["PATH"] = os.pathsep.join([str(own), *os.get_exec_path()])


def _environment(emulate: str | None) -> dict[str, str]:
    from musabridge.cuda_home import extensions

    plugins = {plugin.name for plugin in importlib.metadata.entry_points(group="torch.backends")}
    if "musabridge" not in plugins:
        raise _not_installed_for(sys.executable)
    emulate = emulate or os.environ.get(settings.EMULATE) or AUTO
    # Another plugin may turn out to provide torch.musa, which only shows once torch is imported.
    is_decided = emulate != AUTO or plugins == {"musabridge"} or has_torch_musa()
    provider = choose_provider(emulate) if is_decided else None
    return {
        **children.variables((provider and provider.emulator) or AUTO),
        **(
            extensions.environment(provider)
            if provider and "nvcc" not in settings.names(settings.DISABLE)
            else {}
        ),
    }


def _command(args: argparse.Namespace) -> list[str]:
    if args.module:
        return [sys.executable, "-m", *args.module, *args.program]
    words = args.program[1:] if args.program[0] == "--" and len(args.program) > 1 else args.program
    name, *arguments = words
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = None if name.endswith(".py") else shutil.which(name, path=search_path)
    if program:
        _check_interpreter([program, *arguments])
        return [program, *arguments]
    if Path(name).exists():
        return [sys.executable, *words]
    raise MusabridgeError(
        f"{name} is neither a file nor a command.", "Check its spelling and the current folder."
    )


def _check_interpreter(command: list[str]) -> None:
    """A Python that lacks musabridge is stopped through PYTHONPATH. With -E, -I or -S it would not be."""
    if os.access(command[0], os.R_OK):
        with Path(command[0]).open("rb") as file:
            if file.read(2) == b"#!":
                command = os.fsdecode(file.readline()).split() or command
    python, *words = command
    options = itertools.takewhile(lambda word: word.startswith("-") and word not in ("-c", "-m"), words)
    if Path(python).name.startswith("python") and any(
        re.match(r"-[bBdisuvOqP]*[EIS]", each) for each in options
    ):
        probe = "import importlib.metadata as metadata; metadata.version('musabridge')"
        if subprocess.run([python, "-E", "-c", probe], capture_output=True).returncode:
            raise _not_installed_for(python)


def _not_installed_for(python: str) -> MusabridgeError:
    return MusabridgeError(
        f"musabridge is not installed for {python}, so torch would not load it.", "Install it there with pip."
    )
