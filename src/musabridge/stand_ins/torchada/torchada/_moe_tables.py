"""Leads SGLang and vLLM to the tuning tables for fused MoE that an installed torchada has."""

import importlib.metadata
import os
import re
from pathlib import Path

from musabridge.compile_cache.links import folder_of_links
from torchada import _installed

_SGLANG, _VLLM = "SGLANG_MOE_CONFIG_DIR", "VLLM_TUNED_CONFIG_FOLDER"


def set_default_moe_config_dir() -> None:
    """A variable that the user has set stays as it is."""
    package = _installed.folder()
    folders = sorted(package.glob("triton/autotune/fused_moe/configs/triton_*/")) if package else []
    if not folders:
        return
    os.environ.setdefault(_SGLANG, str(folders[0].parents[1]))
    if _VLLM not in os.environ:
        # vLLM looks in this one folder, for names without spaces. A table that has such a name wins.
        tables = sorted(
            _for_installed_triton(folders).glob("*.json"), key=lambda table: " " not in table.name
        )
        links = {table.name.replace(" ", ""): table.absolute() for table in tables if table.is_file()}
        os.environ[_VLLM] = str(folder_of_links("moe-tables", links))


def _for_installed_triton(folders: list[Path]) -> Path:
    """The folder for the installed Triton, or else the one for the newest."""
    by_release = {_release(folder.name): folder for folder in folders}
    try:
        installed = _release(importlib.metadata.version("triton"))
    except importlib.metadata.PackageNotFoundError:
        installed = ()
    return by_release.get(installed) or by_release[max(by_release)]


def _release(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))
