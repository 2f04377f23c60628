"""The lite interpreter's bytecode cannot be rewritten, so it is made again from the code in the same file."""

import inspect
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_OPERATORS = {"prim::type", "aten::str", "aten::eq.device", "aten::ne.device", "aten::is_autocast_enabled"}


def _asks_is_cuda(source: str | bytes) -> bool:
    """Whether the file uses `is_cuda`.

    That is an instruction, so the file's list of operators does not show it.
    """
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        if file.read(2) != b"PK":  # A flatbuffer.
            return b"ops.prim.is_cuda(" in file.read()
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.partition("/")[2] == "bytecode.pkl"]
            return any(b"IS_CUDA" in archive.read(name) for name in names)


def load_lite(original: Callable[..., Any], source: str | bytes, map_location: Any) -> Any:
    module = original(source, map_location)
    if _OPERATORS.isdisjoint(torch._C._export_operator_list(module)) and not _asks_is_cuda(source):
        return module
    del module
    script = torch.jit.load(io.BytesIO(source) if isinstance(source, bytes) else source, map_location)._c
    # Bypasses our wrappers, which would undo the rewrite or repeat it.
    data = inspect.unwrap(type(script)._save_to_buffer_for_mobile)(script)
    return inspect.unwrap(torch._C._load_for_lite_interpreter_from_buffer)(data, map_location)
