"""Puts the builder into torch.utils.cpp_extension. Inductor imports that too, so it loads late."""

import functools
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from musabridge.core.progress import showing
from musabridge.patching import Journal

if TYPE_CHECKING:
    from musabridge.build.torch_builder import Toolkit, TorchBuilder

# torch's function, and the method of TorchBuilder that wraps it.
_WRAPPED = {
    "include_paths": "include_paths",
    "library_paths": "library_paths",
    "_is_cuda_file": "is_cuda_file",
    "_get_cuda_arch_flags": "architecture_flags",
    "_write_ninja_file": "write_ninja_file",
}


def apply(journal: Journal, module: ModuleType, home: Path, toolkit: Callable[[], "Toolkit"]) -> None:
    @functools.cache
    def builder() -> "TorchBuilder":
        from musabridge.build.torch_builder import TorchBuilder

        return TorchBuilder(module, home, toolkit())

    def method(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(builder(), name)(*args, **kwargs)

    journal.replace(module, "CUDA_HOME", str(home))
    journal.replace(module, "CUDNN_HOME", None)
    for name, wrapper in _WRAPPED.items():
        journal.wrap(module, name, method(wrapper))
    journal.wrap(module.BuildExtension, "build_extensions", method("build_extensions"))
    # torchada adds this, for subclasses to extend.
    journal.add(module.BuildExtension, "get_mapping_rule", _mapping_rule)
    # It compares nvcc with the CUDA that torch was built for, and with the host compilers that NVIDIA allows.
    journal.replace(module, "_check_cuda_version", lambda *args: None)
    journal.wrap(module, "_run_ninja_build", _run_ninja)
    if hasattr(module, "FileLock"):  # From 2.14 on, torch's own lock dies with its holder.
        journal.replace(module, "FileLock", lock := type("FileLock", (module.FileLock,), {}))
        journal.wrap(lock, "acquire", _acquire)
    else:
        journal.replace(module, "FileBaton", _Baton)


def _run_ninja(
    original: Callable[..., None], build_directory: str, verbose: bool, *args: Any, **kwargs: Any
) -> None:
    """torch hides ninja's own progress unless it is verbose."""
    folder, started = Path(build_directory), time.time()

    def count() -> str:
        return f"{sum(path.stat().st_mtime >= started for path in folder.glob('*.o'))} done"

    with nullcontext() if verbose else showing(f"compiling the extension in {folder}", measure=count):
        original(build_directory, verbose, *args, **kwargs)


def _acquire(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with showing("waiting for another process to finish building an extension"):
        return original(*args, **kwargs)


def _mapping_rule(command: Any) -> dict[str, str]:
    """The project's own rules. The porter's go by names, and are not among them."""
    return dict(getattr(sys.modules.get("torchada._mapping"), "_MAPPING_RULE", {}))


class _Baton:
    """torch's lock is a file, which a killed build leaves behind for the next to wait on for ever."""

    def __init__(self, path: str) -> None:
        import filelock

        self._lock = filelock.FileLock(f"{path}.musabridge")

    def try_acquire(self) -> bool:
        """Waits its turn. If another process has done the build, ninja then finds nothing to do."""
        _acquire(self._lock.acquire)
        return True

    def release(self) -> None:
        self._lock.release()
