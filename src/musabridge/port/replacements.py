"""A project's own rules. As torchada's do, they replace substrings, the longest first."""

import os
import re
from collections.abc import Mapping

from musabridge.core.errors import MusabridgeError
from musabridge.port.devices import KEYS
from musabridge.port.names import musa_name
from musabridge.port.options import Options

_WORD_START, _WORD_END = re.compile(rb"\w*\Z"), re.compile(rb"\w*")
_LONGEST_NAME = 256


def check_replacements(rules: object) -> None:
    if not isinstance(rules, Mapping) or not all(
        old and isinstance(old, str) and isinstance(new, str) for old, new in rules.items()
    ):
        raise MusabridgeError(
            f"These mapping rules cannot be applied: {rules!r:.200}",
            "Give a dictionary from text to text, with no empty key.",
        )


def replaced(data: bytes, options: Options) -> bytes:
    """The porter runs on the result, so a rule for a whole name wins over the porter's own."""
    check_replacements(options.replacements)
    for old in sorted(options.replacements, key=len, reverse=True):
        new = os.fsencode(options.replacements[old])
        data = re.sub(
            re.escape(os.fsencode(old)),
            lambda match, new=new: match[0] if _is_in_longer_name(match, options) else new,  # type: ignore[misc]
            data,
        )
    return data


def _is_in_longer_name(match: re.Match[bytes], options: Options) -> bool:
    """Whether the match is part of a longer name that the porter knows.

    The porter's rule then wins, so a project's rule for `CUDA` does not touch `kCUDA`.
    """
    before = _WORD_START.search(match.string, max(0, match.start() - _LONGEST_NAME), match.start())
    after = _WORD_END.match(match.string, match.end())
    assert before and after
    word = (before[0] + match[0] + after[0]).decode("latin-1")
    if not (before[0] or after[0]) or not word.isidentifier():
        return False
    return word in (*options.guards, *KEYS, "is_cuda") or musa_name(word) != word
