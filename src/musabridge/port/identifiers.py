"""Ports the names and includes of one file, each according to its surroundings."""

import re
from functools import cached_property
from itertools import chain

from musabridge.port import card, rules
from musabridge.port.autocast import port_autocast
from musabridge.port.device_strings import port_device_strings
from musabridge.port.devices import KEYS, DeviceNames, port_dlpack_type, port_pasted_constants
from musabridge.port.guards import port_guard
from musabridge.port.hooks import port_hooks
from musabridge.port.lexer import REACH, Source
from musabridge.port.names import (
    COMPILER,
    CUTLASS,
    TOOLKIT,
    TORCH,
    Table,
    Translation,
    translate_header,
    translate_name,
)
from musabridge.port.options import Include, Options
from musabridge.port.pasting import Pasting
from musabridge.port.rules import Status

# Every name that the rules know contains one of these.
_HINTS = "cu ccl cluster_dims utocast CU Cuda CCL nv npp NV".split()
_HEADER = r'[ \t]*(?P<header><[^>\n]+>|"`+)'
_INCLUDE = re.compile(r"#[ \t]*(?:include(?:_next)?|import|define[ \t]+\w+(?=[ \t]+<[\w/.]+>))" + _HEADER)
_HAS_INCLUDE = re.compile(r"__has_include(?:_next)?[ \t]*\(" + _HEADER)
_CUDA_MEMBERS = Table(TOOLKIT, rules.CUDA_NAMESPACE_MEMBERS)
_NAMESPACES = rules.NAMESPACES | rules.CUTLASS_NAMESPACES
_OTHER_NAMES = ("cuda", "is_cuda", "kDLCUDA")


