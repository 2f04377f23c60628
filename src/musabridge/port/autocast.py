"""Ports the calls of `at::autocast` that mean CUDA without saying so, and would skip MUSA tensors."""

import re

from musabridge.port.lexer import Source

_RENAMED = {"is_enabled": "is_privateuseone_enabled", "set_enabled": "set_privateuseone_enabled"}
# How many arguments come before the device type, whose default is CUDA.
_BEFORE_DEVICE_TYPE = {"cached_cast": 2, "is_eligible": 1}
_CALL = re.compile(rf"\b({'|'.join((*_RENAMED, *_BEFORE_DEVICE_TYPE))})\s*\(")
_IN_SCOPE = re.compile(r"\bnamespace\s+(?:::)?(?:\w+::)?autocast\b|\bautocast::cached_cast\s*;")


def port_autocast(source: Source) -> None:
    if "autocast" not in source.code:
        return
    is_in_scope = _IN_SCOPE.search(source.code) is not None
    for call in _CALL.finditer(source.code):
        name, opening = call[1], call.end() - 1
        scopes, previous = source.qualifiers(call.start()), source.before(call.start())[1]
        # The other names are too ordinary to be taken for torch's without their namespace.
        is_bare = name == "cached_cast" and is_in_scope and not scopes and previous not in (".", "->")
        is_declared = previous.isidentifier() and previous != "return"
        if scopes not in (["autocast"], ["at", "autocast"], ["torch", "autocast"]) and (
            is_declared or not is_bare
        ):
            continue
        if name in _RENAMED:
            source.replace(*call.span(1), _RENAMED[name])
        elif (end := source.closing(opening)) and source.argument_count(opening) == _BEFORE_DEVICE_TYPE[name]:
            source.replace(end, end, ", c10::DeviceType::PrivateUse1")
