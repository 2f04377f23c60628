"""Reporting and forbidding the operators that run on the host."""

from typing import Any

from musabridge.core import settings

_router: Any = None


def total() -> int:
    return sum(_router.fallback_counts().values())


def configure(extension: Any) -> None:
    """For the compiled router whose fallbacks are the program's."""
    global _router
    _router = extension
    extension.forbid_fallbacks(settings.flag(settings.NO_FALLBACK))
    if settings.flag(settings.REPORT):
        from musabridge.routing import report

        report.start(extension)
