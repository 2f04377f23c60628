"""Explains why a library that was built for NVIDIA's cards does not load.

The error keeps its type, so that a program's optional imports still work.
"""

import functools
import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from typing import Any

from musabridge.patching import Journal, Patch, imports

NAME = "nvidia_binaries"
_MISSING = re.compile(r"(lib[\w.-]+): cannot open shared object file")
# CUDA's own, those of its libraries, and those in torch's namespaces c10::cuda and at::cuda.
_SYMBOL = re.compile(
    r"undefined symbol: (?:_*(?:cuda|cu|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc)[A-Z]"
    r"|_Z\w*?(?:3c10|2at)4cuda)"
)
_MARK = "\nmusabridge: "

# By package, why one of its libraries did not load.
_failed: dict[str, str] = {}


def explain_failures(journal: Journal) -> None:
    """Also before torch is imported, since a program may begin with such a package."""
    journal.wrap(ExtensionFileLoader, "create_module", _create_module)
    imports.after_import(
        journal, "ctypes", lambda: journal.wrap(sys.modules["ctypes"].CDLL, "__init__", _open)
    )


def _patch(journal: Journal) -> None:
    explain_failures(journal)
    torch = sys.modules["torch"]
    journal.wrap(type(torch.ops), "load_library", _load_library)
    journal.wrap(torch._library.fake_impl.FakeImplHolder, "register", _register_fake)


PATCH = Patch(NAME, _patch, "torch")


def _create_module(original: Callable[..., Any], loader: ExtensionFileLoader, spec: Any) -> Any:
    try:
        return original(loader, spec)
    except ImportError as error:
        _explain(error, loader.path, loader.name)
        raise


def _open(original: Callable[..., None], library: Any, name: Any = None, *args: Any, **kwargs: Any) -> None:
    try:
        original(library, name, *args, **kwargs)
    except OSError as error:
        # A bare name is a program's own search for a library, and belongs to no package.
        if name and os.sep in (path := os.fsdecode(name)) and Path(path).is_file():
            _explain(error, path)
        raise


def _load_library(original: Callable[..., None], ops: Any, path: Any) -> None:
    """From torch 2.8 on, it raises an error of its own that names only the file."""
    try:
        original(ops, path)
    except OSError as error:
        _, mark, explanation = str(error.__cause__).partition(_MARK)
        _append(error, mark + explanation)
        raise


def _register_fake(original: Callable[..., Any], holder: Any, *args: Any, **kwargs: Any) -> Any:
    """torchvision and others pass over a library that does not load, and then miss its operators."""
    try:
        return original(holder, *args, **kwargs)
    except RuntimeError as error:
        if "does not exist" in str(error):
            _append(error, _failed.get(holder.qualname.partition("::")[0], ""))
        raise


def _explain(error: Exception, path: str, module: str | None = None) -> None:
    if _MARK not in str(error) and _blames_nvidia(str(error), Path(path)):
        module = module or _module_at(Path(path))
        explanation = f"{_MARK}{_advice(module, path)}"
        _failed[module.partition(".")[0]] = explanation
        _append(error, explanation)


def _append(error: Exception, explanation: str) -> None:
    if explanation and _MARK not in str(error):
        error.args = (f"{error}{explanation}",)
        if isinstance(error, ImportError):
            error.msg = error.args[0]


def _blames_nvidia(message: str, path: Path) -> bool:
    if missing := _MISSING.search(message):
        from musabridge.core.nvidia_packages import is_nvidias_library

        return is_nvidias_library(missing[1])
    # One that was built for MUSA may have such a symbol left too, and then another build would not help.
    return bool(_SYMBOL.search(message)) and b"libmusa" not in path.read_bytes()


def _module_at(path: Path) -> str:
    path = path.resolve()
    folders = [Path(each).resolve() for each in sys.path]
    inside = [path.relative_to(each).parts for each in folders if path.is_relative_to(each)]
    return ".".join(part.partition(".")[0] for part in min(inside, key=len, default=[path.name]))


def _advice(module: str, path: str) -> str:
    from musabridge.core import nvidia_packages

    name, version = _owner(module.partition(".")[0], Path(path).name)
    known = nvidia_packages.for_distribution(name) if name else nvidia_packages.for_module(module)
    if known:
        uninstall = f"Uninstall {name or known.name}. " if known.has_stand_in or known.has_port else ""
        remedy = uninstall + known.remedy
    elif name in ("torchvision", "torchaudio"):
        remedy = "Install Moore Threads' build of it, which comes with torch_musa."
    else:
        wanted = f"{name}=={version.partition('+')[0]}" if name else "PATH_TO_ITS_SOURCE"
        remedy = f"Build it for MUSA: musabridge install {wanted}"
    return f"{f'{name} {version}' if name else path} was built for NVIDIA's cards.\n  Remedy: {remedy}"


@functools.cache
def _owner(package: str, file: str) -> tuple[str, str]:
    """The name and version of the distribution that installed this file, or two empty strings."""
    import importlib.metadata

    row = re.compile(rf"^(?={re.escape(package)}[./])(?:[^,\n]*/)?{re.escape(file)},", re.MULTILINE)
    for each in importlib.metadata.distributions():
        if file in (record := each.read_text("RECORD") or "") and row.search(record):
            return each.name, each.version
    return "", ""
