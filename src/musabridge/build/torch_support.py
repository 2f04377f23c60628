"""What an extension needs beside torch itself: torch_musa's headers and libraries, or our backend's."""

import importlib
import subprocess
from pathlib import Path

import torch
from torch.utils import cpp_extension

from musabridge.build import stable, torch_headers, vendor_builder
from musabridge.build.toolchain import Toolchain, VendorMissingError
from musabridge.compile_cache import compiler
from musabridge.compile_cache.cache import remove
from musabridge.core.atomic import staged
from musabridge.core.errors import MusabridgeError, blaming
from musabridge.core.progress import showing
from musabridge.port import INCLUDE_DIR

_SOURCES = Path(__file__).with_name("csrc")
_BACKEND_HEADERS = Path(__file__).parents[1] / "backend" / "include"
_TORCH_LIBRARIES = ("c10", "torch", "torch_cpu", "torch_python")
_SHIMS = "musabridge_shims"


def describe(toolchain: Toolchain, is_our_backend: bool) -> None:
    """Fill in the fields that depend on torch, and write the headers that they name."""
    remove(toolchain.generated)
    toolchain.generated.mkdir()
    toolchain.torch_version = torch.__version__.partition("+")[0]
    toolchain.torch_defines = [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    toolchain.torch_includes = [path for path in cpp_extension.include_paths() if Path(path).is_dir()]
    toolchain.torch_library_dirs = [cpp_extension.TORCH_LIB_PATH]
    # torch_musa declares its C shims under USE_MUSA, and its builder leaves that to each project.
    toolchain.provider_defines = ["-DUSE_MUSA"]
    (_add_backend if is_our_backend else _add_torch_musa)(toolchain)

    includes = [*toolchain.provider_includes, *toolchain.torch_includes]
    overlay = stable.prepare(torch.__version__, includes, toolchain.generated / "overlay")
    toolchain.provider_includes = [*overlay.includes, *toolchain.provider_includes, str(stable.OWN_HEADERS)]
    toolchain.stable_problem = overlay.problem
    # torch_musa has the guard's shims always, and the stream's from 2.11 on.
    toolchain.shim_sources = [
        *(["guard_shims.cpp"] if is_our_backend else []),
        *(["stream_shims.cpp"] if is_our_backend or overlay.sources else []),
        *overlay.sources,
    ]
    if toolchain.shim_sources:
        toolchain.provider_defines.append("-DMUSABRIDGE_LINKS_SHIMS")
        toolchain.provider_libraries = [_SHIMS, *toolchain.provider_libraries, "torch_cpu", "c10"]
    # On CUDA, torch's libraries bring cuBLAS along, so projects do not name it.
    if any(Path(folder, "mublas.h").is_file() for folder in toolchain.sdk_includes):
        toolchain.provider_libraries.append("mublas")


def _add_backend(toolchain: Toolchain) -> None:
    derived = toolchain.generated / "include"
    stock = next(Path(path) for path in toolchain.torch_includes if Path(path, "c10").is_dir())
    torch_headers.write(derived, stock, _BACKEND_HEADERS)
    toolchain.provider_includes = [str(_BACKEND_HEADERS), str(derived)]
    toolchain.provider_libraries = [":_musabridge_backend.so"]


def _add_torch_musa(toolchain: Toolchain) -> None:
    """Asks its builder, since the folders and macros differ from release to release."""
    try:
        builder = importlib.import_module(vendor_builder.MODULE)
    except MusabridgeError:
        raise
    except Exception as error:  # Without a driver, torch_musa's libraries raise many kinds of error.
        raise VendorMissingError(
            f"torch_musa's extension builder does not load: {type(error).__name__}: {error}",
            "Install the torch_musa that matches this torch, and its driver.",
        ) from error
    model = vendor_builder.model_extension(builder)
    macros = [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in model.define_macros]
    macros += [flag for flags in model.extra_compile_args.values() for flag in flags if flag.startswith("-D")]
    toolchain.provider_defines += dict.fromkeys(macros)
    # Leaves out the SDK's folders. torch_musa names the standard place first, even if MUSA_HOME names
    # another.
    folders = (path for path in map(Path, model.include_dirs) if not (path / "musa_runtime_api.h").is_file())
    toolchain.provider_includes = [path for path in map(str, folders) if path not in toolchain.torch_includes]
    toolchain.provider_library_dirs = [str(path) for path in model.library_dirs if Path(path).is_dir()]
    toolchain.provider_libraries = [name for name in model.libraries if name not in _TORCH_LIBRARIES]
    if any(Path(folder, "libmusa_kernels.so").is_file() for folder in toolchain.provider_library_dirs):
        toolchain.provider_libraries.append("musa_kernels")


def build_shims(toolchain: Toolchain) -> None:
    """Code built for the stable ABI may not include torch's C++ headers, so the shims are compiled apart.

    It is an archive: an extension takes it only if it uses it, and does not depend on the cache afterwards.
    """
    archive = toolchain.generated / f"lib{_SHIMS}.a"
    if archive.is_file() or not toolchain.shim_sources:
        return
    folders = [
        *toolchain.provider_includes,
        *toolchain.torch_includes,
        str(INCLUDE_DIR),
        *toolchain.sdk_includes,
    ]
    flags = [*(word for folder in folders for word in ("-isystem", folder)), *toolchain.provider_defines]
    flags += ["-fvisibility=hidden", *toolchain.torch_defines]
    words = compiler.find_compiler().compile_command(
        [_SOURCES / name for name in toolchain.shim_sources], flags
    )
    compiled = archive.with_suffix(".o")
    with showing(f"compiling {archive} (once)", after=0):
        compiler.run(words, compiled, archive.with_suffix(".log"))
    with staged(archive) as partial:
        with blaming("ar", "run", "Install binutils."):
            done = subprocess.run(["ar", "rcs", partial, compiled], capture_output=True, text=True)
        if done.returncode:
            raise MusabridgeError(f"ar cannot make {archive}: {done.stderr.strip()}", "Check that disk.")
    remove(compiled)
