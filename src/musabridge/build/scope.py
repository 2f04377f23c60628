"""Tells a project's files, which are ported, from its dependencies', which never are."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from musabridge.core import settings

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
# Not all of /usr and /opt: containers keep projects in /usr/src/app and /opt/app.
_SYSTEM_FOLDERS = ("include", "lib", "lib64", "share")


def exclusions() -> list[str]:
    """What the user has excluded: paths, and names of folders."""
    entries = (
        re.split(f"[,{os.pathsep}]", os.environ.get(variable, "")) for variable in settings.EXCLUDED_FOLDERS
    )
    return [entry.strip() for each in entries for entry in each if entry.strip()]


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def holds_torch(folder: Path) -> bool:
    return (folder / "c10" / "macros" / "Export.h").is_file() and (folder / "ATen" / "ATen.h").is_file()


def holds_nvidia_toolkit(folder: Path) -> bool:
    """Whether the folder has NVIDIA's headers. Their cub, thrust and driver_types.h would hide the SDK's."""
    marks = ("crt/host_defines.h", "cub/cub.cuh") if folder.name == "cccl" else ("crt/host_defines.h",)
    return any((folder / mark).is_file() for mark in marks) and not (folder / "stdio.h").is_file()


class Scope:
    """A file belongs to whichever is nearer above it: a folder of given sources, or a dependency's root."""

    def __init__(self, source_folders: Iterable[Path], dependencies: Iterable[Path] = ()) -> None:
        entries = exclusions()
        prefixes = ("/usr", "/usr/local", sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX", "/usr"))
        roots = [*dependencies, *(Path(prefix, name) for prefix in prefixes for name in _SYSTEM_FOLDERS)]
        roots += [Path(os.path.expanduser(entry)) for entry in entries if os.sep in entry]  # noqa: PTH111
        self._roots = set(map(real, roots))
        self._names = {*_PACKAGE_FOLDERS, *(entry for entry in entries if os.sep not in entry)}
        self._source_folders = set(map(real, source_folders))

    def is_project(self, path: Path) -> bool:
        resolved = real(path)
        for folder in (resolved, *resolved.parents):
            if folder in self._source_folders:
                return True
            if folder in self._roots or folder.name in self._names:
                return False
        # A folder that is excluded by name may be a link to one with another name.
        return self._names.isdisjoint(Path(os.path.normpath(path)).parts)
