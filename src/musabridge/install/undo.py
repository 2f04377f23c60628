"""Ends a transaction: puts the old files back unless it was finished, and removes its folder.

As a script, it waits for the installing process to end, however that ends, and then does so. It uses the
standard library alone, since any other package may be half replaced. It may itself be stopped and run again.
"""

import errno
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

# While it exists, the environment is half changed. It lists `old` and `new` files, and new `folders`.
JOURNAL = "journal.json"
BACKUP = "backup"


def settle(folder: Path) -> bool:
    """Whether there was a change to take back."""
    is_unfinished = (folder / JOURNAL).exists()
    if is_unfinished:
        journal = json.loads((folder / JOURNAL).read_text())
        for name in journal["new"]:
            with suppress(FileNotFoundError, NotADirectoryError):
                Path(name).unlink()
        for name in reversed(journal["folders"]):
            shutil.rmtree(name, ignore_errors=True)
        for number, name in enumerate(journal["old"]):
            if os.path.lexists(saved := folder / BACKUP / str(number)):
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                move(saved, Path(name))
        (folder / JOURNAL).unlink()
    if folder.exists():
        shutil.rmtree(folder)
    return is_unfinished


def move(path: Path, to: Path) -> None:
    """`to` is never a part of the file, even on another disk."""
    try:
        path.replace(to)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        partial = to.with_name(f".{to.name}.partial")
        shutil.copy2(path, partial, follow_symlinks=False)
        partial.replace(to)
        path.unlink()


if __name__ == "__main__":
    sys.stdin.read()
    settle(Path(sys.argv[1]))
