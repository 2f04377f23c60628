"""Describes what is to be built. A part is one entry of the cache."""

import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from musabridge.compile_cache import keys

# Sources that are compiled as one translation unit: torch's headers take longer to parse than our
# code does, so each file on its own would multiply the time of a cold build. A relative path names
# a generated file.
Unit = Sequence[Path]
# Words are part of the key. A Path is not: it only says where something lies, whose contents must be in the
# key by other means.
Flags = Sequence[str | Path]


@dataclass(frozen=True)
class Library:
    filename: str
    units: Sequence[Unit]
    compile_flags: Flags = ()
    link_flags: Flags = ()
    # Libraries of the same part, listed before this one.
    siblings: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    libraries: Sequence[Library]
    # Files and folders whose contents decide the result, headers included.
    inputs: Sequence[Path]
    # Whatever else does, such as the identity of torch or of the SDK.
    facts: Sequence[str] = ()
    generated: dict[str, Callable[[], str]] = field(default_factory=dict)
    # Libraries outside the part that it links to. They are loaded before it, so that it needs no run path.
    needs: Sequence[Path] = ()

    @cached_property
    def digest(self) -> str:
        libraries = [
            (
                library.filename,
                [[source.name for source in unit] for unit in library.units],
                [flag for flag in (*library.compile_flags, *library.link_flags) if isinstance(flag, str)],
            )
            for library in self.libraries
        ]
        return keys.digest(libraries, list(map(keys.contents, self.inputs)), self.facts)


def torch_library(
    filename: str,
    units: Sequence[Unit],
    compile_flags: Flags = (),
    link_flags: Flags = (),
    siblings: Sequence[str] = (),
    python: bool = False,
) -> Library:
    """A library that uses the installed torch's C++ API, and with `python` its bindings too."""
    import torch

    root = Path(torch._C.__file__).parent  # In an editable torch, `torch.__file__` is in the sources.
    includes = [root / "include"]
    if not all((root / "include" / name).is_dir() for name in ("c10", "pybind11")):
        includes.append(Path(sys.base_prefix, "include"))  # Where conda keeps these headers.
    libraries = ["-lc10", "-ltorch_cpu"]
    if python:
        includes.append(Path(sysconfig.get_path("include")))
        libraries.append("-ltorch_python")
    major, minor = map(int, torch.__version__.split(".")[:2])
    return Library(
        filename,
        units,
        compile_flags=[
            *(word for include in includes for word in ("-isystem", include)),
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            f"-DMUSABRIDGE_TORCH_VERSION={major * 100 + minor}",
            # Stands for torch's headers in the key.
            f'-DMUSABRIDGE_TORCH="{torch.__version__} {torch.version.git_version}"',
            *compile_flags,
        ],
        link_flags=["-L", root / "lib", *libraries, *link_flags],
        siblings=siblings,
    )


def pybind_flags() -> list[str]:
    """Before 2.9, torch's builder passes these, and only modules that agree on them share their classes."""
    import torch

    # In pybind11 3 the type has no underscore, and these flags would change the module's identity.
    if not getattr(torch._C, "_PYBIND11_COMPILER_TYPE", "").startswith("_"):
        return []
    names = (f"PYBIND11_{name}" for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI"))
    return [
        f'-D{name}="{value}"' for name in names if (value := getattr(torch._C, f"_{name}", None)) is not None
    ]
