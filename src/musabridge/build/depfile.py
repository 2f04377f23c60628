"""Dependency files, in the dialect of make that compilers write and ninja reads."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


def read(path: Path) -> list[Path]:
    """The prerequisites of the file's one rule; none if the compiler wrote no file."""
    text = os.fsdecode(path.read_bytes()) if path.exists() else ""
    words = re.findall(r"(?:\\[ #]|\S)+", text.replace("\\\n", " ").partition(": ")[2])
    return [Path(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)).absolute() for word in words]


def escape(path: Path) -> str:
    return re.sub("[ #]", r"\\\g<0>", str(path)).replace("$", "$$")


def render(target: str, prerequisites: Iterable[Path], phony: bool) -> bytes:
    names = list(dict.fromkeys(map(escape, prerequisites)))
    rules = [" \\\n  ".join([f"{target}:", *names]), *(f"{name}:" for name in names[1:] if phony)]
    return os.fsencode("\n".join(rules) + "\n")
