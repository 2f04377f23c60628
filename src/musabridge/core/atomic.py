"""Writes a file so that a reader sees the old contents or the new, and never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from musabridge.core.errors import blaming

# Leaves room in a name of 255 bytes, even at four bytes a character.
_KEPT_CHARACTERS = 50


def atomic_write(path: Path, data: bytes | str, mode: int | None = None) -> None:
    """Text is encoded as file names are, so a path inside it survives. The umask decides a missing `mode`."""
    with staged(path) as partial, blaming(path, "written"):
        partial.write_bytes(os.fsencode(data))
        if mode is not None and partial != path:
            partial.chmod(mode)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A name for a tool to write to. It becomes `path` if the block ends well, and is removed if not."""
    with blaming(path, "written"):
        is_special = path.exists() and not (path.is_file() or path.is_dir())
    if is_special:  # Such as /dev/null, which must not be replaced.
        yield path
        return
    partial = path.parent / f".{path.name[:_KEPT_CHARACTERS]}.{os.urandom(4).hex()}.partial"
    try:
        # Fails now, under the user's name for the file. The tool would later complain about our temporary
        # name.
        with blaming(path, "written"):
            partial.touch(exist_ok=False)
            partial.unlink()
        yield partial
        with blaming(path, "written"):
            partial.replace(path)
    finally:
        if os.path.lexists(partial):
            partial.unlink()
