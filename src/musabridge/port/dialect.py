"""Respells what nvcc accepts and mcc, which is Clang 14, does not."""

import re
from itertools import accumulate

from musabridge.port.lexer import REACH, Source, word_start
from musabridge.port.names import musa_name

_OPENING = re.compile(r"<\s*<\s*<")
_CLOSING = re.compile(r">\s*>\s*>(?=\s*\()")
_ALIGNAS = re.compile(r"alignas\s*\(")
_MEMORY_SPACES = ("__shared__", "__constant__", "__device__")
_SPECIFIERS = (*_MEMORY_SPACES, "extern", "static", "volatile", "const")
_CONSTANT = re.compile(
    word_start("constexpr") + r"\s+(?:(?P<static>static)\s+)?"
    r"(?:(?:__)?half|(?:__)?nv_(?:half|bfloat16))2?\s+\w+\s*[={]"
)
_BEFORE_A_BLOCK = (")", "else", "do", "const", "noexcept")
_BRACED = re.compile(r"=\s*(\{)[^{};]*\}\s*;")
_TARGET = re.compile(r"\b(\w+)\s*(?:\[[^][;]*\]\s*)*\Z")
# half2 and its kin, and what templates call them.
_PAIR = re.compile(r"\w*(?:half2|bfloat162|(?:\b|_)(?:[tT]|[tT]ype)2|(?<!\d)2_t)")
# What may stand before a name where it is declared, as in `float* name` or `int a, name`.
_DECLARING = ("*", "&", ">", ",")
_NEAR = 128


def port_dialect(source: Source) -> None:
    _port_launches(source)
    _port_alignment(source)
    _port_constants(source)
    _port_assignments(source)


def _port_launches(source: Source) -> None:
    """Editors spread `<<<` and `>>>` out, as in `<< <`."""
    for opening in _OPENING.finditer(source.code):
        closing = _CLOSING.search(source.code, opening.end(), opening.end() + REACH)
        if not closing or source.before(opening.start())[1] == "operator":
            continue
        for mark in (opening, closing):
            if len(mark[0]) > 3:
                # What was between the brackets follows them, so that comments and line breaks stay.
                pairs = zip(source.text[mark.start() : mark.end()], mark[0], strict=True)
                gaps = "".join(text for text, code in pairs if code.isspace())
                source.replace(*mark.span(), mark[0][0] * 3 + gaps)


def _port_alignment(source: Source) -> None:
    """After `__shared__`, Clang takes `alignas` to be about the type, so it moves to the front."""
    for match in _ALIGNAS.finditer(source.code):
        start, words = match.start(), []
        while (previous := source.before(start))[1] in _SPECIFIERS and _on_one_line(
            source, previous[0], start
        ):
            start = previous[0]
            words.append(previous[1])
        if set(words) & set(_MEMORY_SPACES) and (closing := source.closing(match.end() - 1)):
            # The specifiers move instead of the operand, which may hold names to port.
            for word in re.finditer(r"\w+", source.code[start : match.start()]):
                source.replace(start + word.start(), start + word.end(), "")
            source.replace(closing + 1, closing + 1, "".join(f" {word}" for word in reversed(words)))


def _on_one_line(source: Source, start: int, end: int) -> bool:
    return "\n" not in source.code[start:end]


def _port_constants(source: Source) -> None:
    """MUSA's types have no constexpr constructors. In a function, a plain constant does as well."""
    for match in _CONSTANT.finditer(source.code):
        opening = source.enclosing(match.start())
        if opening and source.before(opening)[1] in _BEFORE_A_BLOCK:
            source.replace(match.start(), match.start() + len("constexpr"), "const")
            at, word = (match.start("static"), "static") if match["static"] else source.before(match.start())
            if word == "static":
                source.replace(at, at + len(word), "")


def _port_assignments(source: Source) -> None:
    """In `pair = {};`, Clang cannot choose between the type and its raw form, so the type is named."""
    for match in _BRACED.finditer(source.code):
        target = _TARGET.search(source.code, max(0, match.start() - _NEAR), match.start())
        if target and _follows(source, target.start(), ")", "else"):
            declared = _local_type(source, target[1], target.start(1))
            if _PAIR.fullmatch(declared):
                source.replace(match.start(1), match.start(1), musa_name(declared))


def _local_type(source: Source, name: str, offset: int) -> str:
    """The one-word type of the local variable that `name` means at `offset`. Empty where there is doubt."""
    uses = re.compile(rf"\b{name}\b").finditer(source.code, max(0, offset - 2 * REACH), offset)
    for use in reversed([*uses]):
        at, word = source.before(use.start())
        if word in _DECLARING and source.after(use.end())[1] in (";", "=", "(", "{"):
            break
        if word.isidentifier() and word not in ("else", "return") and not source.directive(at):
            is_local = _follows(source, at, "__shared__") and _stays_in_scope(source.code[at:offset])
            return word if is_local else ""
    return ""


def _follows(source: Source, offset: int, *words: str) -> bool:
    """Whether `offset` is at the start of a statement, or after one of `words`."""
    at, word = source.before(offset)
    return word in (";", "{", "}", *words) or (bool(source.directive(at)) and not source.directive(offset))


def _stays_in_scope(code: str) -> bool:
    steps = (1 if brace == "{" else -1 for brace in re.findall("[{}]", code))
    return min(accumulate(steps), default=0) >= 0
