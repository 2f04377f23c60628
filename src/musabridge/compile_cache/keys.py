"""Keys of the cache. They hash contents: copying a file changes its time and its path, and must not matter.

Activation computes them all, so this module walks folders with `os`, which is quicker than pathlib.
"""

import hashlib
import os
import re
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from musabridge.core.errors import MusabridgeError, blaming

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^>"\n]+)')


def digest(*facts: object) -> str:
    return hashlib.sha256(repr((facts, sysconfig.get_config_var("SOABI"))).encode()).hexdigest()[:16]


def contents(path: Path) -> str:
    """A hash of a file, or of the names and contents of all files in a folder.

    An empty folder is an error.
    """
    if found := _hashes(str(path)) if path.is_dir() else _hash(_read(str(path))):
        return digest(found)
    raise MusabridgeError(f"{path} holds no files.", "Install the package that it belongs to again.")


def headers(folder: Path, names: Iterable[str]) -> str:
    """A hash of those of the headers that `folder` has, and of all that they include from `folder`."""
    root = os.path.normpath(folder)
    found: dict[str, str | None] = {}
    waiting = list(names)
    while waiting:
        name = os.path.normpath(waiting.pop())
        if name not in found:
            data = _read(f"{root}/{name}") if os.path.isfile(f"{root}/{name}") else None  # noqa: PTH113
            found[name] = None if data is None else _hash(data)
            beside = name.rpartition("/")[0] or "."
            for included in map(os.fsdecode, _INCLUDE.findall(data or b"")):
                waiting += (included, f"{beside}/{included}")
    if not any(found.values()):
        raise MusabridgeError(f"{folder} has none of the expected headers.", "Install its SDK again.")
    return digest(sorted(found.items()))


def _hashes(folder: str) -> list[tuple[str, object]]:
    """Without empty folders, which a copy may drop."""
    with blaming(folder, "read"), os.scandir(folder) as listing:
        children = [each for each in listing if each.name != "__pycache__" and not each.name.endswith(".pyc")]
    found = {each.name: _hashes(each.path) if each.is_dir() else _hash(_read(each.path)) for each in children}
    return [(name, found[name]) for name in sorted(found) if found[name]]


def _read(path: str) -> bytes:
    with blaming(path, "read"), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
