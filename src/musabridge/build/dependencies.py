"""Adapts the headers of dependencies that would otherwise mean something else than under CUDA.

They keep the toolkit's names, which the forwarding headers supply. Only guards, warps, PTX, torch's names and
questions about the card change, and only in the shadow tree.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from musabridge.build.scope import real
from musabridge.port import Options, Ported, port_source

_MAY_DIFFER = re.compile(
    rb"(?i:cuda|shfl)|warpSize|_sync|NVCC|_VERSION|GetVersion|getNumGPUs|autocast|TORCH_LIB"
)
_MENTIONS_MUSA = re.compile(rb"(?i)musa|moore threads")
# The C and C++ libraries ask for nvcc only to work around its limits, and Clang has others.
_COMPILERS_OWN = re.compile(r"/c\+\+/|/lib\w*/(?:gcc|clang)/|/(?:bits|sys)/[^/]+$")
_PACKAGE = Path(__file__).parents[1]


def adapted(data: bytes, path: Path, options: Options) -> Ported | None:
    """None if the header can be used as it is. That includes any header that knows about MUSA."""
    if (
        b"__MUSA" in data
        or not _MAY_DIFFER.search(data)
        or (_MENTIONS_MUSA.search(data) and b"__CUDA" not in data)
    ):
        return None
    ported = port_source(data, path, options)
    return None if ported.data.endswith(data) else ported


def default_folders() -> Iterator[tuple[str, Path]]:
    """The compiler's default include folders, each with the option whose folders are searched just before."""
    for option, variable in (("-I", "CPATH"), ("-isystem", "CPLUS_INCLUDE_PATH")):
        yield from ((option, real(each)) for each in os.environ.get(variable, "").split(os.pathsep) if each)
    yield from (("-isystem", real(each)) for each in ("/usr/local/include", "/usr/include"))


def foreign(read: Iterable[Path], known: Iterable[Path]) -> Iterator[Path]:
    """The headers that are neither the compiler's nor in the `known` folders of the SDK, torch and ours."""
    folders = tuple(f"{folder}/" for each in (*known, real(_PACKAGE)) for folder in _own_folders(each))
    for path in read:
        is_known = str(path).startswith(folders) or _COMPILERS_OWN.search(str(path))
        if not is_known and not str(real(path)).startswith(folders):
            yield path


def _own_folders(folder: Path) -> set[Path]:
    # torch_musa puts the whole of site-packages on the path.
    if (folder / "torch_musa" / "__init__.py").is_file():
        return {real(folder / "torch_musa")}
    # The NVIDIA emulator links to the toolkit's headers, and a compiler may report where they really are.
    links = folder.iterdir() if folder.name == "nvidia" else ()
    return {folder, *(real(link).parent for link in links)}
