"""Applies the naming rules to one name or one header, with no regard to its surroundings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

from musabridge.port import rules
from musabridge.port.rules import Row, Status

TOOLKIT, COMPILER, TORCH, CUTLASS = "toolkit", "compiler", "torch", "CUTLASS"

_PREFIXES = {old: new for library in rules.LIBRARIES for old, new in library.prefixes.items()}
_WORD = re.compile(r"_?[A-Z]+(?![a-z])|_?[A-Z]?[a-z]+")
_BY_PREFIX = Row("")
# Many of a project's own names have these prefixes, so the first two words after one must be the toolkit's.
_SHARED_WITH_PROJECTS = ("cuda", "cu", "CUDA_", "nccl")


@dataclass(frozen=True)
class Translation:
    target: str
    row: Row
    origin: str

    @property
    def status(self) -> Status:
        return self.row.status


class Table:
    """Rows of one origin. One combined pattern turns away the many names that match none."""

    def __init__(self, origin: str, rows: tuple[Row, ...]) -> None:
        self.origin, self.rows = origin, rows
        self._any = re.compile("|".join(row.pattern for row in rows))

    def find(self, name: str) -> Translation | None:
        if self._any.fullmatch(name):
            for row in self.rows:
                if match := re.fullmatch(row.pattern, name):
                    return Translation(match.expand(row.target), row, self.origin)
        return None


_NAME_TABLES = (
    Table(TOOLKIT, rules.TOOLKIT_NAMES),
    Table(COMPILER, rules.COMPILER_NAMES),
    Table(TORCH, rules.TORCH_NAMES),
    Table(CUTLASS, rules.CUTLASS_NAMES),
)
_HEADER_TABLES = (
    Table(TOOLKIT, rules.TOOLKIT_HEADERS),
    Table(TOOLKIT, tuple(Row(*pair) for library in rules.LIBRARIES for pair in library.headers.items())),
    Table(TORCH, rules.TORCH_HEADERS),
    Table(CUTLASS, rules.CUTLASS_HEADERS),
)


def split_name(name: str) -> tuple[str, str, list[str]] | None:
    """A name's library prefix, its head (with a full stop if the name ends there) and its other words.

    Digits do not count, so that `_v2` and `_64` need no entries.
    """
    prefix = max(filter(name.startswith, _PREFIXES), key=len, default=None)
    if prefix is None or not (name.isascii() and name.isidentifier()):
        return None
    words = _WORD.findall(name, len(prefix))
    length = 2 if prefix in _SHARED_WITH_PROJECTS else 1
    head, others = "".join(words[:length]), words[length:]
    return prefix, head if others else f"{head}.", [word.lstrip("_").lower() for word in others]


@cache
def _vocabulary() -> dict[str, frozenset[str]]:
    """Heads by prefix, and under '*' the words that may follow."""
    text = files(__package__).joinpath("vocabulary.txt").read_text(encoding="ascii")
    sections = re.split(r"^\[(.+)\]$", text, flags=re.MULTILINE)[1:]
    return {name: frozenset(words.split()) for name, words in zip(sections[::2], sections[1::2], strict=True)}


def _respell(text: str, spellings: Mapping[str, str]) -> str:
    for old, new in spellings.items():
        text = text.replace(old, new)
    return text


def _by_prefix(prefix: str, name: str) -> Translation:
    rest = _respell(name[len(prefix) :], rules.INNER_SPELLINGS)
    return Translation(_PREFIXES[prefix] + rest, _BY_PREFIX, TOOLKIT)


@lru_cache(maxsize=1 << 14)
def translate_name(name: str) -> Translation | None:
    """What becomes of a toolkit or torch name. None for any other."""
    for table in _NAME_TABLES:
        if found := table.find(name):
            return found
    if parts := split_name(name):
        prefix, head, others = parts
        vocabulary = _vocabulary()
        if head in vocabulary[prefix] and vocabulary["*"].issuperset(others):
            return _by_prefix(prefix, name)
    return None


def translate_stem(stem: str) -> Translation | None:
    """What becomes of the left side of `##`, if a toolkit name can start with it."""
    if parts := split_name(stem):
        prefix, head, others = parts
        vocabulary = _vocabulary()
        begun = head.rstrip(".") if head != "." else stem[len(prefix) :]
        if any(known.startswith(begun) for known in vocabulary[prefix]) and vocabulary["*"].issuperset(
            others
        ):
            return _by_prefix(prefix, stem)
    return None


@lru_cache(maxsize=1 << 12)
def translate_header(name: str) -> Translation | None:
    for table in _HEADER_TABLES:
        if found := table.find(name):
            return found
    if re.fullmatch(rules.GENERATED_HEADERS, name):
        return Translation(_respell(name, rules.GENERATED_SPELLINGS), _BY_PREFIX, TORCH)
    return None


def musa_name(name: str) -> str:
    """The MUSA spelling of a name or macro, such as one in a `-D` flag. Other names come back as they are."""
    found = translate_name(name)
    return found.target if found else name
