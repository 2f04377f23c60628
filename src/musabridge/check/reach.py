"""Which files and functions a project is sure to run, by its imports and calls."""

from collections import defaultdict
from collections.abc import Iterable

from musabridge.check.modules import lineage


class Reach:
    def __init__(self) -> None:
        self._sure: dict[str, set[str]] = defaultdict(set)
        self._used: set[str] = set()

    def link(self, file: str, scope: str, node: str, is_sure: bool, counts_as_use: bool) -> None:
        """Notes that a scope of `file` imports or calls `node`."""
        if is_sure:
            self._sure[file + scope].add(node)
        if counts_as_use:
            # A file that calls its own functions has not been imported for that.
            self._used.update(set(lineage(node)) - set(lineage(file + scope)))

    def is_used(self, node: str) -> bool:
        return node in self._used

    def starting_at(self, nodes: Iterable[str]) -> set[str]:
        reached, waiting = set[str](), list(nodes)
        while waiting:
            for node in lineage(waiting.pop()):
                if node not in reached:
                    reached.add(node)
                    waiting += self._sure.get(node, ())
        return reached
