"""What the user asked to install."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from musabridge.core.errors import MusabridgeError
from musabridge.install import sources

_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip", ".whl")


@dataclass(frozen=True)
class Request:
    what: Requirement | Path
    extras: frozenset[str]

    @classmethod
    def parse(cls, text: str) -> "Request":
        """As with pip, a bare word is a name even where a folder has it."""
        split = re.fullmatch(r"(.+)\[([\w\s,.-]*)\]", text)
        place, extras = (split[1], split[2]) if split and not Path(text).exists() else (text, "")
        if "://" not in place and ("/" in place or place.startswith(".") or place.endswith(_ARCHIVES)):
            return cls(_checked(Path(place).expanduser()), frozenset(re.findall(r"[\w.-]+", extras)))
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise MusabridgeError(
                f"{text!r} is neither a requirement nor a path.",
                "Give NAME, NAME==VERSION, 'NAME @ URL', or a path such as ./project.",
            ) from None
        if requirement.marker:
            raise MusabridgeError(f"{text!r} has a marker.", "Leave out the part from the semicolon on.")
        return cls(requirement, frozenset(requirement.extras))


def _checked(path: Path) -> Path:
    if not path.exists():
        raise MusabridgeError(f"{path} does not exist.", "Check the path and the current folder.")
    if path.suffix == ".whl":
        raise MusabridgeError(
            f"{path} is a wheel, whose kernels are already compiled.",
            "Name the project's folder or its sdist.",
        )
    if path.is_dir() and not any((path / name).is_file() for name in sources.PROJECT_FILES):
        raise sources.not_a_project(path)
    return path.resolve()
