"""Ports torch's names for the CUDA device: dispatch keys, device types and `is_cuda()`."""

import re
from functools import cached_property

from musabridge.port.expressions import operand_start, qualified_start, wrap
from musabridge.port.lexer import Source, word_start
from musabridge.port.pasting import look_up

KEYS = {
    f"{kind}CUDA": f"{kind}PrivateUse1"
    for kind in ("", "k", "Autograd", "Autocast", "Sparse", "SparseCsr", "Quantized", "NestedTensor")
} | {"Autocast": "AutocastPrivateUse1"}  # An older name of AutocastCUDA.
TORCH_SCOPES = frozenset(("at", "c10", "torch", "stable", "headeronly"))
_ENUMS = frozenset(("DeviceType", "DispatchKey"))
_REGISTRATION = "TORCH_LIBRARY_IMPL"
_ENUM_HEAD = re.compile(word_start("enum") + r"\b(?:\s+(?:class|struct))?\s*(\w*)[^;{}()]{0,80}\{([^{}]*)")
_SCOPE_ALIAS = re.compile(r"(?:using|namespace)\s+(\w+)\s*=\s*([\w:]+)\s*;")
_PASTED_CONSTANT = re.compile(r"k(?<!\wk)(?:[ \t]*##[ \t]*\w+)+")
_KEY_PLACE = re.compile(
    rf"\w*?(?:{_REGISTRATION}\w*\s*\((?:[^,();]|\([^();]*\)){{0,200}},|(?P<enum>DispatchKey|DeviceType|Backend)\s*::)"
    r"\s*(?P<key>\w+(?:[ \t]*##[ \t]*\w+)*)(?!\w|\s*\()"
)
_MACRO_HEAD = re.compile(r"[ \t]*#[ \t]*define[ \t]+\w+\(([^)]*)\)")
# torch's enumerators that are spelled like macros.
_OTHER_DEVICES = re.compile(
    "CPU|HIP|XLA|MPS|[IXH]PU|VE|MTIA|MAIA|FPGA|MKLDNN|OPEN[GC]L|IDEEP|COMPILE_TIME_MAX_DEVICE_TYPES"
)
_DLPACK_HANDLES_OURS = re.compile(r"\bcase\b[\s\w:]*\bkDLExtDev\b")


def port_pasted_constants(source: Source) -> None:
    """`at::k##device` is how registries of kernels name a device. Only the compiler sees which."""
    for match in _PASTED_CONSTANT.finditer(source.code):
        scopes, start = source.qualifiers(match.start()), qualified_start(source, match.start())
        if scopes and TORCH_SCOPES.issuperset(scopes) and source.before(start)[1] not in ("using", "&"):
            wrap(source, start, match.end(), "::musabridge::as_musa", "device.h")


def port_dlpack_type(source: Source, start: int, end: int) -> None:
    """kDLCUDA becomes kDLExtDev, the type that torch gives MUSA tensors.

    It stays in DLPack's own enum, and in a `case` of a file that already handles kDLExtDev.
    """
    is_label = source.before(qualified_start(source, start))[1] == "case"
    if not (source.is_assigned(end) or (is_label and _DLPACK_HANDLES_OURS.search(source.code))):
        source.replace(start, end, "kDLExtDev")


class DeviceNames:
    """Ports the device names of one file, which may have enums and macros of its own."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def own_enums(self) -> set[tuple[str, str]]:
        return {
            (enum[1], member)
            for enum in _ENUM_HEAD.finditer(self.source.code)
            for member in re.findall(r"(?:^|,)\s*(\w*CUDA)\b", enum[2])
        }

    @cached_property
    def scope_aliases(self) -> dict[str, str]:
        return dict(_SCOPE_ALIAS.findall(self.source.code))

    def port_key(self, start: int, end: int) -> None:
        name = self.source.code[start:end]
        if self._is_torch_key(start, name):
            self.source.replace(start, end, KEYS[name])

    def port_hidden_keys(self) -> None:
        """Wraps a macro or a macro's parameter that stands where a dispatch key belongs.

        Another file or a flag may define it, so only the compiler knows which key it is.
        """
        source = self.source
        words = source.words_containing((_REGISTRATION, *_ENUMS, "Backend"))
        for match in filter(None, (_KEY_PLACE.match(source.code, start) for start, _ in words)):
            (start, end), key = match.span("key"), match["key"]
            head = _MACRO_HEAD.match(source.code, source.line_start(start))
            if key in KEYS or (head and start < head.end()):
                continue
            is_parameter = head and not {*re.findall(r"\w+", key)}.isdisjoint(re.findall(r"\w+", head[1]))
            is_macro = key.isupper() and not key.startswith("MUSA") and not _OTHER_DEVICES.fullmatch(key)
            if (is_parameter or is_macro) and (not match["enum"] or self._is_torch_key(start, "CUDA")):
                keys = {old: new for old, new in KEYS.items() if old != "kCUDA"}
                look_up(source, start, end, keys, "MUSABRIDGE_KEY")

    def _is_torch_key(self, start: int, name: str) -> bool:
        scopes = self.source.qualifiers(start)
        if scopes and scopes[0] in self.scope_aliases:
            scopes[:1] = re.findall(r"\w+", self.scope_aliases[scopes[0]])
        enum = scopes.pop() if scopes and scopes[-1] not in TORCH_SCOPES else ""
        if scopes:
            names_key = enum in (*_ENUMS, "Backend") if enum else name == "kCUDA"
            return names_key and TORCH_SCOPES.issuperset(scopes)
        if enum:
            return enum in _ENUMS and name != "kCUDA" and (enum, name) not in self.own_enums
        if name == "kCUDA":
            return all(member != name for _, member in self.own_enums)
        return self._is_bare_key(start)

    def _is_bare_key(self, start: int) -> bool:
        """torch's macros add `DispatchKey::` themselves, so their argument is a bare word."""
        source = self.source
        opening = source.enclosing(start)
        if source.before(start)[1] != "," or opening is None or source.code[opening] != "(":
            return False
        return _REGISTRATION in source.before(opening)[1]

    def port_is_cuda(self, start: int, end: int) -> None:
        """`x.is_cuda()` goes through our helper: stable tensors have no `is_privateuseone`."""
        source = self.source
        at, access = source.before(start)
        opened, parenthesis = source.after(end)
        called = parenthesis == "(" and source.after(opened)[1] == ")"
        if access in (".", "->") and called:
            first = operand_start(source, at)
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
