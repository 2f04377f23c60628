"""Tells whether C++ asks about the GPU, as `x.is_cuda()` does. It then needs porting, even with no kernel."""

import os
import re
from pathlib import Path

from musabridge.build.command import Command
from musabridge.build.dependencies import adapted
from musabridge.build.scope import holds_torch, real
from musabridge.port import Options

_INCLUDE = re.compile(rb'(?:^[ \t]*#[ \t]*(?:include|define[ \t]+\w+)[ \t]*)["<]([^">\n]+)[">]', re.MULTILINE)


def asks_about_gpu(command: Command) -> bool:
    """Reads the sources and what they include. torch's own headers do ask, and Python's are many."""
    folders = [folder for _, folder in command.search]
    skipped = [real(folder) for folder in folders if holds_torch(folder)]
    search = [
        folder
        for folder in folders
        if not any(map(real(folder).is_relative_to, skipped)) and not (folder / "Python.h").is_file()
    ]
    forced = [folder / name for name in command.forced_includes for folder in (Path.cwd(), *search)]
    options = Options(keeps_toolkit_names=True, guards={})
    waiting, seen = [*command.sources, *forced], set()
    while waiting:
        path = waiting.pop()
        # What cannot be read is left for the compiler to report.
        if not (os.path.isfile(path) and os.access(path, os.R_OK)) or real(path) in seen:  # noqa: PTH113
            continue
        seen.add(real(path))
        data = path.read_bytes()
        if adapted(data, path, options):
            return True
        names = map(os.fsdecode, _INCLUDE.findall(data))
        waiting += [folder / name for name in names for folder in (path.parent, *search)]
    return False
