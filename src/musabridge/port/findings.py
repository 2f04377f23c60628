"""What the porter has to say about a line of source."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, order=True)
class Finding:
    """An error will not build, a warning may behave differently, and a note needs no action."""

    path: str
    line: int
    severity: Severity
    kind: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.severity}: {self.message}\n  Remedy: {self.remedy}"
