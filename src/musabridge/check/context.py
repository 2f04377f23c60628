"""Where a line of Python stands: in which function, under which conditions, and inside which `try`."""

import ast
import builtins
from collections.abc import Iterable
from typing import NamedTuple

from musabridge.check.reading import Guard


class Context(NamedTuple):
    scope: str = ""
    guard: Guard = Guard.NONE
    caught: tuple[type[BaseException], ...] = ()
    # A condition has asked whether some package is there.
    has_asked: bool = False

    def under(self, guard: Guard) -> "Context":
        return self._replace(guard=guard) if guard > self.guard else self

    def guard_against(self, error: type[BaseException] | None) -> Guard:
        is_handled = error and (
            issubclass(error, self.caught) or (self.has_asked and error is ModuleNotFoundError)
        )
        return Guard.HANDLED if is_handled else self.guard


def errors_named(nodes: Iterable[ast.expr]) -> list[type[BaseException]]:
    """The built-in ones. A project's own errors are not those that musabridge raises."""
    named = (getattr(builtins, each.id, None) for each in nodes if isinstance(each, ast.Name))
    return [each for each in named if isinstance(each, type) and issubclass(each, BaseException)]


def errors_caught(handler: ast.ExceptHandler) -> list[type[BaseException]]:
    if handler.type is None:
        return [BaseException]
    return errors_named(handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type])
