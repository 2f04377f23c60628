"""The nvcc stand-in: takes nvcc's command line, and builds the same thing for MUSA."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from musabridge.build import answers, depfile, relocatable
from musabridge.build.command import Command, parse
from musabridge.build.compilation import Compilation, run, targets
from musabridge.build.toolchain import (
    Places,
    Toolchain,
    named_architectures,
    names_architecture,
    offload_flags,
)
from musabridge.core import settings
from musabridge.core.atomic import atomic_write, staged
from musabridge.core.errors import MusabridgeError, blaming

_TORCH_LIBRARY = re.compile(r"(?:^-l|/lib)torch(?:_cpu|_cuda|_python)?(?:\.so|$)")


def main(home: Path, places: Places, arguments: Sequence[str]) -> None:
    command = parse(arguments)
    if answer := answers.QUERIES.get(command.mode):
        print(answer())
        return
    if not command.sources and (command.mode in ("compile", "preprocess") or not command.link):
        raise MusabridgeError("No input files were given.", "Name a source or an object.")
    with blaming("A temporary folder", "made", "Set TMPDIR to a folder that you can write to."):
        scratch = tempfile.TemporaryDirectory(prefix="musabridge-")
    with scratch:
        _Invocation(command, _toolchain(home, places, command), Path(scratch.name)).run()


def _toolchain(home: Path, places: Places, command: Command) -> Toolchain:
    """Only a process that has imported torch can prepare the toolchain or see the GPUs."""
    toolchain = Toolchain.load(home, places)
    needs_target = any(map(command.is_device, command.sources)) and not names_architecture(
        [*command.flags, *command.device_flags]
    )
    cards = toolchain.architectures if toolchain else named_architectures()
    # A Makefile may go on to link with the host compiler, against CUDA_HOME/lib64.
    may_link = command.mode == "link" or settings.flag(settings.ACTIVE)
    needs_libraries = may_link and not (toolchain and toolchain.can_link())
    if toolchain is None or needs_libraries or (needs_target and not cards):
        words = [str(home / "prepare"), *["--architectures"] * needs_target, *["--link"] * needs_libraries]
        with blaming(words[0], "run"):
            answer = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True)
        toolchain, cards = Toolchain.load(home, places), answer.stdout.splitlines()[-1].split()
        assert toolchain is not None
        if needs_libraries and not toolchain.can_link():
            raise MusabridgeError(
                f"Libraries were evicted from {home.parent} as soon as they were built.",
                f"Raise {settings.CACHE_LIMIT}, and build again.",
            )
    if needs_target:
        command.device_flags += offload_flags(cards)
    return toolchain


def _check(status: int) -> None:
    if status:
        raise subprocess.CalledProcessError(status, "compiler")


class _Invocation:
    def __init__(self, command: Command, toolchain: Toolchain, scratch: Path) -> None:
        self.command, self.toolchain, self.scratch = command, toolchain, scratch

    def run(self) -> None:
        command, cards = self.command, targets(self.command, self.toolchain)
        if command.is_verbose:
            print(answers.steps(Path(self.toolchain.home), cards[0]), file=sys.stderr)
        names, has_kernels = [card.name for card in cards], any(map(command.is_device, command.sources))
        if (
            command.is_relocatable
            and has_kernels
            and relocatable.is_supported(self.toolchain, names, self.scratch)
        ):
            command.device_flags += relocatable.compile_flags(names)
        if command.mode == "device-link":
            # mcc links device code in the final link, so this step only makes an empty object.
            self._tool([*command.host_compiler, "-fPIC", "-c", "-x", "c++", os.devnull, "-o"], "a_dlink.o")
        elif command.mode in ("link", "archive"):
            self._link()
        elif command.output and len(command.sources) > 1:
            raise MusabridgeError("One output was named for several sources.", "Compile them one at a time.")
        else:
            for source in command.sources:
                self._translate(source)

    def _translate(self, source: Path) -> None:
        command = self.command
        default_object = Path(source.with_suffix(".o").name)
        output = command.output or (default_object if command.mode == "compile" else None)
        folder = Path(f"{output}.ported") if command.build_key and output else self.scratch / "ported"
        compilation = Compilation(command, self.toolchain, source, folder)
        if command.mode == "dependencies":
            _check(compilation.run("-E", "-o", os.devnull))
            self._write_dependencies(compilation, default_object, command.depfile or output)
        elif output is None:
            _check(compilation.run("-E"))
        else:
            with staged(output) as partial:
                _check(compilation.run("-c" if command.mode == "compile" else "-E", "-o", str(partial)))
                if command.wants_depfile:
                    self._write_dependencies(compilation, output, command.depfile or output.with_suffix(".d"))

    def _write_dependencies(self, compilation: Compilation, target: Path, to: Path | None) -> None:
        name = self.command.dependency_target or depfile.escape(target)
        data = depfile.render(name, compilation.prerequisites, self.command.phony_targets)
        if to is None:
            sys.stdout.buffer.write(data)
            return
        atomic_write(to, data)

    def _link(self) -> None:
        command = self.command
        objects = [
            str(self.scratch / f"{number}-{each.stem}.o") for number, each in enumerate(command.sources)
        ]
        for source, output in zip(command.sources, objects, strict=True):
            _check(
                Compilation(command, self.toolchain, source, self.scratch / "ported").run("-c", "-o", output)
            )
        if command.mode == "archive":
            self._tool(["ar", "rcs"], "a.a", *objects, *(word for word in command.link if word[0] != "-"))
        else:
            self._link_program([*objects, *command.link])

    def _link_program(self, inputs: list[str]) -> None:
        command, toolchain = self.command, self.toolchain
        # A torch that was not built for CUDA does not tell CMake of these libraries.
        uses_torch = any(map(_TORCH_LIBRARY.search, inputs))
        words = [*command.flags, *toolchain.link_words([*inputs, *["-ltorch_cuda"] * uses_torch, "-lcudart"])]
        if cards := relocatable.marked_architectures(inputs):
            self._tool([*relocatable.link_command(toolchain, cards, words), "-o"], "a.out")
        else:
            self._tool([*command.host_compiler, *words, "-o"], "a.out")
        if not uses_torch:
            toolchain.keep_libraries_for(command.output or Path("a.out"))

    def _tool(self, words: Sequence[str], default_output: str, *inputs: str) -> None:
        with staged(self.command.output or Path(default_output)) as partial:
            done = run([*words, str(partial), *inputs])
            sys.stderr.buffer.write(done.stdout + done.stderr)
            _check(done.returncode)
