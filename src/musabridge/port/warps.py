"""Gives kernels warps of 32 on the cards whose own have 128 lanes, or stops the build where that is unsure.

The macros that stand in the port, from warps.h, change nothing on the other cards.
"""

import re
from collections.abc import Sequence

from musabridge.core.architectures import Architecture
from musabridge.port.expressions import insert, is_declared, is_member, qualified_start, wrap
from musabridge.port.lexer import Source, word_start

_HEADER = "warps.h"
# How many arguments come before the width.
_SHUFFLES = {
    **{f"__shfl{kind}_sync": 3 for kind in ("", "_up", "_down", "_xor")},
    **{f"__shfl{kind}": 2 for kind in ("", "_up", "_down", "_xor")},
    **{f"WARP_SHFL{kind}": 2 for kind in ("", "_UP", "_DOWN", "_XOR")},
}
_CUB = {"WarpReduce": 1, "WarpScan": 1, "WarpExchange": 2, "WarpMergeSort": 2, "WarpLoad": 3, "WarpStore": 3}
# No open source shows these on groups of 32 lanes. wmma is known to span all 128.
_UNSURE = re.compile(
    r"__activemask|__match_(?:any|all)_sync|__reduce_\w+_sync|coalesced_threads|CUB_PTX_WARP_THREADS"
    r"|(?:load_matrix|store_matrix|mma)_sync"
)
_HINTS = (
    "__shfl",
    "WARP_SHFL",
    "warpSize",
    *_CUB,
    "__activemask",
    "_sync",
    "coalesced_threads",
    "_WARP_THREADS",
)
_REFERENCE = re.compile(r"(?:[(,=]|\b(?:int|unsigned|auto|const|\w+_t))\s*[&*]\s*$")
_FRAGMENT = word_start("fragment") + r"\s*<[^;{}]*?>"
_ANY_ELEMENT = re.compile(r"\.\s*x\s*\[")
_ELEMENT = re.compile(r"\b(\w+)\s*(?:\[[^][]*\]\s*)*\.\s*x\s*\[\s*([^]]*?)\s*\]")


def port_warps(source: Source, architectures: Sequence[Architecture]) -> None:
    wide = ", ".join(arch.name for arch in architectures if arch.warp_size != 32)
    for start, end in source.words_containing(_HINTS):
        name = source.code[start:end]
        if not (name == "warpSize" or name in _SHUFFLES or name in _CUB or _UNSURE.fullmatch(name)):
            continue
        first = qualified_start(source, start)
        if not _is_used(source, first, end, may_be_type=name in _CUB):
            continue
        if name == "warpSize":
            _port_size(source, first, end)
        elif name in _SHUFFLES:
            if source.after(end)[1] != "<" and not _has_body(source, end):
                wrap(source, first, end, "MUSABRIDGE_SHUFFLE", _HEADER, f", {_SHUFFLES[name]})")
        elif name not in _CUB or not _give_cub_width(source, start, end):
            _refuse_if_wide(source, first, end, wide)
    if "wmma" in source.code and re.search(_FRAGMENT, source.code) and _ANY_ELEMENT.search(source.code):
        _refuse_fragment_layouts(source)


def _is_used(source: Source, start: int, end: int, may_be_type: bool) -> bool:
    directive, previous = source.directive(start), source.before(start)[1]
    if (
        directive not in ("", "define")
        or is_member(source, start)
        or "##" in (previous, source.after(end)[1])
    ):
        return False
    is_parameter = directive and re.fullmatch(r"\s*#\s*define\s+\w+\([^)]*", _line_before(source, start))
    return not is_parameter and (may_be_type or not is_declared(source, start))


def _line_before(source: Source, offset: int) -> str:
    return source.code[max(source.line_start(offset), offset - 400) : offset]


def _call_end(source: Source, end: int) -> int | None:
    """Where the parenthesised list that follows the name ends."""
    opened, following = source.after(end)
    closing = source.closing(opened - 1) if following == "(" else None
    return closing and closing + 1


def _has_body(source: Source, end: int) -> bool:
    after = _call_end(source, end)
    return after is not None and source.after(after)[1] == "{"


def _refuse_if_wide(source: Source, start: int, end: int, cards: str) -> None:
    if _has_body(source, end):
        return
    if after := _call_end(source, end):
        wrap(source, start, after, "MUSABRIDGE_CALL_ON_32_LANES", _HEADER)
    else:
        _refuse(source, start, "MUSABRIDGE_NEEDS_32_LANES")
    if cards:
        source.report(
            start,
            "error",
            "warp-size",
            f"{''.join(source.code[start:end].split())} is written "
            f"for warps of 32, and those of {cards} have 128",
            "Use shuffles, ballots or shared memory here (for cub, give the number of threads), "
            "or build only for the S5000, with TORCH_MUSA_ARCH_LIST=31.",
        )


def _port_size(source: Source, start: int, end: int) -> None:
    """A project's own variable of this name is wrapped too where it is read, and keeps its value."""
    is_written = source.is_assigned(end) or source.after(end)[1] in ("(", "{")
    if not is_written and not _REFERENCE.search(_line_before(source, start)):
        wrap(source, start, end, "MUSABRIDGE_LANES", _HEADER)


def _give_cub_width(source: Source, start: int, end: int) -> bool:
    """Adds a width of 32 to one of cub's Warp classes. False if cub's default width may still apply.

    A project's own class of the same name is left alone.
    """
    scopes = source.qualifiers(start)
    is_cubs = scopes[-1:] == ["cub"] or (
        not scopes and re.search(r"\busing\s+namespace\s+cub\b", source.code)
    )
    if not is_cubs:
        return True
    if source.after(end)[1] != "<":
        return False
    depth, count = 0, 1
    for mark in re.finditer("[<>(),;]", source.code[end : end + 400]):
        depth += (mark[0] in "<(") - (mark[0] in ">)")
        count += mark[0] == "," and depth == 1
        if not depth:
            missing = _CUB[source.code[start:end]] + 1 - count
            if missing == 1:
                source.replace(end + mark.start(), end + mark.start(), ", 32")
            return missing <= 1
    return False


def _refuse_fragment_layouts(source: Source) -> None:
    """CUDA leaves open which lane holds which element, so only a loop over all of them is portable."""
    code = source.code
    aliases = re.findall(rf"\btypedef[^;]*?{_FRAGMENT}\s*(\w+)|\busing\s+(\w+)\s*=[^;]*?{_FRAGMENT}", code)
    types = "|".join((_FRAGMENT, *(rf"\b{first or second}\b" for first, second in aliases)))
    declared = re.findall(rf"(?:{types})([\w\s&*,\[\]]+)", code)
    fragments = {name for names in declared for name in re.findall(r"\w+", names)}
    counters = re.findall(r"\b(\w+)\s*(?:<|!=)[^;]{0,200}?\bnum_elements\b", code)
    for element in _ELEMENT.finditer(code):
        if element[1] in fragments and element[2] not in counters:
            _refuse(source, element.start(), "MUSABRIDGE_NEEDS_NVIDIAS_FRAGMENTS")
            source.report(
                element.start(),
                "error",
                "differs",
                "this picks one element of a wmma fragment, and MUSA spreads them over the lanes its own way",
                "Loop up to the fragment's `num_elements`, or go through `store_matrix_sync`.",
            )


def _refuse(source: Source, start: int, macro: str) -> None:
    if source.before(start)[1] != macro:
        source.helpers.add(_HEADER)
        insert(source, start, f"{macro} ")
