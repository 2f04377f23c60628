"""Strings go on saying "cuda", wherever they come from. They are translated where they meet a device."""

import re
from functools import cache

from musabridge.port.devices import TORCH_SCOPES
from musabridge.port.expressions import is_declared, is_member, operand_start, qualified_start, wrap
from musabridge.port.lexer import Source, word_start

_HEADER = "device_strings.h"
_DEVICE = re.compile(word_start("Device") + r"\b\s*(?P<variable>\w+\s*)?(?P<opening>[({]|=(?!=))")
_TORCH_IN_SCOPE = re.compile(r"\bnamespace\s+(?:::)?(?:at|c10|torch)\b|\b(?:at|c10|torch)::Device\s*;")
# `Device f(const Tensor& x)` and `Device f(int)` declare functions.
_PARAMETER = re.compile(
    r"[\w:]+(?:<.*>)?[\s&*][\w\s&*:<>]*(?:=(?!=).*)?"
    r"|(?:\w+::)*(?:[A-Z](?:[a-z]\w*)?|\w+_t|void|bool|int|long|float|double|string\w*)(?:<.*>)?",
    re.DOTALL,
)
_NO_STRING = re.compile(
    r'[^"?]*(?:\bk(?:CPU|CUDA|Meta|PrivateUse1)|DeviceType\s*::\s*\w+|\b(?:device|type)(?:_of)?\(\w*\))'
    r"|::musabridge::.*|.*[;#].*|\.*",
    re.DOTALL,
)
_COMPARED = re.compile(word_start("device") + r"\s*\(\s*\)\s*[=!]=\s*(std\s*::\s*string\s*)\(")
_STR = re.compile(r"str\s*\(\s*\)")
_OF_A_DEVICE = re.compile(r"(?i:dev(?:ice)?)\w{0,2}(?:\s*\(\s*\))?\s*(?:\.|->)\s*\Z")
_NEAR = 200
_TYPE_NAME = re.compile(word_start("DeviceTypeName") + r"\s*\(")


def port_device_strings(source: Source) -> None:
    is_in_scope = cache(lambda: _TORCH_IN_SCOPE.search(source.code) is not None)

    def is_torchs(start: int) -> bool:
        scopes = source.qualifiers(start)
        return TORCH_SCOPES.issuperset(scopes) if scopes else not is_member(source, start) and is_in_scope()

    for match in _DEVICE.finditer(source.code):
        is_own = source.before(match.start())[1] in ("enum", "class", "struct", "namespace")
        if not is_own and is_torchs(match.start()):
            _port_construction(source, match)
    for match in _TYPE_NAME.finditer(source.code):
        closing, start = source.closing(match.end() - 1), qualified_start(source, match.start())
        if closing and is_torchs(match.start()) and not is_declared(source, start):
            wrap(source, start, closing + 1, "::musabridge::cuda_text", _HEADER)
    for match in _COMPARED.finditer(source.code):
        if (closing := source.closing(match.end() - 1)) and '"cuda' in source.text[match.end() : closing]:
            wrap(source, match.start(1), closing + 1, "::musabridge::musa_text", _HEADER)
    for match in _STR.finditer(source.code):
        is_of_device = _OF_A_DEVICE.search(source.code, max(0, match.start() - _NEAR), match.start())
        if is_of_device and (first := operand_start(source, match.end())) is not None:
            wrap(source, first, match.end(), "::musabridge::cuda_text", _HEADER)


def _port_construction(source: Source, match: re.Match[str]) -> None:
    """The helper passes on whatever is no string, so a doubtful argument is wrapped too."""
    start = match.end()
    if match["opening"] == "=":
        end = start + len(re.split("[;,]", source.code[start : start + 400])[0])
        if (
            not match["variable"]
            or source.code[end : end + 1] != ";"
            or not _is_balanced(source.code[start:end])
        ):
            return
    else:
        end = source.closing(start - 1) or start
        is_function = source.after(end + 1)[1] in ("{", ":", "const")
        if is_function or source.argument_count(start - 1) != 1:
            return
    argument = source.code[start:end].strip()
    if not (_PARAMETER.fullmatch(argument) or _NO_STRING.fullmatch(argument)):
        start = source.code.index(argument, start)
        wrap(source, start, start + len(argument), "::musabridge::musa_text", _HEADER)


def _is_balanced(code: str) -> bool:
    return all(code.count(opening) == code.count(closing) for opening, closing in ("()", "{}", "[]"))
