"""Tells code from comments and literals, and collects edits to it.

Text is decoded as Latin-1, which maps bytes to characters one to one, so any ASCII-compatible
encoding comes back out unchanged.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property

from musabridge.port.findings import Finding, Severity

BOM = "\xef\xbb\xbf"
WORD = r"[\w$\x80-\xff]"
# Bounds every look at a name's surroundings, which keeps porting linear.
REACH = 4096

_SPLICE = r"\\[ \t]*\r?\n"
_STRING = r'"[^"\\\r\n]*(?:\\(?:\r\n|.)[^"\\\r\n]*)*'
# Every alternative starts with a literal character, so that `re` can skip ahead to the next one.
_NOT_CODE = re.compile(
    "|".join(
        (
            rf"//[^\r\n\\]*(?:(?:{_SPLICE}|\\)[^\r\n\\]*)*",
            r"/\*.*?(?:\*/|\Z)",
            r'"(?:(?<=\WR")|(?<=^R")|(?<=\W[LuU]R")|(?<=\Wu8R"))([^\s()\\]{0,16})\(.*?(?:\)\1"|\Z)',
            _STRING + '"?',
            # After a digit, an apostrophe is a digit separator.
            r"'(?:(?<!\w')|(?<=\W[LuU]')|(?<=\Wu8'))(?:[^'\\\r\n]|\\.){1,16}'",
            _SPLICE,
        )
    ),
    re.ASCII | re.DOTALL,
)
_COMPLETE_STRING = re.compile(rf'{_STRING}"|"([^\s()\\]*)\(.*\)\1"', re.DOTALL)
_WORDS_ONLY = bytes(byte if re.match(WORD, chr(byte), re.ASCII) else 32 for byte in range(256))
_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(\w+)")
_TOKEN = re.compile(rf"{WORD}+|::|->|##|\S", re.ASCII)
_NOT_A_SCOPE = re.compile(
    "return|case|else|const|constexpr|static|inline|using|namespace|typename|typedef|struct|class|public|private"
    r"|new|throw|void|bool|int|auto|__\w+__|[A-Z_]+_(?:DEVICE|INLINE|HOST)"
)
_ASSIGNMENT = re.compile(r"\s*(?:[-+*/%&|^]|<<|>>)?=(?!=)")
_BRACKET = re.compile(r"[][(){}]")


def word_start(word: str) -> str:
    r"""The pattern `\bword`. In this form `re` skips ahead to the word, and tries nowhere else."""
    return rf"{word}(?<!\w{word})"


class Source:
    """One file. `code` is `text` at the same offsets, with everything but code blanked.

    In `code`, a comment or a line splice is spaces, so each line is a logical line, and a literal is its
    opening quote followed by backquotes.
    """

    def __init__(self, data: bytes, path: str) -> None:
        self.path = path
        self.text = data.decode("latin-1")
        self.start = len(BOM) if self.text.startswith(BOM) else 0
        self.edits: list[tuple[int, int, str]] = []
        self.findings: list[Finding] = []
        self.helpers: set[str] = set()
        # Macros to define in front of the helpers.
        self.definitions: dict[str, str] = {}
        blanked = _NOT_CODE.sub(self._blank, " " * self.start + self.text[self.start :])
        self.code = blanked.replace("\r", "\n")
        self.words = self.code.encode("latin-1").translate(_WORDS_ONLY).decode("latin-1")

    def _blank(self, match: re.Match[str]) -> str:
        token = match[0]
        first = token[0]
        if first == "/":
            if token[1] == "*" and (len(token) < 4 or not token.endswith("*/")):
                self.report(match.start(), "error", "syntax", "unterminated comment", "Close it with */.")
        elif first != "\\":
            if first == '"' and not _COMPLETE_STRING.fullmatch(token):
                # Compilers accept a stray quote in a skipped block, so only a raw string is fatal.
                severity: Severity = "warning" if match[1] is None else "error"
                self.report(
                    match.start(), severity, "syntax", "unterminated string", "Add the closing quote."
                )
            return first.ljust(len(token), "`")
        return " " * len(token)

    @cached_property
    def _line_ends(self) -> list[int]:
        ending = "\n" if "\n" in self.text else "\r"
        return [match.start() for match in re.finditer(ending, self.text)]

    @cached_property
    def _logical_line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.code))]

    def line(self, offset: int) -> int:
        return bisect_left(self._line_ends, offset) + 1

    def line_start(self, offset: int) -> int:
        """Where the logical line around `offset` begins."""
        if (newline := self.code.rfind("\n", max(0, offset - REACH), offset)) >= 0 or offset <= REACH:
            return newline + 1
        return self._logical_line_starts[bisect_right(self._logical_line_starts, offset) - 1]

    def directive(self, offset: int) -> str:
        """The name of the preprocessor directive around `offset`, or ''."""
        match = _DIRECTIVE.match(self.code, self.line_start(offset))
        return match[1] if match else ""

    def rest_of_line(self, offset: int) -> str:
        return self.code[offset : offset + REACH].partition("\n")[0]

    def before(self, offset: int) -> tuple[int, str]:
        """The token that ends last before `offset`, and where it starts; '' at the start of the file."""
        code = self.code
        while offset and code[offset - 1] in " \t\n\f\v":
            offset -= 1
        if not offset:
            return 0, ""
        if self.words[offset - 1] != " ":
            start = self.words.rfind(" ", 0, offset) + 1
        else:
            start = offset - (2 if code[offset - 2 : offset] in ("::", "->", "##") else 1)
        return start, code[start:offset]

    def after(self, offset: int) -> tuple[int, str]:
        """The first token from `offset` on, and where it ends; '' at the end of the file."""
        match = _TOKEN.search(self.code, offset)
        return (match.end(), match[0]) if match else (offset, "")

    def is_assigned(self, end: int) -> bool:
        """Whether the name that ends at `end` is written to."""
        return _ASSIGNMENT.match(self.code, end) is not None

    def qualifiers(self, offset: int) -> list[str]:
        """`['a', 'b']` for the name at `offset` in `a::b::name`."""
        names: list[str] = []
        offset, token = self.before(offset)
        while token == "::" and len(names) < 8:
            offset, name = self.before(offset)
            # In `return ::name`, the word before the colons is not a scope.
            if not name.isidentifier() or _NOT_A_SCOPE.fullmatch(name):
                break
            names.insert(0, name)
            offset, token = self.before(offset)
        return names

    def closing(self, opening: int, reach: int = REACH) -> int | None:
        """The offset of the bracket that closes the one at `opening`."""
        depth = 0
        for bracket in _BRACKET.finditer(self.code, opening, opening + reach):
            depth += 1 if bracket[0] in "([{" else -1
            if not depth:
                return bracket.start()
        return None

    def argument_count(self, opening: int) -> int:
        arguments, nested = self.code[opening + 1 : self.closing(opening) or opening], 1
        while nested:
            arguments, nested = re.subn(r"[([{][^][(){}]*[])}]", "", arguments)
        return arguments.count(",") + 1

    def enclosing(self, offset: int) -> int | None:
        """The offset of the innermost bracket that is open at `offset`."""
        depth = 0
        for bracket in _BRACKET.finditer(self.code[max(0, offset - REACH) : offset][::-1]):
            depth += -1 if bracket[0] in "([{" else 1
            if depth < 0:
                return offset - bracket.end()
        return None

    def words_containing(self, hints: Iterable[str]) -> list[tuple[int, int]]:
        """The span of each word of code that has one of `hints` in it. A pattern would be slower."""
        words, spans = self.words + " ", set()
        for hint in hints:
            end = 0
            while (at := words.find(hint, end)) >= 0:
                end = words.find(" ", at)
                spans.add((words.rfind(" ", 0, at) + 1, end))
        return sorted(spans)

    def replace(self, start: int, end: int, text: str) -> None:
        self.edits.append((start, end, text))

    def report(self, offset: int, severity: Severity, kind: str, message: str, remedy: str) -> None:
        self.findings.append(Finding(self.path, self.line(offset), severity, kind, message, remedy))

    def edited(self) -> str:
        """The text after the BOM with all edits applied. Insertions at one place keep their order."""
        pieces: list[str] = []
        position = self.start
        for start, end, text in sorted(self.edits, key=lambda edit: edit[:2]):
            pieces += self.text[position:start], text
            position = end
        pieces.append(self.text[position:])
        return "".join(pieces)
