"""Finds the lines that no MUSA build compiles, so that findings there do not fail a check."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

from musabridge.core.architectures import Architecture
from musabridge.port.guards import OF_ANY_DEVICE_COMPILER, declared_levels, declared_versions
from musabridge.port.lexer import Source

# A macro's value, or None where it is known to be undefined. Macros not listed may be anything.
Macros = Mapping[str, int | None]

_CONDITIONAL = re.compile(
    r"^[ \t]*#[ \t]*(if|ifdef|ifndef|elif|elifdef|elifndef|else|endif)\b(.*)", re.MULTILINE
)
_NEVER_DEFINED = """
    USE_ROCM __HIPCC__ __HIP__ __HIP_DEVICE_COMPILE__ __HIP_PLATFORM_AMD__ __HIP_PLATFORM_HCC__
    _WIN32 _MSC_VER __CUDA_ARCH_FEAT_SM90_ALL __CUDACC_RTC__ __CUDA_ARCH_SPECIFIC__
    __CUDA_ARCH_FAMILY_SPECIFIC__ __INTELLISENSE__ __CLION_IDE__ __JETBRAINS_IDE__ __CDT_PARSER__
"""
_OPERATORS: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def dead_lines(source: Source, architectures: Sequence[Architecture]) -> set[int]:
    """Lines skipped on the host and on each of `architectures`, whatever else is defined."""
    common = dict.fromkeys(_NEVER_DEFINED.split()) | declared_versions()
    if source.path.endswith((".cu", ".cuh")):
        common |= dict.fromkeys((*OF_ANY_DEVICE_COMPILER, "__MUSACC__", "__MUSA__"), 1)
    levels = declared_levels()
    directives = [
        (source.line(match.start()), match[1], match[2]) for match in _CONDITIONAL.finditer(source.code)
    ]
    passes = [
        common | {"__MUSA_ARCH__": macro, "__CUDA_ARCH__": macro and levels[macro]}
        for macro in (None, *(arch.macro for arch in architectures))
    ]
    return set.intersection(*(set(_skipped(directives, macros)) for macros in passes))


def _skipped(directives: list[tuple[int, str, str]], macros: Macros) -> Iterator[int]:
    # For each open #if: whether the code around it is dead, and whether a branch was surely taken.
    stack: list[tuple[bool, bool]] = []
    dead, previous = False, 0
    for line, name, condition in directives:
        if dead:
            yield from range(previous + 1, line)
        previous = line
        if name.startswith("if"):
            stack.append((dead, False))
        if not stack:
            continue
        outer, taken = stack.pop()
        if name == "endif":
            dead = outer
            continue
        if name.endswith("def"):
            condition = f"{'!' if name.endswith('ndef') else ''}defined({condition})"
        value = 1 if name == "else" else _evaluate(condition, macros)
        dead = outer or taken or value == 0
        stack.append((outer, taken or bool(value)))


def _evaluate(condition: str, macros: Macros) -> int | None:
    """The value of an #if expression, or None if it depends on something unknown."""
    tree = _parsed(condition.strip())
    try:
        return None if tree is None else _value(tree, macros)
    except RecursionError:
        return None


@lru_cache(maxsize=1 << 12)
def _parsed(condition: str) -> ast.expr | None:
    text = re.sub(r"\bdefined\s+(\w+)", r"defined(\1)", condition)
    text = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text).replace("&&", " and ").replace("||", " or ")
    try:
        # Python's `~` binds as tightly as C's `!`, which `not` does not.
        return None if "~" in text else ast.parse(re.sub("!(?!=)", "~", text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr, macros: Macros) -> int | None:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) if name in macros:
            return macros[name] or 0
        case ast.Call(ast.Name("defined"), [ast.Name(name)]) if name in macros:
            return macros[name] is not None
        case ast.UnaryOp(ast.Invert(), operand):
            value = _value(operand, macros)
            return None if value is None else not value
        case ast.BoolOp(kind, operands):
            deciding = isinstance(kind, ast.Or)
            values = [_value(operand, macros) for operand in operands]
            if any(value is not None and bool(value) == deciding for value in values):
                return deciding
            return None if None in values else not deciding
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            first, second = _value(left, macros), _value(right, macros)
            return None if first is None or second is None else _OPERATORS[type(op)](first, second)
    return None
