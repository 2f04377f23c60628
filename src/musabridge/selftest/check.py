"""What a check is, and how it ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# It passes by returning.
Check = Callable[[], None]
Outcome = Literal["passed", "failed", "skipped"]


class NotApplicableError(Exception):
    """The machine lacks what the check is about."""


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Outcome
    detail: str = ""


def expect(condition: object, problem: str) -> None:
    """Unlike `assert`, this still checks under `python -O`."""
    if not condition:
        raise AssertionError(problem)


def named(*checks: Check) -> dict[str, Check]:
    return {check.__name__: check for check in checks}
