"""What both of the emulator's compilers do first: preprocess a source for the host and for the device."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from musabridge.core import settings
from musabridge.emulator.mcc.options import Options

_SHOWN_ERRORS = 20


class RefusedError(Exception):
    """Its messages are already printed."""


def refuse(errors: Iterable[str]) -> None:
    if found := list(dict.fromkeys(errors)):
        print(*found[:_SHOWN_ERRORS], sep="\n", file=sys.stderr)
        raise RefusedError


def _holds_torch(folder: Path) -> bool:
    return any((folder / "c10" / name).is_dir() for name in ("macros", "musa"))


class Compiler:
    def __init__(self, root: Path, options: Options, scratch: Path) -> None:
        self.root, self.options, self.scratch = root, options, scratch
        self.source = options.inputs[0]
        self.output = options.output or (
            Path(self.source).stem + ".o" if options.action == "-c" else "/dev/stdout"
        )
        self.host_compiler = shlex.split(os.environ.get(settings.CXX) or "c++")
        # torch's own folder, and those of its headers' MUSA copies.
        torch = [folder for _, folder in options.search if _holds_torch(Path(folder))]
        self.torch_folders = tuple(
            f"{folder}/{name}/" for folder in torch for name in ("c10", "ATen", "torch", "pybind11")
        )

    def is_library(self, path: str) -> bool:
        """torch counts as a library, because it mentions CUDA in code that it never compiles for MUSA."""
        return path.startswith((f"{self.root}/", "/usr/include/", "/usr/lib/", *self.torch_folders))

    def search(self) -> list[tuple[str, str]]:
        return [pair for pair in self.options.search if not Path(pair[1]).is_relative_to(self.root)]

    def preprocess(self, sdk_include: Path, first_headers: Sequence[str] = ()) -> tuple[str, str]:
        """With `sdk_include` in place of the SDK's headers, and the forwarding headers still last."""
        options = self.options
        forced = ("musa_runtime.h", *first_headers, *options.forced_includes)
        words = [*self.host_compiler, *options.for_host, *options.predefined, *options.macros]
        words += [word for pair in self.search() for word in pair]
        words += ["-isystem", str(sdk_include), *(word for name in forced for word in ("-include", name))]
        texts, rules = [], []
        listing = self.scratch / "listing.d"
        for macros in ([], [f"-D__MUSA_ARCH__={options.architecture}"]):
            action = ["-w", "-E", "-MD", "-MF", str(listing), "-MT", "object", "-x", "c++", self.source]
            texts.append(self.call([*words, *macros, *action]))
            rules.append(listing.read_bytes().partition(b": ")[2].rstrip())
        if options.depfile:
            Path(options.depfile).write_bytes(b"object: " + b" ".join(rules) + b"\n")
        return texts[0], texts[1]

    def call(self, words: Sequence[str]) -> str:
        done = subprocess.run(words, capture_output=True)
        sys.stderr.buffer.write(done.stderr)
        if done.returncode:
            sys.stderr.buffer.write(os.fsencode(self.explain(os.fsdecode(done.stderr))))
            raise RefusedError
        return os.fsdecode(done.stdout)

    def explain(self, errors: str) -> str:
        """What to add to the host compiler's errors."""
        return ""