class Identifiers:
    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options = source, options
        self._devices = DeviceNames(source)
        self.includes: list[Include] = []
        self._header_spans: list[tuple[int, int]] = []

    @cached_property
    def _pasting(self) -> Pasting:
        return Pasting(self.source)

    @cached_property
    def _owns_cutlass(self) -> bool:
        """A project that carries its own copy of CUTLASS keeps its names."""
        return self.options.is_project_header(self.source.path, Include("cutlass/cutlass.h", quoted=True))

    def port(self) -> None:
        self._port_includes()
        source, guards = self.source, self.options.guards
        port_autocast(source)
        port_device_strings(source)
        port_hooks(source)
        card.port_torch_calls(source)
        port_pasted_constants(source)
        self._devices.port_hidden_keys()
        header_words = {at for start, end in self._header_spans for at in range(start, end)}
        for start, end in source.words_containing(_HINTS):
            name = source.code[start:end]
            found = translate_name(name)
            special = name in guards or name in KEYS or name in _NAMESPACES or name in _OTHER_NAMES
            pasted = source.code[end : end + 1] in "# " and source.after(end)[1] == "##"
            if not (found or special or pasted) or start in header_words:
                continue
            if not self._stands_alone(start) or self.options.replacements.get(name) == name:
                continue
            if pasted and name not in guards:
                if not self.options.keeps_toolkit_names:
                    self._pasting.port_stem(start, end)
            elif name in guards:
                port_guard(source, start, end, guards[name])
            elif name in KEYS:
                self._devices.port_key(start, end)
            elif name == "is_cuda":
                self._devices.port_is_cuda(start, end)
            elif name == "kDLCUDA":
                port_dlpack_type(source, start, end)
            elif name == "cuda":
                self._port_cuda_namespace(start, end)
            elif name in _NAMESPACES:
                self._port_namespace(start, end, name)
            elif found and not self._is_projects(start, end, found):
                self._port_name(start, end, found, name)

    def _port_name(self, start: int, end: int, found: Translation, name: str) -> None:
        if name == "__CUDA_ARCH_LIST__" and not self._is_kept(found):
            self.source.helpers.add("arch_list.h")
        asks_about_card = name in card.CALLS or name in card.LIBRARY_VERSIONS
        if not (asks_about_card and card.port_call(self.source, start, end)):
            self._apply(start, end, found, name)

    def _stands_alone(self, start: int) -> bool:
        """False for the tail of a pasted name, and for the free text of a directive."""
        source = self.source
        directive = source.directive(start)
        if directive == "define":
            return source.before(start)[1] != "##"
        return directive not in ("error", "warning")

    def _port_includes(self) -> None:
        source = self.source
        for match in chain(_INCLUDE.finditer(source.code), _HAS_INCLUDE.finditer(source.code)):
            is_test = match.re is _HAS_INCLUDE
            start, end = match.start("header") + 1, match.end("header") - 1
            include = Include(source.text[start:end], quoted=match["header"][0] == '"')
            self.includes.append(Include(_as_path(include.name), include.quoted))
            if not include.quoted:
                self._header_spans.append((start, end))
            found = translate_header(include.name)
            is_kept = self.options.replacements.get(include.name) == include.name
            if found and not is_kept and not self.options.is_project_header(source.path, include):
                if not is_test:
                    self._apply(start, end, found, f"<{include.name}>")
                elif found.target != include.name and not self._is_kept(found):
                    source.replace(start, end, found.target)

    def _apply(self, start: int, end: int, found: Translation, shown: str) -> None:
        source, row = self.source, found.row
        if self._is_kept(found):
            return
        if found.status is Status.UNSUPPORTED:
            source.report(start, "error", "unsupported", f"{shown} is unsupported: {row.reason}", row.remedy)
            return
        if found.status is Status.DIFFERS:
            source.report(start, "warning", "differs", f"{shown} differs on MUSA: {row.reason}", row.remedy)
        source.replace(start, end, found.target)
        sdk = self.options.sdk_names
        if sdk is None or found.origin != TOOLKIT or found.target in sdk:
            return
        if source.directive(start) not in ("if", "elif", "ifdef", "ifndef"):
            source.report(
                start,
                "error",
                "missing-from-sdk",
                f"{shown} becomes {found.target}, which the installed SDK's headers lack",
                "Install the MUSA library that provides it or a newer SDK, or avoid it.",
            )

    def _is_kept(self, found: Translation) -> bool:
        """Whether a dependency keeps this name. The compiler's macros are ported only if the guards are."""
        is_changed = found.origin == TORCH or (found.origin == COMPILER and bool(self.options.guards))
        return self.options.keeps_toolkit_names and not is_changed

    def _is_projects(self, start: int, end: int, found: Translation) -> bool:
        if found.origin == CUTLASS and self._owns_cutlass:
            return True
        return self._is_own_alias(start, end, found.target)

    def _is_own_alias(self, start: int, end: int, target: str) -> bool:
        """In `#define cudaX musaX` and its kin, renaming would make the definition refer to itself."""
        source = self.source
        at, previous = source.before(start)
        if target == "void":
            # Only calls become `void()`; a project's own fallback definition keeps its name.
            return previous in ("void", "define", "undef", "ifdef", "ifndef")
        if previous == target:
            return source.before(at)[1] == "typedef"
        if previous in ("define", "using"):
            return re.search(rf"\b{target}\b", source.rest_of_line(end).partition(";")[0]) is not None
        return False

    def _port_namespace(self, start: int, end: int, name: str) -> None:
        source = self.source
        if self.options.keeps_toolkit_names or (name in rules.CUTLASS_NAMESPACES and self._owns_cutlass):
            return
        at, previous = source.before(start)
        if previous == "::":
            if source.qualifiers(start):
                return
            at, previous = source.before(at)
        aliased = previous == "=" and source.before(source.before(at)[0])[1] == "namespace"
        following = source.after(end)[1]
        if following == "::" or aliased or (previous == "namespace" and following != "="):
            source.replace(start, end, _NAMESPACES[name])

    def _port_cuda_namespace(self, start: int, end: int) -> None:
        source = self.source
        parent = "::".join(source.qualifiers(start))
        at, previous = source.before(start)
        position, following = source.after(end)
        if previous == "namespace" and following == "{":
            opening = source.enclosing(at)
            outer = (
                re.search(r"namespace\s+(\w+)\s*$", source.code[max(0, opening - REACH) : opening])
                if opening
                else None
            )
            parent = outer[1] if outer else "?"
        if parent in rules.CUDA_NAMESPACE_PARENTS and following != "(":
            source.replace(start, end, "musa")
        elif not parent and following == "::":
            member = source.after(position)[1]
            torch_name = translate_name(member)
            if torch_name and torch_name.origin == TORCH:
                source.replace(start, end, "musa")
            elif found := _CUDA_MEMBERS.find(member):
                self._apply(start, end, found, f"cuda::{member}")


def _as_path(name: str) -> str:
    return name.encode("latin-1").decode("utf-8", "surrogateescape")
