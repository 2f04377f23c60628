"""The redirect's native part."""

import functools
from pathlib import Path
from typing import Any

from musabridge import native

_MODULE = "_musabridge_redirect"
_SOURCES = Path(__file__).with_name("csrc")

PART = native.Part(
    "redirect",
    [native.torch_library(f"{_MODULE}.so", [sorted(_SOURCES.glob("*.cpp"))], ["-O2"], python=True)],
    inputs=[_SOURCES],
)


@functools.cache
def extension() -> Any:
    return native.import_extension(PART, _MODULE)
