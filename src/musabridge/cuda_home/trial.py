"""Compiles kernel files as torch's builder would, only to learn what the compiler says about them."""

import os
import re
import shlex
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from musabridge.build.command import PROJECT
from musabridge.core import settings
from musabridge.core.provider import Provider
from musabridge.cuda_home import extensions
from musabridge.cuda_home.home import NVCC
from musabridge.emulator.mcc import on_clang
from musabridge.port import Finding

# Matches the compiler's errors. They have a column, and the porter's findings do not. The text after an error
# holds its remedy.
_LOCATED = re.compile(r"^(\S.*?):(\d+):\d+: (?:fatal )?error: (.*)", re.MULTILINE)
_ANY_ERROR = re.compile(r"\b(?:error|LLVM ERROR): (.*)")
_ADVICE = re.compile(r"^  Remedy: (.*)", re.MULTILINE)
_SUMMARY = re.compile(r"^\d+ errors? generated", re.MULTILINE)
_REMEDY = f"If the project's build passes folders or macros, give them in {settings.NVCC_FLAGS[1]}."


class Trial:
    def __init__(self, provider: Provider | None, project: Path, architectures: Sequence[str]) -> None:
        """Without a provider that has a real SDK, Clang stands in for mcc."""
        self._environment = dict(os.environ)
        if provider is None or provider.emulator:
            provider = Provider("emulator", emulator="cpu")
            self._environment[settings.MCC] = shlex.join(on_clang.command())
        toolchain = extensions.toolkit(provider).prepare()
        self._environment |= extensions.environment(provider)
        self.compiler = "Clang 14" if provider.emulator else toolchain.mcc
        self._targets = [[f"--offload-arch={name}"] for name in architectures] or [[]]
        root = project if project.is_dir() else project.parent
        folders = [root, *toolchain.torch_includes, sysconfig.get_path("include")]
        self._words = [f"{toolchain.home}/{NVCC}", "-c", f"{PROJECT}={root.absolute()}", *_torchs_flags()]
        self._words += [f"-I{folder}" for folder in folders]

    def findings(self, sources: Sequence[Path]) -> list[Finding]:
        with ThreadPoolExecutor(settings.count(settings.JOBS) or len(os.sched_getaffinity(0))) as pool:
            results = pool.map(lambda job: self._compile(*job), product(sources, self._targets))
            return list(dict.fromkeys(finding for found in results for finding in found))

    def _compile(self, source: Path, target: list[str]) -> list[Finding]:
        with tempfile.TemporaryDirectory(prefix="musabridge-") as scratch:
            words = [*self._words, *target, str(source.absolute()), "-o", f"{scratch}/object.o"]
            done = subprocess.run(words, env=self._environment, capture_output=True)
        return list(_errors(source, os.fsdecode(done.stderr))) if done.returncode else []


def _errors(source: Path, output: str) -> Iterator[Finding]:
    output = _SUMMARY.split(output)[0]  # The porter's findings come after it.
    pieces = _LOCATED.split(output)[1:]
    if not pieces:
        error = _ANY_ERROR.search(output)
        pieces = [str(source), "1", error[1] if error else f"the compiler failed: {output.strip()}", output]
    for at in range(0, len(pieces), 4):
        path, line, message, rest = pieces[at : at + 4]
        advice = _ADVICE.search(rest)
        yield Finding(path, int(line), "error", "compile", message, advice[1] if advice else _REMEDY)


def _torchs_flags() -> list[str]:
    from torch.utils import cpp_extension

    # torch has no constant for the C++ standard that it asks for, so we read it from the source.
    standard = max(re.findall(r"-std=c\+\+\d\d", Path(cpp_extension.__file__).read_text(encoding="utf-8")))
    return [*cpp_extension.COMMON_NVCC_FLAGS, standard, "-DTORCH_EXTENSION_NAME=checked"]
