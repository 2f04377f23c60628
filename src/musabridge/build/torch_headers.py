"""Derives from stock torch's headers the copies that torch_musa ships ready-made."""

import re
from collections.abc import Iterator
from pathlib import Path

from musabridge.port import Options, port_source
from musabridge.port.names import translate_header

# Their MUSA copies get other names: ATen/cuda/Atomic.cuh becomes ATen/musa/Atomic.muh.
_CUDA_FOLDERS = ("ATen/cuda", "ATen/native/cuda", "c10/cuda")
# These serve host and device alike. Their copies keep their names, and go in front on the include path.
_SHARED = (
    "c10/util/*.h",
    "c10/macros/*.h",
    "torch/headeronly/**/*.h",
    "ATen/*.h",
    "ATen/core/*.h",
    "ATen/native/*.h",
)
_STABLE_CHECKS = "torch/csrc/stable/macros.h"
_ASKS_FOR_NVCC = re.compile(rb"__CUDACC__|__CUDA_ARCH__")
_HELPER = re.compile(rb"#include <musabridge/.*>")
_DEVICE_KEY = re.compile(rb"PrivateUse1|is_privateuseone")


def write(folder: Path, torch_include: Path, supplied: Path) -> None:
    """Fill `folder`, except with headers that are in `supplied`."""
    for source, name in _sources(torch_include):
        if (supplied / name).exists():
            continue
        data = source.read_bytes()
        is_shared = source == torch_include / name
        if is_shared and name != _STABLE_CHECKS and not _ASKS_FOR_NVCC.search(data):
            continue
        # torch tests this macro to work around nvcc's host pass, and then loses its type indices. Clang needs
        # no such workaround.
        data = data.replace(b"defined(__CUDA_ARCH_LIST__)", b"0")
        ported = port_source(data, source, Options()).data  # No #line, which would name torch's place.
        if source.name == "Macros.h":  # Every file includes it, and only its code for ROCm calls a helper.
            ported = _HELPER.sub(b"", ported)
        # A shared header that tells devices apart is not copied, because it must agree with torch's
        # libraries.
        if not is_shared or len(_DEVICE_KEY.findall(ported)) == len(_DEVICE_KEY.findall(data)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(ported)


def _sources(include: Path) -> Iterator[tuple[Path, str]]:
    for pattern in (*_SHARED, _STABLE_CHECKS):
        yield from ((path, path.relative_to(include).as_posix()) for path in include.glob(pattern))
    for path in (path for folder in _CUDA_FOLDERS for path in (include / folder).rglob("*.*h")):
        name = path.relative_to(include).as_posix()
        if (found := translate_header(name)) and found.target != name:
            yield path, found.target
