"""Puts a script in front of each C++ compiler on PATH, so that a CUDA build's C++ files are ported too."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from musabridge.core import settings
from musabridge.core.errors import blaming
from musabridge.core.programs import unwrapped_path
from musabridge.cuda_home.home import LAUNCHER

_COMPILER = re.compile(r"(?:\w+(?:-\w+){1,3}-)?(?:c|g|clang)\+\+(?:-[\d.]+)?")


def add(home: Path) -> None:
    """Wraps only the installed compilers, because tools choose a compiler by whether they find it."""
    launcher = home / LAUNCHER
    if not os.access(launcher.parent, os.W_OK):
        return
    folders = [folder for folder in unwrapped_path().split(os.pathsep) if os.access(folder, os.R_OK)]
    names = {name for folder in filter(os.path.isdir, folders) for name in os.listdir(folder) if "++" in name}  # noqa: PTH208
    for name in filter(_COMPILER.fullmatch, names):
        with blaming(launcher.parent, "written"), contextlib.suppress(FileExistsError):
            launcher.with_name(name).symlink_to(launcher.name)


def variables(home: Path) -> dict[str, str]:
    """conda names its compiler by a whole path, which would lead past the script."""
    named = Path(os.environ.get(settings.CXX, ""))
    is_on_path = named.is_absolute() and shutil.which(named.name, path=unwrapped_path()) == str(named)
    return (
        {settings.CXX: named.name} if is_on_path and (home / LAUNCHER).with_name(named.name).exists() else {}
    )
