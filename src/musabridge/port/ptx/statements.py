"""Rewrites asm statements that hold PTX. Operands, comments and line breaks stay where they are.

    asm("add.s32 %0, %1, 1;" : "=r"(y) : "r"(x));

becomes one statement that binds the operands, computes on their bits, and writes the outputs:

    do { auto&& ptx_o0 = (y); ... auto ptx_r1 = in<u32>((x)); ... out(ptx_o0, ptx_r0); } while (0);
"""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

from musabridge.port.lexer import Source
from musabridge.port.ptx.effects import BARRIER
from musabridge.port.ptx.registers import UntranslatableError
from musabridge.port.ptx.translate import first_opcode, is_ptx, translate

_KEYWORD = re.compile(r"asm(?:__)?((?:\s+(?:volatile|__volatile__|__volatile|inline))*)\s*\(")
_PIECE = re.compile(
    r'\s*(?:(?P<string>R?"`*)|(?P<mark>[:,])|(?P<operand>\()|(?P<directive>#[ \t]*(\w*).*)|\S)'
)
_STORAGE = {"c": "u8", "h": "u16", "r": "u32", "f": "u32", "l": "u64", "d": "u64", "n": "u64"}
_STATEMENT_REACH = 1 << 16


@dataclass
class _Statement:
    source: Source
    # The PTX text; if an #if chooses among its strings, without any branch and then with each.
    texts: list[str] = field(default_factory=lambda: [""])
    constraints: list[str] = field(default_factory=list)
    has_else: bool = False
    clobbers_memory: bool = False
    edits: list[tuple[int, int, str]] = field(default_factory=list)

    def erase(self, start: int, end: int, text: str = "") -> None:
        breaks = re.findall(r"\\?\r?\n", self.source.text[start:end])
        self.edits.append((start, end, text + "".join(breaks)))

    def parse(self, position: int, closing: int) -> None:
        position = self._parse_template(position, closing)
        section, constraint = 0, None
        while piece := _PIECE.match(self.source.code, position, closing):
            start, position = piece.span(piece.lastgroup or 0)
            if piece["mark"]:
                section += piece["mark"] == ":"
                self.erase(start, position)
            elif piece["string"] and section == 3:
                self.clobbers_memory = True
                self.erase(start, position)
            elif piece["string"] and constraint is None:
                constraint = start, position
            elif piece["operand"] and constraint and (end := self.source.closing(start)):
                self._bind(*constraint, end + 1)
                constraint, position = None, end + 1
            else:
                raise UntranslatableError("operands that the preprocessor assembles")

    def _parse_template(self, position: int, closing: int) -> int:
        common, in_branch, branches = "", False, 0
        while (piece := _PIECE.match(self.source.code, position, closing)) and not piece["mark"]:
            start, position = piece.span(piece.lastgroup or 0)
            directive = piece[5] if piece["directive"] and not self.source.directive(closing) else None
            if piece["string"]:
                text = _string_value(self.source.text[start:position])
                if in_branch:
                    self.texts[-1] += text
                else:
                    common += text
                    self.texts = [earlier + text for earlier in self.texts]
                self.erase(start, position)
            elif directive in (
                ("elif", "else") if in_branch else () if branches else ("if", "ifdef", "ifndef")
            ):
                in_branch, branches = True, branches + 1
                self.texts.append(common)
                self.has_else = directive == "else"
                # The statement goes on the next line: a directive ends only with its own.
                following = re.compile(r"\s*").match(self.source.code, position)
                at = following.end() if following else position
                if self.source.code[at] == "#":
                    raise UntranslatableError("text that the preprocessor assembles")
                self.edits.append((at, at, f"ptx_branch = {branches}; "))
            elif directive == "endif" and in_branch:
                in_branch = False
            else:
                raise UntranslatableError("text that the preprocessor assembles")
        if in_branch:
            raise UntranslatableError("operands that the preprocessor assembles")
        return position

    def _bind(self, start: int, end: int, operand_end: int) -> None:
        constraint, number = (
            self.source.text[start + 1 : end - 1].replace("&", "").strip(),
            len(self.constraints),
        )
        self.constraints.append(constraint)
        if constraint.isdigit() and int(constraint) < number:
            self.erase(start, end, f"$put(ptx_r{constraint}, $in<$u64>(")
            self.edits.append(
                (
                    operand_end,
                    operand_end,
                    f")); auto& ptx_r{number} = ptx_r{constraint}; (void)ptx_r{number};",
                )
            )
            return
        storage = _STORAGE.get(constraint.lstrip("=+"))
        if storage is None:
            raise UntranslatableError(f'the constraint "{constraint}"')
        if constraint[0] in "=+":
            # A predicated instruction leaves its output as it was.
            keeps = constraint[0] == "+" or any("@" in text for text in self.texts)
            opening, ending = f"auto&& ptx_o{number} = ", f"; ${storage} ptx_r{number} = 0;"
            ending += f" $keep(ptx_r{number}, ptx_o{number});" if keeps else ""
        else:
            opening, ending = f"[[maybe_unused]] auto ptx_r{number} = $in<${storage}>(", ");"
        self.erase(start, end, opening)
        self.edits.append((operand_end, operand_end, ending))

    def body(self, is_volatile: bool) -> str:
        count = len(self.constraints)
        if len(self.texts) == 1:
            code = translate(self.texts[0], count)
        else:
            branches = list(enumerate(self.texts))[self.has_else :]
            code = " ".join(f"if (ptx_branch == {n}) {{ {translate(text, count)} }}" for n, text in branches)
        # A volatile asm runs each time that it is reached, so its loads must not be hoisted or merged.
        if self.clobbers_memory or (is_volatile and "$load<" in code):
            code = f"{BARRIER} {code} {BARRIER if self.clobbers_memory else ''}"
        outputs = (f"$out(ptx_o{n}, ptx_r{n});" for n, each in enumerate(self.constraints) if each[0] in "=+")
        return " ".join((code, *outputs))


