"""Saving TorchScript: modules, functions, the lite interpreter's files, and scripts in a torch.package."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.serialization.script_archive import MODULE, PACKAGE, edit_archive
from musabridge.redirect.serialization.script_flatbuffer import edit_flatbuffer, is_flatbuffer

# For each owner, the functions that take a file's name second, and those that return the bytes.
_WRITERS = {
    torch._C.ScriptModule: ("save _save_for_mobile", "save_to_buffer _save_to_buffer_for_mobile"),
    torch._C.ScriptFunction: ("save", "save_to_buffer"),
    torch._C: (
        "_save_jit_module _save_mobile_module _save_parameters _backport_for_mobile"
        " _backport_for_mobile_from_buffer",
        "_save_jit_module_to_bytes _save_mobile_module_to_bytes _pickle_save _backport_for_mobile_to_buffer"
        " _backport_for_mobile_from_buffer_to_buffer",
    ),
}
_DESTINATION = "_musabridge_destination"


def _edit(file: IO[bytes], records: re.Pattern[str], scratch: Callable[[], IO[bytes]]) -> None:
    file.seek(0)
    head = file.read(8)
    if is_flatbuffer(head):
        edit_flatbuffer(file)
    elif head:  # A backport that fails writes nothing.
        edit_archive(file, records, scratch)


def _edit_path(path: Path, records: re.Pattern[str]) -> None:
    """In place, so that links, the mode and the owner stay as torch left them."""
    # Beside the file if possible, because the system's temporary folder may be small, or in memory.
    folder = path.parent if os.access(path.parent, os.W_OK) else None
    with path.open("r+b") as file:
        _edit(file, records, lambda: tempfile.TemporaryFile(dir=folder))  # noqa: SIM115


def _can_be_read_back(path: Path) -> bool:
    """False for a pipe, a device or a write-only file."""
    is_new = not os.access(path, os.F_OK)  # Any error in the path is then torch's to report.
    return is_new or path.is_dir() or (path.is_file() and os.access(path, os.R_OK))


def _to_path(original: Callable[..., Any], model: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
    path = Path(os.fsdecode(filename))
    if _can_be_read_back(path):
        result = original(model, filename, *args, **kwargs)
        if result is not False:  # A backport reports its failure by returning False.
            _edit_path(path, MODULE)
        return result
    with tempfile.TemporaryDirectory() as folder:
        staged = Path(folder, path.name)
        result = _to_path(original, model, str(staged), *args, **kwargs)
        with staged.open("rb") as source, path.open("wb") as destination:
            shutil.copyfileobj(source, destination)
        return result


def _to_bytes(original: Callable[..., bytes], *args: Any, **kwargs: Any) -> bytes:
    file = io.BytesIO(original(*args, **kwargs))
    _edit(file, MODULE, io.BytesIO)
    return file.getvalue()


@patch("serialization.TorchScript")
def _torchscript(journal: Journal) -> None:
    for owner, (to_path, to_bytes) in _WRITERS.items():
        for name in to_path.split():
            journal.wrap(owner, name, _to_path)
        for name in to_bytes.split():
            journal.wrap(owner, name, _to_bytes)


def _open_package(original: Callable[..., None], exporter: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    """A stream cannot be read back, so it gets the package when that is complete."""
    is_path = isinstance(f, str | os.PathLike)
    in_place = is_path and _can_be_read_back(Path(f))
    original(exporter, f if in_place else tempfile.TemporaryFile(), *args, **kwargs)  # noqa: SIM115
    setattr(exporter, _DESTINATION, Path(f).absolute() if is_path else f)


def _close_package(original: Callable[[Any], None], exporter: Any) -> None:
    original(exporter)
    destination = vars(exporter).pop(_DESTINATION, None)
    if destination is None:  # Opened before activation.
        return
    if exporter.buffer is None:
        return _edit_path(destination, PACKAGE)
    with exporter.buffer as staged:
        _edit(staged, PACKAGE, tempfile.TemporaryFile)
        staged.seek(0)
        if isinstance(destination, Path):
            with destination.open("wb") as stream:
                shutil.copyfileobj(staged, stream)
        else:
            shutil.copyfileobj(staged, destination)
            destination.flush()


@patch("serialization.package", after="torch.package")
def _package(journal: Journal) -> None:
    from torch.package import PackageExporter

    journal.wrap(PackageExporter, "__init__", _open_package)
    journal.wrap(PackageExporter, "_finalize_zip", _close_package)
