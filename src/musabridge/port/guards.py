"""Keeps the meaning of architecture and version guards.

MUSA's own macros count on other scales, so each CUDA macro is replaced by the declared CUDA level,
in terms of macros that mcc and the SDK define. That holds for any spelling of the comparison, and
needs no header.
"""

import re
from dataclasses import dataclass

from musabridge.core.architectures import ARCHITECTURES, cuda_capability, cuda_version
from musabridge.port.lexer import Source

# mcc is Clang, so it always has relaxed constexpr and extended lambdas.
OF_ANY_DEVICE_COMPILER = (
    "__CUDACC__",
    "__NVCC__",
    "__CUDACC_EXTENDED_LAMBDA__",
    "__CUDACC_RELAXED_CONSTEXPR__",
)
_COMPILER = ("__MUSA__",)
_TOOLKIT = ("__MUSA__", "MUSART_VERSION", "MUSA_VERSION")

# The libraries that PyTorch shipped with CUDA 12.4. cuBLAS follows the toolkit's number.
_LIBRARY_VERSIONS = {
    "CUDNN": (9, 1, 10000),
    "NCCL": (2, 21, 10000),
    "CUFFT": (11, 2, 1000),
    "CURAND": (10, 3, 1000),
    "CUSOLVER": (11, 6, 1000),
    "CUSPARSE": (12, 3, 1000),
}


@dataclass(frozen=True)
class Guard:
    """A macro that is defined when any of `witnesses` is. Its value in code and in `#if` may differ."""

    witnesses: tuple[str, ...]
    in_code: str
    in_condition: str


def declared_levels() -> dict[int, int]:
    """The value of `__CUDA_ARCH__` for each value of `__MUSA_ARCH__`."""
    levels = {arch.macro: cuda_capability(arch) for arch in ARCHITECTURES.values()}
    return {macro: major * 100 + minor * 10 for macro, (major, minor) in sorted(levels.items())}


def declared_versions() -> dict[str, int]:
    """The value of each version macro of the compiler, the toolkit and its libraries."""
    major, minor = cuda_version()
    values = dict.fromkeys(
        ("CUDA_VERSION", "CUDART_VERSION", "__CUDART_API_VERSION"), major * 1000 + minor * 10
    )
    values |= {"__CUDACC_VER_MAJOR__": major, "__CUDACC_VER_MINOR__": minor, "__CUDACC_VER_BUILD__": 0}
    for library, (first, second, scale) in (_LIBRARY_VERSIONS | {"CUBLAS": (major, minor, 10000)}).items():
        stem = library if library in ("CUDNN", "NCCL") else f"{library}_VER"
        whole = "NCCL_VERSION_CODE" if library == "NCCL" else f"{library}_VERSION"
        patch = "CUDNN_PATCHLEVEL" if library == "CUDNN" else f"{stem}_PATCH"
        values |= {
            whole: first * scale + second * 100,
            f"{stem}_MAJOR": first,
            f"{stem}_MINOR": second,
            patch: 0,
        }
    return values


def level_of(arch: str) -> str:
    """An expression for `__CUDA_ARCH__`, given one for `__MUSA_ARCH__`."""
    ladder, previous = "0", None
    for macro, level in declared_levels().items():
        if level != previous:
            ladder = f"{arch}{f' >= {macro}' if previous else ''} ? {level} : {ladder}"
        previous = level
    return f"({ladder})"


def guard_table() -> dict[str, Guard]:
    level = level_of("__MUSA_ARCH__")
    table = {"__CUDA_ARCH__": Guard(("__MUSA_ARCH__",), level, level)}
    # Some SDKs define __MUSACC__ with no value, so only __MUSA__ can stand in an expression.
    table |= dict.fromkeys(OF_ANY_DEVICE_COMPILER, Guard(("__MUSACC__",), "__MUSA__", "__MUSA__"))
    for name, value in declared_versions().items():
        of_compiler = name.startswith("__CUDACC_")
        witnesses = _COMPILER if of_compiler else _TOOLKIT
        tested = f"({' || '.join(witnesses)} ? {value} : 0)"
        table[name] = Guard(witnesses, tested if of_compiler else str(value), tested)
    return table


def port_guard(source: Source, start: int, end: int, guard: Guard) -> None:
    directive = source.directive(start)
    at, previous = source.before(start)
    if previous == directive and directive in ("define", "undef"):
        _port_definition(source, at, start, end, guard)
    elif previous == directive and (short := re.fullmatch("(if|elif)(n?)def", directive)):
        if len(guard.witnesses) > 1:
            source.replace(at, at + len(directive), short[1])
            source.replace(start, end, ("!" if short[2] else "") + _any_defined(guard))
        else:
            source.replace(start, end, guard.witnesses[0])
    elif directive and (span := _defined_operator(source, start, end)):
        source.replace(start, end, guard.witnesses[0])
        if len(guard.witnesses) > 1:
            source.replace(span[0], span[0], "(")
            source.replace(span[1], span[1], "".join(f" || defined({w})" for w in guard.witnesses[1:]) + ")")
    else:
        source.replace(start, end, guard.in_condition if directive in ("if", "elif") else guard.in_code)


def _port_definition(source: Source, directive: int, start: int, end: int, guard: Guard) -> None:
    """Refuses a project's own value for a guard's macro.

    Ported code no longer names the macro, and would miss it.
    """
    name, value = source.code[start:end], source.rest_of_line(end).strip(" \t()")
    if str(declared_versions().get(value, value)) == guard.in_code:
        return
    source.replace(directive, directive, "error musabridge cannot follow #")
    source.report(
        start,
        "error",
        "guard",
        f"the project changes {name}, which ported code takes from the declared CUDA level",
        "Put this line behind `#ifndef __MUSACC__`, or use a macro of the project's own. "
        "MUSABRIDGE_CUDA_CAPABILITY and MUSABRIDGE_CUDA_VERSION change the level.",
    )


def _any_defined(guard: Guard) -> str:
    return "(" + " || ".join(f"defined({witness})" for witness in guard.witnesses) + ")"


def _defined_operator(source: Source, start: int, end: int) -> tuple[int, int] | None:
    at, previous = source.before(start)
    if previous == "(":
        at, previous = source.before(at)
        end, following = source.after(end)
        if following != ")":
            return None
    return (at, end) if previous == "defined" else None
