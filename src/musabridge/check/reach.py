"""Which files and functions a project is sure to run, by its imports and calls."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from musabridge.check.modules import lineage


class Reach:
    def __init__(self) -> None:
        self._lineage = functools.cache(lineage)
        # What each file or function is sure to lead to, and what anything in each file may lead to.
        self._sure: dict[str, set[str]] = defaultdict(set)
        self._possible: dict[str, set[str]] = defaultdict(set)
        self._used: set[str] = set()

    def link(self, file: str, scope: str, node: str, is_sure: bool, counts_as_use: bool) -> None:
        """Notes that a scope of `file` imports or calls `node`."""
        self._possible[file].add(node)
        if is_sure:
            self._sure[file + scope].add(node)
        if counts_as_use:
            # A file that calls its own functions has not been imported for that.
            self._used |= self._lineage(node) - self._lineage(file + scope)

    def is_used(self, node: str) -> bool:
        return node in self._used

    def surely(self, starts: Iterable[str]) -> set[str]:
        return self._follow(starts, self._sure)

    def possibly(self, starts: Iterable[str]) -> set[str]:
        return self._follow(starts, self._possible)

    def _follow(self, starts: Iterable[str], links: dict[str, set[str]]) -> set[str]:
        reached, waiting = set[str](), list(starts)
        while waiting:
            for node in self._lineage(waiting.pop()) - reached:
                reached.add(node)
                waiting += links.get(node, ())
        return reached
