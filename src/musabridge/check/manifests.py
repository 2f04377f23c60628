"""Reads the requirements in pyproject.toml, setup.cfg, setup.py and conda's environment files.

An extra is installed only on request, so it counts as a condition.
"""

import ast
import configparser
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

from musabridge.check import requirements, rules
from musabridge.check.reading import Guard, Reading, text_of
from musabridge.check.target import Target

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# By the path of their list in pyproject.toml. `*` is any key.
_LISTS = {
    "build-system.requires": Guard.NONE,
    "project.dependencies": Guard.NONE,
    "project.optional-dependencies.*": Guard.CONDITION,
    "dependency-groups.*": Guard.CONDITION,
}
_POETRY_TABLES = {"tool.poetry.dependencies": Guard.NONE, "tool.poetry.group.*.dependencies": Guard.CONDITION}
_INDEXES = ("tool.uv.index.*.url", "tool.poetry.source.*.url")
_SETUP_KEYWORDS = {
    "install_requires": Guard.NONE,
    "setup_requires": Guard.NONE,
    "extras_require": Guard.CONDITION,
}


class _Lines:
    """Finds where a value stands, which neither parser says. Each place is given out once."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._taken: set[tuple[str, int]] = set()

    def of(self, value: str, after: str = "") -> int:
        """`after` is a key that comes before it."""
        key = re.compile(rf"""(^|[\s.\["']){re.escape(after)}["']?\s*[=\]:.]""")
        start = next((index for index, line in enumerate(self._lines) if key.search(line)), 0)
        order: list[int] = [*range(start, len(self._lines)), *range(start)]
        # With escapes in it, a value is not in the text as a whole, but its first word is.
        for text in (value, re.split(r"[^\w.:/-]", value)[0]):
            pattern = re.compile(rf"^[^#]*?(?<![\w-]){re.escape(text)}(?![\w-])")
            for index in order:
                if (value, index) not in self._taken and pattern.search(self._lines[index]):
                    self._taken.add((value, index))
                    return index + 1
        return 1


def _at(value: Any, path: list[str], last: str = "") -> Iterator[tuple[str, Any]]:
    """The values at a path, each with its own key. Whatever has another shape is passed over."""
    if not path:
        yield last, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else ((last, each) for each in value):
            if path[0] in ("*", key):
                yield from _at(inner, path[1:], key)


def read_pyproject(data: bytes, folder: Path, target: Target) -> Reading:
    reading, text = Reading(), text_of(data)
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        reading.add_unreadable(f"This is not TOML: {error}.", "Mend the file.", line and int(line[1]))
        return reading
    lines = _Lines(text)
    for path, guard in _LISTS.items():
        for key, each in _at(document, [*path.split("."), "*"]):
            if isinstance(each, str) and (problems := requirements.for_listed(each, target)):
                reading.add(problems, lines.of(each, key), guard)
    for path, guard in _POETRY_TABLES.items():
        for name, wanted in _at(document, [*path.split("."), "*"]):
            details = wanted if isinstance(wanted, dict) else {"version": wanted}
            # Of Poetry's own forms of a version, only an exact one is looked at.
            version = str(details.get("version", ""))
            each = f"{name}=={version}" if re.fullmatch(r"\d[\w.+]*", version) else name
            if problems := requirements.for_listed(each, target):
                reading.add(
                    problems,
                    lines.of(name, "dependencies"),
                    Guard.CONDITION if details.get("optional") else guard,
                )
    for path in _INDEXES:
        for _, url in _at(document, path.split(".")):
            if problems := rules.for_index(str(url)):
                reading.add(problems, lines.of(str(url)))
    for _, name in _at(document, "tool.setuptools.dynamic.dependencies.file".split(".")):
        names = name if isinstance(name, list) else [name]
        reading.included += [(folder / str(each), lines.of(str(each))) for each in names]
    return reading


def read_setup_cfg(data: bytes, folder: Path, target: Target) -> Reading:
    reading, text = Reading(), text_of(data)
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes="#")
    try:
        parser.read_string(text)
    except configparser.Error as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        reading.add_unreadable(
            f"setuptools cannot read this: {cause}.", "Mend the file.", getattr(error, "lineno", None)
        )
        return reading
    lines = _Lines(text)
    lists = [("options", key, Guard.NONE) for key in ("install_requires", "setup_requires")]
    if parser.has_section(extras := "options.extras_require"):
        lists += [(extras, key, Guard.CONDITION) for key in parser[extras]]
    for section, key, guard in lists:
        value = parser.get(section, key, fallback="")
        if value.startswith("file:"):
            names = value.removeprefix("file:").split(",") if guard is Guard.NONE else []
            reading.included += [(folder / name.strip(), lines.of("file:", key)) for name in names]
            continue
        # As setuptools splits it.
        for each in map(str.strip, value.split("\n" if "\n" in value else ";")):
            if each and (problems := requirements.for_listed(each, target)):
                reading.add(problems, lines.of(each, key), guard)
    return reading


def read_setup(tree: ast.Module, target: Target, reading: Reading) -> None:
    """Only lists that are written out, there or in a variable. The rest is known only by running the file."""
    variables = {
        name.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for name in node.targets
        if isinstance(name, ast.Name)
    }
    for keyword in ast.walk(tree):
        if isinstance(keyword, ast.keyword) and keyword.arg in _SETUP_KEYWORDS:
            waiting, seen = [keyword.value], set[str]()
            while waiting:
                match waiting.pop():
                    case ast.Constant(str(text)) as node:
                        problems = requirements.for_requirement(text.strip(), target) or []
                        reading.add(problems, node.lineno, _SETUP_KEYWORDS[keyword.arg])
                    case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
                        waiting += parts
                    case ast.BinOp(left, ast.Add(), right):
                        waiting += [left, right]
                    case ast.Name(name) if name in variables and name not in seen:
                        seen.add(name)
                        waiting.append(variables[name])


def read_conda(data: bytes, folder: Path, target: Target) -> Reading:
    reading, text = Reading(), text_of(data)
    if "dependencies" not in text:  # Other programs' settings have such names too.
        return reading
    try:
        # Unlike loading, composing keeps each value's line.
        document = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, cause = (
            getattr(error, "problem_mark", None),
            getattr(error, "problem", None) or str(error).partition("\n")[0],
        )
        reading.add_unreadable(f"This is not YAML: {cause}.", "Mend the file.", mark and mark.line + 1)
        return reading
    for each in _listed(document, "dependencies"):
        if isinstance(each, yaml.ScalarNode):
            reading.add(requirements.for_conda_requirement(each.value, target), each.start_mark.line + 1)
        for entry in _listed(each, "pip"):
            if isinstance(entry, yaml.ScalarNode):
                requirements.read_line(entry.value, entry.start_mark.line + 1, folder, target, reading)
    return reading


def _listed(node: yaml.Node | None, key: str) -> list[yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next(
        (items.value for name, items in pairs if name.value == key and isinstance(items, yaml.SequenceNode)),
        [],
    )
