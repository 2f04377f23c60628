"""The emulator's mcc: mcc's command line and its refusals, over nvcc or the host's compiler.

A source is first preprocessed as mcc would see it, with none of NVIDIA's macros or headers.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from musabridge.emulator.toolchain import checks
from musabridge.emulator.toolchain.layout import SETTINGS
from musabridge.emulator.toolchain.options import Options, UsageError, parse

_VERSION = "mcc version 5.1.0 (musabridge's emulator, not Moore Threads' compiler)"
_MACROS = ("-D__MUSA__=1", "-D__MUSACC__=", "-D__MUSACC_VER_MAJOR__=5", "-D__MUSACC_VER_MINOR__=1")
# Clang always allows the first two. Without the third, each file gets its own `extern __device__` variable.
_AS_CLANG = ("--expt-relaxed-constexpr", "--extended-lambda", "--diag-error=20044")
# nvcc splits other words at commas and hands them to a shell.
_PLAIN = re.compile(r"[\w./+=@:-]*", re.ASCII)
_SHOWN_ERRORS = 20


class _RefusedError(Exception):
    """Its messages are already printed."""


def main(root: str, arguments: Sequence[str]) -> int:
    if "--version" in arguments:
        print(_VERSION)
        return 0
    try:
        with tempfile.TemporaryDirectory(prefix="mcc-") as scratch:
            _Compiler(Path(root), parse(arguments), Path(scratch)).run()
    except (UsageError, OSError) as error:
        print(f"mcc: error: {error}", file=sys.stderr)
        return 1
    except (_RefusedError, subprocess.CalledProcessError):
        return 1
    return 0


def _refuse(errors: Iterable[str], shown: int = _SHOWN_ERRORS) -> None:
    if found := list(dict.fromkeys(errors)):
        print(*found[:shown], sep="\n", file=sys.stderr)
        raise _RefusedError


class _Compiler:
    def __init__(self, root: Path, options: Options, scratch: Path) -> None:
        self.root, self.options, self.scratch = root, options, scratch
        settings = json.loads((root / SETTINGS).read_text())
        self.nvcc: str | None = settings["nvcc"]
        self.cuda_names = frozenset(settings["cuda_names"])
        self.source = options.inputs[0]
        self.output = options.output or (
            Path(self.source).stem + ".o" if options.action == "-c" else "/dev/stdout"
        )
        # torch mentions CUDA in code that it never compiles for MUSA.
        torch = [folder for _, folder in options.search if Path(folder, "c10", "macros").is_dir()]
        self._unchecked = (
            f"{root}/",
            "/usr/include/",
            "/usr/lib/",
            *(f"{folder}/{name}/" for folder in torch for name in ("c10", "ATen", "torch")),
        )
        self._links: dict[str, str] = {}

    def run(self) -> None:
        code = self._preprocess(f"-D__MUSA_ARCH__={self.options.architecture}")
        code += self._preprocess()
        if self.options.depfile:
            rules = (path.read_bytes().partition(b": ")[2].rstrip() for path in self.scratch.glob("*.d"))
            Path(self.options.depfile).write_bytes(b"object: " + b" ".join(rules) + b"\n")
        if self.nvcc is None:
            _refuse(checks.kernels(code), shown=1)
            words = self._host_command(self.root / "include", "-D__MUSA__=1")
            subprocess.run([*words, str(self.options.action), "-o", self.output], check=True)
            return
        _refuse(checks.cuda_names(code, self.cuda_names))
        command = self._nvcc_command(self.nvcc)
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
        subprocess.run(
            [*command, "-lineinfo", "-ptx", f"--keep-dir={kept}", "--keep", "-o", kept / "device.ptx"],
            capture_output=True,
        )
        for ptx in kept.glob("*.ptx"):
            _refuse(
                checks.inline_ptx(os.fsdecode(ptx.read_bytes()), lambda path: os.path.realpath(path) in files)
            )

    def _host_command(self, sdk_include: Path, *macros: str) -> list[str]:
        """With `sdk_include` in place of the SDK's headers, and the forwarding headers still last."""
        options = self.options
        search = [word for pair in self._search() for word in pair]
        forced = [
            word for name in ("musa_runtime.h", *options.forced_includes) for word in ("-include", name)
        ]
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        flags = [*options.for_host, *macros, *options.macros, *search, "-isystem", str(sdk_include), *forced]
        return [*compiler, *flags, "-x", "c++", self.source]

    def _search(self) -> list[tuple[str, str]]:
        return [pair for pair in self.options.search if not Path(pair[1]).is_relative_to(self.root)]

    def _preprocess(self, *macros: str) -> list[checks.Passage]:
        listing = self.scratch / f"{len(macros)}.d"
        words = self._host_command(self.root / "blank", *_MACROS, *macros)
        done = subprocess.run(
            [*words, "-w", "-E", "-MD", "-MF", listing, "-MT", "object"], capture_output=True
        )
        code = checks.passages(os.fsdecode(done.stdout), lambda path: not path.startswith(self._unchecked))
        if done.returncode:
            sys.stderr.buffer.write(done.stderr)
            if self.nvcc is None and b"No such file" in done.stderr:
                print(
                    "mcc: note: the CPU emulator has no device headers and cannot compile kernels",
                    file=sys.stderr,
                )
            raise _RefusedError
        return code

    def _nvcc_command(self, nvcc: str) -> list[str]:
        options, include = self.options, self.root / "include"
        odd_macros = [macro for macro in options.macros if not _PLAIN.fullmatch(macro)]
        definitions = self.scratch / "macros.h"
        definitions.write_text("".join("#define {} {}\n".format(*_definition(macro)) for macro in odd_macros))
        forced = [str(include / "emulated" / "prelude.h"), str(definitions), *options.forced_includes]
        words = [nvcc, *_AS_CLANG, "-arch=native" if Path("/dev/nvidiactl").exists() else "-arch=sm_90"]
        words += [*options.for_nvcc, *_MACROS, f"-DMUSA_EMULATOR_ARCH={options.architecture}"]
        words += [macro for macro in options.macros if macro not in odd_macros]
        for option, folder in [
            *self._search(),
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
