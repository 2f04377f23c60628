"""What a reader has found in one file, before the project decides how much it matters."""

import enum
import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Effect(enum.Enum):
    BREAKS = enum.auto()
    SLOWS = enum.auto()
    DIFFERS = enum.auto()
    NONE = enum.auto()


class Guard(enum.IntEnum):
    """What stands between the start of a file or function and a line in it. The strongest counts."""

    NONE = enum.auto()
    # Only a condition that holds wherever a program is told of CUDA.
    CUDA = enum.auto()
    CONDITION = enum.auto()
    # The program does without: it catches the error, or asks first.
    HANDLED = enum.auto()


@dataclass(frozen=True)
class Problem:
    effect: Effect
    kind: str
    message: str
    remedy: str
    # What a program would have to catch.
    raises: type[BaseException] | None = None
    # The dotted name that is imported, if that is the problem.
    module: str = ""


class Site(NamedTuple):
    problem: Problem
    line: int
    guard: Guard = Guard.NONE
    # The function or class that holds the line, as `.Class.method`.
    scope: str = ""
    # Where a notebook's own interface shows it.
    place: str = ""


class Link(NamedTuple):
    """An import, a call or an inclusion that leads to a node of `modules.py`."""

    scope: str
    node: str
    guard: Guard


@dataclass
class Reading:
    sites: list[Site] = field(default_factory=list)
    links: set[Link] = field(default_factory=set)
    scopes: set[str] = field(default_factory=set)
    # Requirement files that it names, which need not have a usual name.
    included: list[tuple[Path, int]] = field(default_factory=list)
    # The top-level names of the other packages that it imports.
    imports: set[str] = field(default_factory=set)
    is_script: bool = False

    def add(self, problems: list[Problem], line: int, guard: Guard = Guard.NONE) -> None:
        self.sites += [Site(problem, line, guard) for problem in problems]

    def add_unreadable(self, cause: str, remedy: str, line: int | None = None) -> None:
        self.add([Problem(Effect.BREAKS, "unreadable", cause, remedy)], line or 1)


def text_of(data: bytes) -> str:
    """For files in which only ASCII matters to us, so that a comment in any encoding does no harm."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
