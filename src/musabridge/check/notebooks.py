"""Reads Jupyter notebooks: their Python, and the shell commands and variables in their magics."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from musabridge.check import shell
from musabridge.check.python import PythonReader
from musabridge.check.reading import Reading, Site, text_of
from musabridge.check.target import Target

# Outside brackets and strings, a line that begins so is IPython's.
_MAGIC = re.compile(
    r"""
    ([ \t]*) (?: [\w, ]+=[ \t]* (?=[!%]) )?
    ( (?: [!%?] | (?:pip|conda|cd|ls)\ [\w.~/-] ) (?:.*\\\n)* .* | [\w.]+\?\??[ \t]*$ )
    """,
    re.MULTILINE | re.VERBOSE,
)
# A string, a comment, a run of plain text, or one character.
_PYTHON = re.compile(
    r"""
    ("{3}|'{3}) (?:\\.|[^\\])*? \1 | (["']) (?:\\.|[^\\\n])*? \2 | \#[^\n]* | \\\n | [^"'\#\\\n()[\]{}]+ | .
    """,
    re.DOTALL | re.VERBOSE,
)
_TIMED = re.compile(r"%(?:time|timeit|prun)\s+(?:-[nr] ?\d+\s+|-\w+\s+)*")
_SHELL_CELL = re.compile(r"%%(?:script\s+)?(?:bash|sh|shell|system|sx)\b|%%(?:write)?file\s.*\.sh\s*$")
_PYTHON_CELL = re.compile(r"%%(?:capture|prun|time|timeit)\b|%%(?:write)?file\s.*\.py\s*$")
_SOURCE_KEY = re.compile(r'"source"\s*:\s*')


def _split(cell: str) -> tuple[str, str]:
    """The cell's Python and its shell commands, each on the lines that it has in the cell."""
    first = cell.lstrip().partition("\n")[0]
    if first.startswith("%%"):
        body = cell.replace(first, "", 1)
        if not _PYTHON_CELL.match(first):
            return "", body if _SHELL_CELL.match(first) else ""
        cell = body
    python, commands, position, depth, is_at_start = list[str](), list[str](), 0, 0, True
    cell = textwrap.dedent(cell)
    while position < len(cell):
        if is_at_start and (magic := _MAGIC.match(cell, position)):
            piece, text = magic[0], magic[2]
            timed = _TIMED.match(text)
            python.append(magic[1] + (text[timed.end() :] if timed else "pass" + "\n" * piece.count("\n")))
            commands.append("\n" * piece.count("\n") if timed else _as_command(text))
        else:
            piece = _PYTHON.match(cell, position)[0]  # type: ignore[index]
            depth += (piece in "([{") - (piece in ")]}")
            python.append(piece)
            commands.append("\n" * piece.count("\n"))
        position, is_at_start = position + len(piece), piece == "\n" and depth <= 0
    return "".join(python), "".join(commands)


def _as_command(magic: str) -> str:
    if found := re.match(r"%(?:set_)?env\s+(\w+)[ =]+(.*)", magic):
        return f"export {found[1]}={found[2]}"
    return magic.lstrip("!%")


def _cells(text: str, cells: list[Any]) -> Iterator[tuple[int, str, int, bool]]:
    """Each code cell's number and source, its first line in the file, and whether it has more lines there."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    for number, cell in enumerate(cells, 1):
        source = cell["source"]
        # Outputs and metadata may have a key of that name too.
        key = next(
            each
            for each in _SOURCE_KEY.finditer(text, position)
            if decoder.raw_decode(text, each.end())[0] == source
        )
        line, position = line + text.count("\n", position, key.end()), key.end()
        is_spread = text.startswith("[\n", position)
        if cell["cell_type"] == "code":
            yield number, "".join(source).replace("\r\n", "\n"), line + is_spread, is_spread


def read(data: bytes, reader: PythonReader, target: Target) -> Reading:
    reading, text = reader.reading, text_of(data)
    try:
        notebook = json.loads(text)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python").lower()
        cells = list(_cells(text, notebook["cells"])) if language.startswith("python") else []
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = (
            f"This is not JSON: {error}."
            if isinstance(error, ValueError)
            else "This is not a notebook of format 4."
        )
        reading.add_unreadable(
            cause, "Open it in Jupyter, and save it again.", getattr(error, "lineno", None)
        )
        return reading
    placed: list[Site] = []
    for number, source, start, is_spread in cells:
        python, commands = _split(source)
        reader.read(python)
        placed += [
            site._replace(line=start + (site.line - 1) * is_spread, place=f"cell {number}, line {site.line}")
            for site in reading.sites + shell.read_text(commands, target).sites
        ]
        reading.sites = []
    reading.sites, reading.is_script = placed, True
    return reading
