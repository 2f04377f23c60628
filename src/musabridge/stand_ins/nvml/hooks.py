"""Leads ctypes to our NVML, and hides nvidia-smi from code that supports MUSA. Every child imports this."""

import errno
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from musabridge.core import settings
from musabridge.patching import Journal, imports

_LIBRARY, _PROGRAM = "libnvidia-ml.so", "nvidia-smi"


def _is_for_cuda_only_code() -> bool:
    from musabridge.stand_ins.nvml import callers

    return callers.is_cuda_only()


def _text(word: Any) -> str:
    return os.fsdecode(word) if isinstance(word, str | bytes | os.PathLike) else ""


def _file_name(path: Any) -> str:
    return _text(path).rpartition("/")[2]


def _open(original: Callable[..., None], self: Any, name: Any, *args: Any, **kwargs: Any) -> None:
    if not _file_name(name).startswith(_LIBRARY):
        return original(self, name, *args, **kwargs)
    if not _is_for_cuda_only_code():
        raise OSError(f"{name}: there is no NVML, since the GPUs here are MUSA's.")
    from musabridge.stand_ins.nvml.c_interface import Library

    original(self, None)
    self._name, self.__class__ = name, Library


def _which(original: Callable[..., Any], cmd: Any, *args: Any, **kwargs: Any) -> Any:
    is_hidden = _file_name(cmd) == _PROGRAM and not _is_for_cuda_only_code()
    return None if is_hidden else original(cmd, *args, **kwargs)


def _for_shell(command: Any) -> Any:
    """For an aware caller, runs the command in the MUSA view.

    nvidia-smi then fails as it does without a driver.
    """
    is_hidden = _PROGRAM in _text(command) and not _is_for_cuda_only_code()
    return f"export {settings.VIEW}=musa; {_text(command)}" if is_hidden else command


def _popen(original: Callable[..., None], self: Any, args: Any, *others: Any, **kwargs: Any) -> None:
    program = args[0] if isinstance(args, list | tuple) and args else args
    if kwargs.get("shell"):
        args = _for_shell(args) if program is args else [_for_shell(program), *args[1:]]
    elif _file_name(program) == _PROGRAM and not _is_for_cuda_only_code():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)
    original(self, args, *others, **kwargs)


# By module: the class, if any, the function, and its wrapper.
_WRAPPERS: dict[str, tuple[str, str, Callable[..., Any]]] = {
    "ctypes": ("CDLL", "__init__", _open),
    "shutil": ("", "which", _which),
    "subprocess": ("Popen", "__init__", _popen),
    "os": ("", "system", lambda original, command: original(_for_shell(command))),
}


def install(journal: Journal, is_wanted: Callable[[], bool]) -> None:
    def wrap(module_name: str) -> None:
        class_name, name, wrapper = _WRAPPERS[module_name]
        module = sys.modules[module_name]

        def call(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if is_wanted() else original(*args, **kwargs)

        journal.wrap(getattr(module, class_name) if class_name else module, name, call)

    for module_name in _WRAPPERS:
        imports.after_import(journal, module_name, functools.partial(wrap, module_name))
