"""Ports torch's names for the CUDA device: dispatch keys, device types and `is_cuda()`."""

import re

from musabridge.port.lexer import REACH, Source

KEYS = {
    f"{kind}CUDA": f"{kind}PrivateUse1"
    for kind in ("", "k", "Autograd", "Autocast", "Sparse", "SparseCsr", "Quantized", "NestedTensor")
} | {"Autocast": "AutocastPrivateUse1"}  # An older name of AutocastCUDA.
_TORCH_SCOPES = frozenset(("at", "c10", "torch", "stable", "headeronly"))
_ENUMS = frozenset(("DeviceType", "DispatchKey"))
_REGISTRATION = "TORCH_LIBRARY_IMPL"
_ENUM_HEAD = re.compile(r"\benum\b(?:\s+(?:class|struct))?\s*(\w*)[^;{}()]{0,80}\{([^{}]*)")
_SCOPE_ALIAS = re.compile(r"(?:using|namespace)\s+(\w+)\s*=\s*([\w:]+)\s*;")
_DEFINE = re.compile(r"#[ \t]*define[ \t]+(\w+)(.*)")
_PASTED_CONSTANT = re.compile(r"k(?<!\wk)(?:[ \t]*##[ \t]*\w+)+")
_KEYWORD = re.compile("if|while|for|switch|return|else|do|case|throw|not|and|or|constexpr|sizeof")


def _is_name(token: str) -> bool:
    return token.isidentifier() and not _KEYWORD.fullmatch(token)


def port_pasted_constants(source: Source) -> None:
    """`at::k##device` is how registries of kernels name a device. Only the compiler sees which."""
    for match in _PASTED_CONSTANT.finditer(source.code):
        scopes, start = source.qualifiers(match.start()), match.start()
        if not scopes or not _TORCH_SCOPES.issuperset(scopes):
            continue
        for _ in range(2 * len(scopes)):
            start = source.before(start)[0]
        at, previous = source.before(start)
        start = at if previous == "::" else start
        if source.before(source.before(start)[0])[1] != "as_musa" and previous not in ("using", "&"):
            source.helpers.add("device.h")
            source.replace(start, start, " ::musabridge::as_musa(")
            source.replace(match.end(), match.end(), ")")


class DeviceNames:
    """One file's view of them: it may have enums and macros of its own."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.own_enums = {
            (enum[1], member)
            for enum in _ENUM_HEAD.finditer(source.code)
            for member in re.findall(r"(?:^|,)\s*(\w*CUDA)\b", enum[2])
        }
        self.key_macros = {
            name
            for name, body in _DEFINE.findall(source.code)
            if _REGISTRATION in body or re.search(r"(?:DispatchKey|DeviceType)\s*::", body)
        }
        self.scope_aliases = dict(_SCOPE_ALIAS.findall(source.code))
        self.key_aliases = set(re.findall(rf"{_REGISTRATION}\w*\s*\([^,;]{{0,200}},\s*(\w+)", source.code))

    def port_key(self, start: int, end: int) -> None:
        name = self.source.code[start:end]
        if self._is_torch_key(start, name):
            self.source.replace(start, end, KEYS[name])

    def _is_torch_key(self, start: int, name: str) -> bool:
        scopes = self.source.qualifiers(start)
        if scopes and scopes[0] in self.scope_aliases:
            scopes[:1] = re.findall(r"\w+", self.scope_aliases[scopes[0]])
        enum = scopes.pop() if scopes and scopes[-1] not in _TORCH_SCOPES else ""
        if scopes:
            names_key = enum in (*_ENUMS, "Backend") if enum else name == "kCUDA"
            return names_key and _TORCH_SCOPES.issuperset(scopes)
        if enum:
            return enum in _ENUMS and name != "kCUDA" and (enum, name) not in self.own_enums
        if name == "kCUDA":
            return all(member != name for _, member in self.own_enums)
        return self._is_bare_key(start, name)

    def _is_bare_key(self, start: int, name: str) -> bool:
        """Macros add `DispatchKey::` themselves, so their argument is a bare word."""
        source = self.source
        at, previous = source.before(start)
        if source.before(at)[1] == "define":
            return previous in self.key_aliases
        opening = source.enclosing(start)
        if previous not in ("(", ",") or opening is None or source.code[opening] != "(":
            return False
        macro = source.before(opening)[1]
        if (_REGISTRATION in macro and previous == ",") or macro in self.key_macros:
            return True
        if macro.isupper():
            source.report(
                start,
                "warning",
                "dispatch-key",
                f"{name} is left as it is in {macro}; as a dispatch key it would miss MUSA tensors",
                f"If it is one, define {macro} in this file or call TORCH_LIBRARY_IMPL directly.",
            )
        return False

    def port_is_cuda(self, start: int, end: int) -> None:
        """`x.is_cuda()` goes through our helper: stable tensors have no `is_privateuseone`."""
        source = self.source
        at, access = source.before(start)
        opened, parenthesis = source.after(end)
        called = parenthesis == "(" and source.after(opened)[1] == ")"
        if access in (".", "->") and called:
            first = self._operand_start(at)
            if first is None:
                source.replace(start, end, "is_privateuseone")
                return
            source.helpers.add("device.h")
            gap = " " if source.words[first - 1 : first].strip() else ""
            source.replace(first, first, f"{gap}musabridge::of({'*' if access == '->' else ''}")
            source.replace(at, at + len(access), ").")
            source.replace(start, end, "is_privateuseone")
        elif source.qualifiers(start)[-1:] in (["Tensor"], ["TensorBase"]):
            source.replace(start, end, "is_privateuseone")

    def _operand_start(self, end: int) -> int | None:
        """Where the postfix expression that ends at `end` begins."""
        source, first = self.source, None
        floor = source.line_start(end) if source.directive(end) else 0
        position = end
        while end - position < REACH:
            at, token = source.before(position)
            if first is not None and not self._continues(at, token, floor):
                return first
            if token in (")", "]", "}", ">"):
                opening = self._opening_angle(at) if token == ">" else source.enclosing(at)
                if opening is None:
                    return None
                first = position = opening
            elif _is_name(token):
                first = at
                position, link = source.before(at)
                if link == "template":
                    position, link = source.before(position)
                if link not in (".", "->", "::", "##"):
                    return first
                if link == "::":
                    first = position
            else:
                return None
        return None

    def _continues(self, at: int, token: str, floor: int) -> bool:
        """Whether `token` belongs to the expression that follows it, as `f` does in `f(x)`."""
        source = self.source
        if at < floor or (not floor and source.directive(at)):
            return False
        if token in (")", "]"):
            opening = source.enclosing(at)
            if opening is None:
                return False
            head_at, head = source.before(opening)
            is_cast = token == ")" and not (head.isidentifier() or head in (")", "]", ">"))
            heads_statement = (
                head in ("if", "while", "for", "constexpr") or source.before(head_at)[1] == "define"
            )
            linked = source.after(at + 1)[1] in (".", "->")
            return linked or not (is_cast or heads_statement)
        if token == ">":
            return self._opening_angle(at) is not None
        if token == "}":
            return source.after(at + 1)[1] in (".", "->")
        return _is_name(token) and source.before(at)[1] != "define"

    def _opening_angle(self, closing: int) -> int | None:
        depth = 0
        for at in range(closing, max(-1, closing - 200), -1):
            character = self.source.code[at]
            depth += (character == ">") - (character == "<")
            if not depth:
                return at
            if character in ";{}()|=?" or self.source.code[at : at + 2] == "&&":
                break
        return None
