"""Reads shell scripts, for the variables that they pass on, and what they install and run."""

import itertools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from musabridge.check import requirements, rules
from musabridge.check.reading import Guard, Problem, Reading, text_of
from musabridge.check.target import Target

# shlex alone gives no lines, and takes a `#` inside a word for a comment.
_TOKEN = re.compile(
    r"""
    (?P<skipped> [^\S\n]+ | \\\n | \#.* )
    | (?P<document> <<(?!<)-?[ \t]*['"\\]?(?P<end>[A-Za-z_]\w*)['"]? )
    | (?P<redirection> \d*[<>]+&?[ \t]*[^\s;&|()]* )
    | (?P<operator> \|\| | && | [\n;&|()`] )
    | (?P<word> (?: '[^']*' | "(?:\\(?s:.)|[^"\\])*" | \\. | [^\s;&|()`<>'"\\] )+ )
    | (?P<stray> (?s:.) )
    """,
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OPENING, _CLOSING = ("if", "case", "{"), ("fi", "esac", "}")
# Words after which a command, or an assignment for it, follows.
_LEADING = "! command do elif else env exec nohup srun sudo then time while".split()
_PIP = re.compile(r"(?:\S+ -m |uv )?(?:\S*/)?(?:pip[\d.]* (?:-\S+ )*install) |(?:uv|poetry) add ")
_CONDA = re.compile(r"(?:conda|mamba|micromamba) (?:install|create) ")


class _Command(NamedTuple):
    line: int
    words: list[str]
    before: str
    after: str


def _commands(text: str) -> Iterator[_Command]:
    position, line, start, before = 0, 1, 1, ""
    words: list[str] = []
    document_ends: list[str] = []
    text += "\n"
    while token := _TOKEN.match(text, position):
        end = token.end()
        if token["word"]:
            start = start if words else line
            words += shlex.split(token["word"])
        elif token["document"]:
            document_ends.append(token["end"])
        elif operator := token["operator"]:
            if words:
                yield _Command(start, words, before, operator)
            before, words = operator if words else before, []
            while operator == "\n" and document_ends:
                last = re.compile(rf"^\t*{document_ends.pop(0)}$", re.MULTILINE).search(text, end)
                end = last.end() if last else end
        line += text.count("\n", position, end)
        position = end


def _problems(words: list[str], target: Target) -> list[Problem]:
    is_export = words[0] == "export" or words[:2] == ["declare", "-x"]
    start = next(
        (index for index, word in enumerate(words) if word not in _LEADING and not _ASSIGNMENT.match(word)),
        len(words),
    )
    command = words[start:]
    # Without a command, an assignment stays in the shell.
    passed_on = words if is_export else words[:start] if command else []
    # As in `docker run -e NAME=value` and `mpirun -x NAME=value`.
    passed_on = [
        *passed_on,
        *(word for flag, word in itertools.pairwise(command) if flag in ("-e", "-x", "--env")),
    ]
    problems = []
    for word in passed_on:
        name, _, value = word.partition("=")
        problems += rules.for_variable(name, value) if name.isidentifier() else []
    joined = " ".join(command) + " "
    if found := _PIP.match(joined):
        problems += requirements.for_pip_arguments(command[found[0].count(" ") :], target)
    elif _CONDA.match(joined):
        for option, value in requirements.split_options(command[2:]):
            problems += [] if option else requirements.for_conda_requirement(value, target)
    elif command:
        problems += rules.for_tool(PurePosixPath(command[0]).name)
        problems += rules.for_text("bf16", target) if "--bf16" in command else []
    return problems


def read_text(text: str, target: Target) -> Reading:
    reading, depth = Reading(), 0
    for line, words, before, after in _commands(text):
        while words and (words[0] in (*_OPENING, *_CLOSING, "then", "else", "do", "function")):
            depth = max(0, depth + (words[0] in _OPENING) - (words[0] in _CLOSING))
            words = words[2:] if words[0] == "function" else words[1:]
        if words:
            guard = Guard.CONDITION if depth or "||" in (before, after) else Guard.NONE
            reading.add(_problems(words, target), line, guard)
    return reading


def read(data: bytes, folder: Path, target: Target) -> Reading:
    return read_text(text_of(data), target)
