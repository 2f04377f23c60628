"""Checks that a kernel's `__shared__` variables fit the card. They are its thread-local symbols."""

import re
from collections import Counter
from collections.abc import Iterator

from musabridge.core.cards import CARDS

# A row of `readelf -sWC`: the size, and the function around the variable.
_VARIABLE = re.compile(r"^ *\d+: \w+ +(\w+) TLS +\w+ +\w+ +\d+ (.*?\))(?: const)?::(?:\{lambda.*|\w+)$", re.M)


def excesses(symbols: str, architecture: int, source: str) -> Iterator[str]:
    """Each function counts alone, so what a kernel and its callees take together may go unseen."""
    cards = [card for card in CARDS.values() if card.architecture.macro == architecture]
    used = Counter[str]()
    for size, function in _VARIABLE.findall(symbols):
        used[function] += int(size, 0)
    for card in cards[:1]:
        for function, size in used.items():
            if size > (limit := card.shared_kib[1] << 10):
                yield (
                    f"{source}: error: {function} has {size} bytes of shared memory, "
                    f"and {card.architecture.name} has {limit} for a block\n"
                    "  Remedy: Use smaller tiles for this card."
                )
