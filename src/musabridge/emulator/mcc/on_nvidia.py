"""mcc over nvcc. A source is first checked as mcc would see it, with none of NVIDIA's macros or headers."""

import os
import re
import subprocess
import sys
from collections.abc import Container, Sequence
from pathlib import Path

from musabridge.emulator.mcc import checks
from musabridge.emulator.mcc.compiler import Compiler, refuse
from musabridge.emulator.mcc.options import Options

# Clang always allows the first two. Without the third, each file gets its own `extern __device__` variable.
_AS_CLANG = ("--expt-relaxed-constexpr", "--extended-lambda", "--diag-error=20044")
# nvcc splits other words at commas and hands them to a shell.
_PLAIN = re.compile(r"[\w./+=@:-]*", re.ASCII)


def architecture_flag() -> str:
    return "-arch=native" if Path("/dev/nvidiactl").exists() else "-arch=sm_90"


class NvidiaCompiler(Compiler):
    def __init__(self, root: Path, options: Options, scratch: Path) -> None:
        super().__init__(root, options, scratch)
        self._links: dict[str, str] = {}

    def run(self, nvcc: str, cuda_names: Container[str]) -> None:
        host, device = self.preprocess(self.root / "blank")
        code = checks.passages(device + host, lambda path: not self.is_library(path))
        refuse(checks.cuda_names(code, cuda_names))
        command = self._nvcc_command(nvcc)
        if (suspects := checks.files_with_asm(code)) and self.options.action == "-c":
            self._refuse_ptx(command, set(map(os.path.realpath, suspects)))
        if any('"' in passage.path for passage in code):  # nvcc writes such a name into PTX unescaped.
            command = [word for word in command if word != "-lineinfo"]
        result = self.scratch / "result"
        self._run_nvcc([*command, str(self.options.action), "-o", str(result)])
        Path(self.output).write_bytes(result.read_bytes())

    def _refuse_ptx(self, command: Sequence[str], files: set[str]) -> None:
        """Any other error is left for the real compilation to report."""
        kept = self.scratch / "kept"
        kept.mkdir()
        done = subprocess.run(
            [*command, "-lineinfo", "-ptx", f"--keep-dir={kept}", "--keep", "-o", kept / "device.ptx"],
            capture_output=True,
        )
        if done.returncode < 0:
            refuse([f"mcc: error: nvcc was killed by signal {-done.returncode} while looking for PTX"])
        for ptx in kept.glob("*.ptx"):
            refuse(
                checks.inline_ptx(os.fsdecode(ptx.read_bytes()), lambda path: os.path.realpath(path) in files)
            )

    def _nvcc_command(self, nvcc: str) -> list[str]:
        options, include = self.options, self.root / "include"
        odd_macros = [macro for macro in options.macros if not _PLAIN.fullmatch(macro)]
        definitions = self.scratch / "macros.h"
        definitions.write_text("".join("#define {} {}\n".format(*_definition(macro)) for macro in odd_macros))
        forced = [str(include / "emulated" / "prelude.h"), str(definitions), *options.forced_includes]
        words = [nvcc, *_AS_CLANG, architecture_flag()]
        words += [*options.for_nvcc, *options.predefined]
        words += [macro for macro in options.macros if macro not in odd_macros]
        for option, folder in [
            *self.search(),
            ("-isystem", str(include)),
            ("-isystem", str(include / "nvidia")),
        ]:
            plain = self._plain(folder)
            words += [option, plain] if option in ("-I", "-isystem") else [f"-Xcompiler={option},{plain}"]
        words += [word for name in forced for word in ("-include", self._plain_file(name))]
        return [*words, "-x", "cu", self._plain_file(self.source)]

    def _plain(self, folder: str) -> str:
        if _PLAIN.fullmatch(folder):
            return folder
        if folder not in self._links:
            self._links[folder] = link = f"{self.scratch}/folder-{len(self._links)}-"
            Path(link).symlink_to(Path(folder).absolute())
        return self._links[folder]

    def _plain_file(self, path: str) -> str:
        if _PLAIN.fullmatch(path):
            return path
        file = Path(path)
        if _PLAIN.fullmatch(file.name):
            return f"{self._plain(str(file.parent))}/{file.name}"
        wrapper = self.scratch / f"file-{len(list(self.scratch.iterdir()))}.h"
        name = f"{self._plain(str(file.parent.absolute()))}/{file.name}"
        wrapper.write_bytes(os.fsencode(f"#include <{name}>\n"))
        return str(wrapper)

    def _run_nvcc(self, words: Sequence[str]) -> None:
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        # nvcc's front end writes `file(12):` where Clang writes `file:12:`.
        text = re.sub(r"^(\S.*?)\((\d+)\): ", r"\1:\2: ", os.fsdecode(done.stdout), flags=re.MULTILINE)
        for folder, link in self._links.items():
            text = text.replace(link, folder)
        sys.stderr.buffer.write(os.fsencode(text))
        done.check_returncode()


def _definition(macro: str) -> tuple[str, str]:
    name, equals, value = macro[2:].partition("=")
    return name, value if equals else "1"
