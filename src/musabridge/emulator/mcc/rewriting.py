"""Rewrites the kernel language in preprocessed source as C++ for include/cpu/emulated/threads.h.

A kernel stays a function, so that overloads, templates and pointers to it mean what they did. Calling it
copies its parameters into a closure over its body, and queues that. No edit moves a line.
"""

import re
from collections.abc import Iterable, Iterator

from musabridge.emulator.mcc.cxx import Edit, Text

_RUNTIME = "::musa_emulated::"
_WORD = re.compile(r"__(?:global|device|host|shared|constant|managed|noinline|launch_bounds)__\b")
_OPENING, _CLOSING = re.compile(r"<<\s*<"), re.compile(r"[][(){};]|>\s*>\s*>(?=\s*\()")
_NAME_AT_END = re.compile(r"\w+$")
_LINK_AT_END = re.compile(r"(?:::|\.|->)(?:\s*template)?$")
_KEYWORDS = frozenset(("return", "else", "do"))
_ATTRIBUTE = re.compile(r"\b(?:__attribute(?:__)?|alignas)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_VARIABLE = re.compile(r"[\w\s:*]*?(\w+)\s*(?:\[[^;]*?\]\s*)*[=;{]")
_HAS_LINKAGE = re.compile(r"\b(?:static|extern|template|inline|constexpr|operator|__shared__)\b|[])]")
_VOLATILE = re.compile(r"\bvolatile\b[\w\s:<>]*?(?:[*&]\s*(?:const\b)?\s*)?(\w+)\s*(?=[][=;,)])")
_NEXT_DECLARATOR = re.compile(r",\s*\**\s*(\w+)\s*(?=[=[])")
_SUBSCRIPT = re.compile(r"(?:\b(\w+)|\))\s*\[")
_DECLARES = re.compile(r"\s*\w+[\s*&]+\w+\s*=[^=]")
_CAST_AT_END = re.compile(r"<[^<>]*\bvolatile\b[^<>]*>\s*$")
_WHILE = re.compile(r"\bwhile\s*\(")
_TYPELESS_KERNEL = re.compile(
    r"musaLaunchKernel\s*\(\s*(\(\s*(?:const\s+)?void\s*\*\s*\)|\w+_cast\s*<\s*(?:const\s+)?void\s*\*\s*>)"
)


def rewrite(preprocessed: str, is_relocatable: bool) -> str:
    source = Text(preprocessed)
    rules = _RULES | (dict.fromkeys(("__device__", "__constant__"), _drop) if is_relocatable else {})
    edits = [edit for found in _OPENING.finditer(source.code) for edit in _launch(source, found)]
    edits += [(*found.span(1), "") for found in _TYPELESS_KERNEL.finditer(source.code)]
    # The end of the last function whose volatile accesses were seen to, since one may hold lambdas.
    done = 0
    volatile_outside: set[str] = set()
    for word in _WORD.finditer(source.code):
        if re.match(r"\w", source.code[word.start() - 1]):
            continue
        edits += rules.get(word[0], _drop)(source, word)
        if (
            word[0] in ("__global__", "__device__")
            and word.start() >= done
            and (body := source.body(word.end()))
        ):
            edits += _volatile_accesses(source, volatile_outside, word.end(), *body)
            done = body[1]
        elif word[0] in ("__shared__", "__device__") and word.start() >= done:
            statement = source.statement_start(word.start()), source.head_end(word.end()) + 1
            if "(" not in _ATTRIBUTE.sub("", source.code[slice(*statement)]):
                volatile_outside.update(_volatile_names(source, *statement).values())
    return source.edited(edits)


def _blanked(source: Text, start: int, end: int) -> Iterator[Edit]:
    """Removes code, and keeps any line breaks and markers in it."""
    for piece in re.finditer(r"\S+", source.code[start:end]):
        yield start + piece.start(), start + piece.end(), " "


def _one_line(code: str) -> str:
    return " ".join(code.split())


def _drop(source: Text, word: re.Match[str]) -> Iterator[Edit]:
    yield *word.span(), ""


def _noinline(source: Text, word: re.Match[str]) -> Iterator[Edit]:
    """The C++ library uses the same word as the name of an attribute."""
    if not source.code.startswith((")", ",", "]"), source.skip_space(word.end())):
        yield *word.span(), ""


def _launch_bounds(source: Text, word: re.Match[str]) -> Iterator[Edit]:
    yield from _blanked(source, word.start(), source.after_brackets(word.end()))


def _kernel(source: Text, word: re.Match[str]) -> Iterator[Edit]:
    if not (body := source.body(word.end())):
        yield *word.span(), ""
        return
    (start, end), code = body, source.code
    if launch := _OPENING.search(code, start, end):
        raise source.unsupported(
            launch.start(), "the CPU emulator has no dynamic parallelism", "Launch kernels from the host."
        )
    at = code.find("__launch_bounds__", source.statement_start(word.start()), start)
    bounds = _one_line(code[code.index("(", at) : source.after_brackets(at)]) if at >= 0 else "()"
    # The runtime knows a kernel by the address of this function, so it must have no copies.
    yield *word.span(), "__attribute__((noinline, noclone))"
    opening = (
        f"{{ static constexpr const char* __kernel = __func__; {_RUNTIME}launch_body(__kernel, "
        f"{_RUNTIME}max_threads{bounds}, [=]() mutable "
    )
    yield start, start, opening
    yield from ((*name.span(), "__kernel") for name in re.compile(r"\b__func__\b").finditer(code, start, end))
    yield end, end, "); }"


def _variable(source: Text, word: re.Match[str]) -> Iterator[Edit]:
    """Makes a `__device__` or `__constant__` variable local to its file.

    From a function, it drops the word.
    """
    code, start = source.code, source.statement_start(word.start())
    head = _ATTRIBUTE.sub(" ", code[start : source.head_end(word.end()) + 1])
    found = _VARIABLE.match(head)
    is_own = (
        found
        and not _HAS_LINKAGE.search(head[: found.end(1)])
        and not re.search(rf"[=(]|{_WORD.pattern}", _ATTRIBUTE.sub("", code[start : word.start()]))
        and not re.search(rf"extern\b[^;(){{}}]*\b{found[1]}\b", code[:start])
    )
    yield *word.span(), "static" if is_own else ""


def _shared(source: Text, word: re.Match[str]) -> Iterator[Edit]:
    """All the threads of a block run on one thread of the host, and one block at a time."""
    code, start, end = source.code, source.statement_start(word.start()), source.head_end(word.end())
    words = {found[0]: found.span() for found in re.compile(r"\w+").finditer(code, start, end)}
    storage = "thread_local" if "static" in words else "static thread_local"
    # C++ takes `alignas` only in front of the other words.
    alignments = [found for found in _ATTRIBUTE.finditer(code, start, end) if found[0].startswith("alignas")]
    yield start, start, "".join(f"{_one_line(found[0])} " for found in alignments)
    yield from (edit for found in alignments for edit in _blanked(source, *found.span()))
    if "extern" not in words:
        # Kernels read arrays of any type as vectors, and a GPU's layout lets them.
        yield *word.span(), f"{storage} __attribute__((aligned(16)))"
        return
    arrays = list(re.compile(r"(\w+)\s*\[\s*\]").finditer(code, start, end))
    if len(arrays) != 1:
        raise source.unsupported(
            word.start(),
            "the CPU emulator takes `extern __shared__` only for one array without a size",
            "Declare it as `extern __shared__ T name[];`.",
        )
    yield *words["extern"], ""
    yield *word.span(), storage
    yield *arrays[0].span(1), f"(&{arrays[0][1]})"
    yield end, end, f" = reinterpret_cast<decltype({arrays[0][1]})>(*{_RUNTIME}dynamic_shared())"


def _managed(source: Text, word: re.Match[str]) -> Iterator[Edit]:
    raise source.unsupported(
        word.start(),
        "the CPU emulator has no __managed__ variables",
        "Use a __device__ variable, and copy it.",
    )


_RULES = {
    "__global__": _kernel,
    "__device__": _variable,
    "__constant__": _variable,
    "__shared__": _shared,
    "__managed__": _managed,
    "__noinline__": _noinline,
    "__launch_bounds__": _launch_bounds,
}


def _volatile_names(source: Text, start: int, end: int) -> dict[int, str]:
    """Where each is declared."""
    names = {}
    for found in _VOLATILE.finditer(source.code, start, end):
        names[found.start(1)] = found[1]
        if source.code.startswith(";", stop := source.head_end(found.end())):
            names |= {
                more.start(1): more[1] for more in _NEXT_DECLARATOR.finditer(source.code, found.end(), stop)
            }
    return names


def _volatile_accesses(
    source: Text, outside: Iterable[str], head: int, start: int, end: int
) -> Iterator[Edit]:
    """`volatile` marks code that counts on a warp's lanes moving in step, or waits for another thread."""
    code, declared = source.code, _volatile_names(source, head, end)
    names = re.compile(
        r"(?<![\w.])(?<!->)(?:{})\b".format("|".join(sorted({"volatile", *outside, *declared.values()})))
    )
    if not names.search(code, start, end):
        return
    for subscript in _SUBSCRIPT.finditer(code, start, end):
        first = subscript.start() if subscript[1] else _opening(code, subscript.start()) or 0
        if subscript[1]:
            is_volatile = first not in declared and names.match(code, first) is not None
        else:
            is_volatile = "volatile" in code[first : subscript.start()] or bool(
                _CAST_AT_END.search(code[first - 80 : first])
            )
        closing = source.after_brackets(subscript.end() - 1) - 1
        if is_volatile and code[subscript.end() : closing].strip():
            yield subscript.end(), subscript.end(), f"({_RUNTIME}converge({source.line(first)}), "
            yield closing, closing, ")"
    for loop in _WHILE.finditer(code, start, end):
        condition = code[loop.end() : source.after_brackets(loop.end() - 1)]
        if names.search(condition) and not _DECLARES.match(condition):
            yield loop.end(), loop.end(), f"{_RUNTIME}spin(), "


def _launch(source: Text, opening: re.Match[str]) -> Iterator[Edit]:
    """`k<<<c>>>(a)` becomes `(Launch(c), k(a))`."""
    code = source.code
    if code.endswith("operator", 0, source.skip_space_back(opening.start())):
        return
    closing = _CLOSING.search(code, opening.end())
    while closing and closing[0] in "([{":
        closing = _CLOSING.search(code, source.after_brackets(closing.start()))
    start = _callee_start(source, opening.start())
    if not closing or closing[0][0] != ">" or start is None:
        raise source.unsupported(
            opening.start(),
            "this is not a kernel launch",
            "Write it as `kernel<<<grid, block>>>(arguments)`.",
        )
    configuration = source.text[opening.end() : closing.start()]
    end = source.after_brackets(closing.end())
    # The configuration moves, and may take line breaks with it.
    back = source.marker(start) if "\n" in source.text[start : closing.end()] else ""
    yield start, start, f"({_RUNTIME}Launch({configuration}), {back}"
    yield opening.start(), closing.end(), back and source.marker(closing.end())
    yield end, end, ")"


def _callee_start(source: Text, end: int) -> int | None:
    """Where a name such as `a::b<T>`, `table[i]` or `(*pointer)` that ends at `end` begins."""
    code, start = source.code, None
    while True:
        end = source.skip_space_back(end)
        if code[end - 1] in ")]>":
            opening = _opening(code, end - 1)
            name = _NAME_AT_END.search(code[max(0, (opening or 0) - 40) : opening].rstrip())
            if opening is None or (name and name[0] in ("if", "for", "while", "constexpr")):
                return start
            if start is not None and code[end - 1] == ")" and code.startswith("::", start):
                return start if not (name and name[0] == "decltype") else opening - len("decltype")
            start = end = opening
            continue
        name = _NAME_AT_END.search(code[max(0, end - 400) : end])
        if not name or name[0] in _KEYWORDS:
            return start
        start = end - len(name[0])
        end = source.skip_space_back(start)
        if not (link := _LINK_AT_END.search(code[max(0, end - 40) : end])):
            return start
        start = end = end - len(link[0])


def _opening(code: str, closing: int) -> int | None:
    """Angle brackets count only outside other brackets, where they cannot be comparisons."""
    depth = angles = 0
    for at in range(closing, -1, -1):
        character = code[at]
        depth += (character in ")]}") - (character in "([{")
        if not depth and code[at - 1 : at + 1] != "->" and code[at + 1] != "=":
            angles += (character == ">") - (character == "<") * ("<<" not in code[at - 1 : at + 2])
        if depth < 0 or (character == ";" and not depth):
            break
        if not depth and not angles:
            return at
    return None
