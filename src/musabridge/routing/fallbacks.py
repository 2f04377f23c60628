"""Reporting and forbidding the operators that run on the host."""

import atexit
import os
import sys
from typing import Any

import torch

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
        atexit.register(_print_report, extension)


def _print_report(extension: Any) -> None:
    if not vars(torch)["musa"].is_initialized():  # Launchers and data loaders have nothing to report.
        return
    counts = extension.fallback_counts()
    lines = [f"{count:>10}  {name}" for name, count in sorted(counts.items(), key=lambda item: -item[1])]
    summary = "these operators fell back to the host:" if lines else "no operator fell back to the host"
    print(f"musabridge: process {os.getpid()}: {summary}", *lines, sep="\n", file=sys.stderr)