def _string_value(literal: str) -> str:
    if literal[0] == "R":
        return literal[literal.find("(") + 1 : literal.rfind(")")]
    escapes = {"n": "\n", "t": " ", "r": " ", "\n": "", "\r\n": ""}
    return re.sub(
        r"\\(\r\n|.)", lambda match: escapes.get(match[1], match[1]), literal[1:-1], flags=re.DOTALL
    )


def port_asm(source: Source) -> None:
    position = 0
    for match in _KEYWORD.finditer(source.code):
        start = source.words.rfind(" ", 0, match.start()) + 1
        if start < position or source.code[start : match.start()] not in ("", "__"):
            continue
        opening = match.end() - 1
        closing = source.closing(opening, _STATEMENT_REACH)
        end = closing or opening + len(source.code[opening : opening + _STATEMENT_REACH].partition(";")[0])
        template = source.code[opening:end].partition(":")[0]
        strings = (
            source.text[opening + s.start() : opening + s.end()] for s in re.finditer('R?"`*', template)
        )
        text = "".join(map(_string_value, strings))
        if is_ptx(text):
            source.helpers.add("ptx.h")
            try:
                _rewrite(source, start, match, closing)
                position = end
            except UntranslatableError as error:
                reason = str(error)
                _refuse(
                    source,
                    start,
                    match.end(),
                    f"{first_opcode(text)} in {reason}" if "assembles" in reason else reason,
                )
        elif re.search(r"\w", template.replace('R"', "")) and not text.strip():
            _refuse_in_kernels(source, start, match, has_operands=":" in source.code[opening:end])


def _rewrite(source: Source, start: int, keyword: re.Match[str], closing: int | None) -> None:
    if closing is None or bool(source.directive(start)) != bool(source.directive(closing)):
        raise UntranslatableError("text that the preprocessor assembles")
    statement = _Statement(source)
    statement.parse(keyword.end(), closing)
    body = statement.body(is_volatile="volatile" in keyword[1])
    branch = " int ptx_branch = 0;" if len(statement.texts) > 1 else ""
    _erase_words(source, start, keyword.end(), f"do {{ namespace ptx_ = ::musabridge::ptx;{branch} ")
    statement.erase(closing, closing + 1, f" {body} }} while (0)")
    for first, last, text in statement.edits:
        source.replace(first, last, text.replace("$", "ptx_::"))


def _erase_words(source: Source, start: int, end: int, text: str) -> None:
    """Replaces the code in a span, and keeps its comments and line breaks."""
    for word in re.finditer(r"\S+", source.code[start:end]):
        source.replace(start + word.start(), start + word.end(), text)
        text = ""


def _refuse(source: Source, start: int, end: int, instruction: str) -> None:
    """The statement becomes one that fails to compile only where code is generated for it."""
    instruction = " ".join(instruction.split())
    source.report(
        start,
        "error",
        "ptx",
        f"inline PTX has no portable form: {instruction}",
        "Put it behind `#ifndef __MUSACC__` and add a path in C++, or leave the file out.",
    )
    _erase_words(source, start, end, f"MUSABRIDGE_REFUSE_PTX({_refusal(source, start, instruction)}, ")


def _refuse_in_kernels(source: Source, start: int, keyword: re.Match[str], has_operands: bool) -> None:
    """For an `asm` whose text a macro hides. In device code it must be PTX, and in host code it cannot be."""
    has_kernels = source.path.endswith((".cu", ".cuh")) or re.search("(?i)device|__global__", source.code)
    is_label = not (has_operands or keyword[1]) and source.before(start)[1] not in (";", "{", "}")
    if is_label or not has_kernels or source.path.endswith(".c"):
        return
    source.helpers.add("ptx.h")
    source.report(
        start,
        "warning",
        "ptx",
        "this asm's text comes from a macro, so the build stops if a kernel uses it",
        "Write the instruction in the asm statement itself.",
    )
    name, qualifiers = _refusal(source, start, "from a macro"), " ".join(keyword[1].split())
    _erase_words(source, start, keyword.end(), f"MUSABRIDGE_HOST_ASM({name}, {qualifiers}, ")


def _refusal(source: Source, start: int, instruction: str) -> str:
    words = f"no_portable_ptx_{instruction[:80]}_at_{PurePath(source.path).name}_line_{source.line(start)}"
    return re.sub(r"[^A-Za-z0-9]+", "_", words)
