"""Which file one of the SDK's libraries is, in this process."""

import ctypes
import functools
import os
import re
from pathlib import Path
from typing import Any

from musabridge.core.sdk import find_library

# Wheels add a hash to the name.
_FILE_NAME = re.compile(r"lib([A-Za-z]+)(?:-\w+)?\.so[\d.]*")


def library_name(path: Any) -> str | None:
    found = isinstance(path, str | bytes | os.PathLike) and _FILE_NAME.fullmatch(Path(os.fsdecode(path)).name)
    return found[1] if found else None


def locate(name: str) -> str:
    """The copy that the process has loaded, if any: two runtimes would not know each other's memory."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if library_name(path := line.split(maxsplit=5)[-1]) == name:
            return path
    return str(find_library(name) or f"lib{name}.so")


@functools.cache
def runtime() -> ctypes.CDLL:
    return ctypes.CDLL(locate("musart"))
