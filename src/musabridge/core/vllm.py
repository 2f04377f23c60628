"""Whose vLLM is installed: the one that `musabridge install` built, or someone else's."""

import functools
import importlib.util
import json
import sys
from pathlib import Path

# The recipe puts this file into the package. It lists the sources that the compiler rejected.
RECORD = "musabridge.json"
# vllm-musa's package, and its name in early releases.
_VENDORS_PLUGINS = ("vllm_musa", "vllm_musa_platform")


def has_vendors_plugin() -> bool:
    return any(spec and spec.origin for spec in map(importlib.util.find_spec, _VENDORS_PLUGINS))


def folder() -> Path | None:
    """Of the vLLM that this process has imported."""
    file = getattr(sys.modules.get("vllm"), "__file__", None)
    return Path(file).parent if file else None


def is_ours() -> bool:
    return _is_ours(folder())


@functools.cache
def _is_ours(package: Path | None) -> bool:
    return package is not None and (package / RECORD).is_file() and not has_vendors_plugin()


def rejected_sources() -> dict[str, str]:
    """Of our vLLM. With each, one of the compiler's errors."""
    return dict(json.loads(Path(folder() or "", RECORD).read_text())["rejected"])


def lacks(kernel: str) -> str:
    return (
        f"vLLM's kernel {kernel} is not built for MUSA. Serve weights that are unquantized, or in a format "
        "that docs/vllm.md of musabridge lists, and leave out the option that asks for this kernel."
    )
