"""Reads requirements as pip does: in files, and in the arguments of an installer."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from musabridge.check import rules
from musabridge.check.reading import Effect, Problem, Reading, text_of
from musabridge.check.target import Target

# Longer than any address that servers take.
_MAX_LENGTH = 4096
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_INDEX_OPTIONS = ("-i", "-f", "--index", "--index-url", "--extra-index-url", "--find-links")
_INCLUDING_OPTIONS = ("-r", "--requirement", "--requirements")
_OPTIONS_WITH_OTHER_VALUES = """
    -c -C -n -p -t --channel --config-settings --constraint --name --no-binary --only-binary --prefix --python
    --root --target --trusted-host
""".split()
_OPTION = re.compile(r"(--[\w-]+)=(.*)|(-[a-zA-Z])(.+)")
# Where an address has a name: in its `egg`, in a wheel's or an archive's, or else in the repository's.
_NAME_IN_ADDRESS = re.compile(
    r".*[#&]egg=([\w.-]+)|(?:.*/)?([\w.-]+?)-\d[^/]*\.(?:whl|tar\.gz|zip)\b|git\+.*?://[^/]+/[^/]+/([\w-]+)"
)
# As `conda list --export` writes, into files of the same names.
_CONDA_EXPORT = re.compile(r"[\w.-]+=[^=\s]+(=\S+)?")
_CONDA = re.compile(r"(?:[\w/.-]+::)?([\w.-]+)\s*(?:(==?)\s*([\d.]+\d)[.*]*(?:[=\s](\S+))?$|(.*))")


def for_requirement(text: str, target: Target) -> list[Problem] | None:
    """None if the text is neither a requirement nor an address."""
    if len(text) > _MAX_LENGTH:
        return None
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return (
            _for_address(text, target) if "/" in text or text.startswith(".") or _is_archive(text) else None
        )
    if _is_archive(requirement.name):
        return _for_address(text, target)
    try:
        if requirement.marker and not requirement.marker.evaluate():
            return []
    except (UndefinedComparison, UndefinedEnvironmentName):
        return None
    return rules.for_requirement(
        requirement.name, requirement.specifier, unquote(requirement.url or ""), target
    )


def for_listed(text: str, target: Target) -> list[Problem]:
    """For text that has to be a requirement."""
    problems = for_requirement(text, target)
    return _unreadable(text) if problems is None else problems


def _unreadable(text: str) -> list[Problem]:
    message = f"pip cannot read {text[:60]!r} as a requirement, so it was not checked."
    return [Problem(Effect.DIFFERS, "unreadable", message, "Mend the line.")]


def _is_archive(text: str) -> bool:
    return text.endswith((".whl", ".tar.gz", ".zip"))


def _for_address(address: str, target: Target) -> list[Problem]:
    found = _NAME_IN_ADDRESS.match(address := unquote(address))
    return (
        rules.for_requirement(found[found.lastindex or 0], SpecifierSet(), address, target) if found else []
    )


def for_conda_requirement(text: str, target: Target) -> list[Problem]:
    found = _CONDA.match(text)
    if not found:
        return []
    name, equals, version, build, bounds = found.groups()
    try:
        versions = SpecifierSet(f"=={version}{'.*' if equals == '=' else ''}" if equals else bounds)
    except InvalidSpecifier:  # conda has more forms than pip. The name still counts.
        versions = SpecifierSet()
    return rules.for_requirement("torch" if name == "pytorch" else name, versions, f"+{build or ''}", target)


def split_options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value, and each other word after an empty option."""
    remaining = iter(words)
    for word in remaining:
        if found := _OPTION.fullmatch(word):
            yield found[1] or found[3], found[2] or found[4] or ""
        elif word in (*_INDEX_OPTIONS, *_INCLUDING_OPTIONS, *_OPTIONS_WITH_OTHER_VALUES):
            yield word, next(remaining, "")
        elif not word.startswith("-"):
            yield "", word


def for_pip_arguments(words: Sequence[str], target: Target) -> list[Problem]:
    problems = []
    for option, value in split_options(words):
        if option in _INDEX_OPTIONS:
            problems += rules.for_index(value)
        elif option in ("", "-e", "--editable"):
            problems += for_requirement(value, target) or []
    return problems


def read_line(text: str, line: int, folder: Path, target: Target, reading: Reading) -> None:
    """One logical line of a requirements file in `folder`."""
    if text.startswith("-"):
        try:
            words = shlex.split(text)
        except ValueError:
            return reading.add(_unreadable(text), line)
        reading.add(for_pip_arguments(words, target), line)
        included = (value for option, value in split_options(words) if option in _INCLUDING_OPTIONS)
        reading.included += [(folder / name, line) for name in included if "://" not in name]
    elif _CONDA_EXPORT.fullmatch(text):
        reading.add(for_conda_requirement(text, target), line)
    else:
        # Options such as --hash follow the requirement.
        reading.add(for_listed(re.split(r"\s--", text)[0].strip(), target), line)


def read(data: bytes, folder: Path, target: Target) -> Reading:
    reading, pieces, start = Reading(), list[str](), 1
    for number, line in enumerate([*text_of(data).split("\n"), ""], 1):
        start = start if pieces else number
        pieces.append((line := _COMMENT.sub("", line).rstrip()).removesuffix("\\"))
        if not line.endswith("\\"):
            if text := "".join(pieces).strip():
                read_line(text, start, folder, target, reading)
            pieces.clear()
    return reading
