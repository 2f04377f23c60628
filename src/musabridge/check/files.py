"""What each file of a project is, by its name."""

import enum
import os
import re
from pathlib import Path, PurePath

from musabridge.core import nvidia_packages


class Kind(enum.Enum):
    PYTHON = enum.auto()
    NOTEBOOK = enum.auto()
    SHELL = enum.auto()
    REQUIREMENTS = enum.auto()
    PYPROJECT = enum.auto()
    SETUP_CFG = enum.auto()
    CONDA = enum.auto()
    LIBRARY = enum.auto()


_NAMES = {
    Kind.PYTHON: r".*\.py",
    Kind.NOTEBOOK: r".*\.ipynb",
    Kind.SHELL: r".*\.(sh|bash|zsh|slurm|sbatch)",
    Kind.REQUIREMENTS: r".*requirements?.*\.(txt|in)",
    Kind.PYPROJECT: r"pyproject\.toml",
    Kind.SETUP_CFG: r"setup\.cfg",
    Kind.CONDA: r"(environment.*|.*[_.-]environment|conda.*|env)\.ya?ml",
}
_KIND = re.compile("|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _NAMES.items()), re.IGNORECASE)
# A file that is named on the command line is meant to be checked, whatever it is called.
_SUFFIXES = {".txt": Kind.REQUIREMENTS, ".toml": Kind.PYPROJECT, ".yml": Kind.CONDA, ".yaml": Kind.CONDA}
_SHEBANG = re.compile(rb"#!.*?(?:(python)|\b(?:ba|z|da)?sh\b)")
_ASIDE = re.compile(
    r"(.*[_-])?(tests?|testing|examples?|benchmarks?)|benches|ci|demos?|docs?|docker|samples|tutorials?|\..*",
    re.IGNORECASE,
)
_TEST = re.compile(r"((test|bench|benchmark)_.*|.*_test|conftest)\.py")
# Words in the names of requirement files.
_FOR_EVERYONE = re.compile(
    r"requirements?|environment|env|conda|base|common|core|main|prod|runtime|gpu|cuda\d*|cu\d+|linux"
)
_ON_REQUEST = re.compile(r"dev|develop(ment)?|tests?|testing|docs?|lint|ci|optional|extras?|bench(marks?)?")


def kind_of(path: Path) -> Kind | None:
    # Archives made on macOS carry a binary `._name` beside each file.
    if path.name.startswith("._"):
        return None
    if nvidia_packages.is_library(path.name):
        return Kind.LIBRARY
    found = _KIND.fullmatch(path.name)
    if not found and path.suffix in (".txt", ".in") and path.parent.name.lower() == "requirements":
        return Kind.REQUIREMENTS
    return Kind[str(found.lastgroup)] if found else None


def kind_of_named(path: Path) -> Kind | None:
    return kind_of(path.absolute()) or _SUFFIXES.get(path.suffix.lower())


def kind_by_first_line(path: Path) -> Kind | None:
    """Commands have no suffix."""
    if path.suffix or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        found = _SHEBANG.match(file.readline(200))
    return (Kind.PYTHON if found[1] else Kind.SHELL) if found else None


def why_left_out(folder: Path) -> str | None:
    """Folders that hold copies, or other people's packages."""
    # Unlike Path's, this test takes a name behind a closed folder as absent.
    if any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta")):  # noqa: PTH110
        return "it is a Python environment; run `musabridge check --env` in it"
    if folder.name in ("site-packages", "node_modules", ".eggs"):
        return "it holds installed packages"
    if folder.name == ".ipynb_checkpoints" or (
        folder.parent.name == "build" and re.fullmatch(r"lib(\..+)?|bdist\..+", folder.name)
    ):
        return "it holds copies of the project's files"
    return None


def is_aside(file: PurePath) -> bool:
    """Whether a file, by its path below the root, is a test, an example or the like."""
    return bool(_TEST.fullmatch(file.name)) or any(map(_ASIDE.fullmatch, file.parent.parts))


def _qualifiers(file: PurePath) -> list[str]:
    return [word for word in re.split(r"[_.-]", file.stem.lower()) if not _FOR_EVERYONE.fullmatch(word)]


def extras(lists: list[PurePath]) -> set[PurePath]:
    """Of these lists of requirements, those that are installed only on request."""
    with_a_main_list = {each.parent for each in lists if not _qualifiers(each)}
    return {
        each
        for each in lists
        if any(map(_ON_REQUEST.fullmatch, _qualifiers(each)))
        or (_qualifiers(each) and not with_a_main_list.isdisjoint(each.parents))
    }
