"""Lays out the emulated SDK. On NVIDIA, its headers are the installed toolkit's under MUSA's names."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from musabridge.core.atomic import atomic_write
from musabridge.emulator import cuda_toolkit

_OWN_HEADERS = Path(__file__).with_name("include")
_RUNTIME_HEADER = Path(__file__).parents[1] / "include" / "musa_runtime_api.h"
SETTINGS = "mcc.json"
# What the linker scripts call the emulator's runtime. It must lie beside them.
RUNTIME_LINK = "libmusart_emulator.so"


@dataclass(frozen=True)
class Family:
    """Headers that an extension may include, the files that hold their names, and how those names start."""

    headers: str
    sources: str
    prefixes: str


# Kept apart from the porter's rules, so that a slip in either one shows.
_FAMILIES = {
    "runtime": Family(
        "cuda_fp16.h cuda_bf16.h cuda_fp8.h cuda_profiler_api.h cuda_pipeline.h cuda_occupancy.h cuComplex.h "
        "cuda_device_runtime_api.h cuda_pipeline_primitives.h",
        "cuda_runtime*.h *_types.h driver_functions.h channel_descriptor.h math_constants.h",
        "cuda make_cuda CUDA_ CUDART_ __nv_ __NV_ nv_bfloat cuC cuFloat cuDouble make_cu __CUDA_FP __CUDA_BF",
    ),
    "driver": Family("cuda.h cudaTypedefs.h", "", "cu CU PFN_cu"),
    "blas": Family("cublas_v2.h cublasLt.h", "cublas_api.h", "cublas CUBLAS"),
    "rand": Family("curand.h curand_kernel.h", "curand_*.h", "curand CURAND"),
    "fft": Family("cufft.h cufftXt.h", "", "cufft CUFFT"),
    "sparse": Family("cusparse.h", "", "cusparse CUSPARSE"),
    "solver": Family("cusolverDn.h", "cusolver_common.h", "cusolver CUSOLVER"),
}
_SPELLINGS = (
    (r"cuda", "musa"),
    (r"Cuda", "Musa"),
    (r"CUDA", "MUSA"),
    (r"^(make_|PFN_|)cu", r"\1mu"),
    (r"^CU", "MU"),
    (r"^__nv_cvt_", "__musa_cvt_"),  # As in torchada's table.
    (r"^(_*)nv_", r"\1mt_"),
    (r"^__NV_", "__MT_"),
    (r"^mublas_v2\.h", "mublas.h"),
    (r"^MUBLAS_TF32_TENSOR_OP_MATH", "MUBLAS_MATH_MODE_TP32_TENSOR"),  # As torch_musa sets it.
)
# These answer as a MUSA card and SDK do. include/nvidia/musa_runtime_api.h declares them.
_EMULATED = re.compile(
    r"cuda(?:DeviceProp|GetDeviceProperties|DeviceGetAttribute|(?:Runtime|Driver)GetVersion"
    r"|(?:Get|PeekAt)LastError)|CUDA(?:RT)?_VERSION"
)
# Words such as `cuda` and `current`, which a macro must not capture.
_ORDINARY = re.compile(r"[a-z]+|[A-Z]{1,5}")
_WHOLE_NAMES = {"curand"}
_LIBRARIES = ("cublas", "cublasLt", "curand", "cufft", "cusparse", "cusolver")
# Where a header declares a name, as opposed to using it or giving it to a parameter.
_DECLARATION = re.compile(r"(?:#\s*define|struct|class|enum|\})\s+(\w+)|\b(\w+)\s*(?:\(|=\s*\d)|\b(\w+_t)\b")
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
# Headers that MUSA has under the same names.
_KEPT = ("cub/**/*.cuh", "thrust/**/*.h", "cooperative_groups/*.h", "[!cn]*.h", "cooperative_groups.h")
# What torch's headers ask any device compiler for.
_ALWAYS_THERE = ("musa_fp16.h", "musa_bf16.h", "musa_fp8.h", "thrust/complex.h")


def _each(template: str, names: str) -> str:
    return "".join(f"{template.format(name)} " for name in names.split())


_RANDOM_PARTS = _each("murand_{}.h", "normal uniform lognormal poisson philox4x32_10")
# The CPU emulator's headers that stand for several of the SDK's.
_ALSO_KNOWN_AS = {
    "musa_runtime.h": "vector_types.h vector_functions.h driver_types.h builtin_types.h device_functions.h "
    "device_launch_parameters.h device_atomic_functions.h math_functions.h musa_device_runtime_api.h",
    "emulated/cub.h": "cub/version.cuh cub/util_ptx.cuh cub/thread/thread_operators.cuh "
    + _each("cub/block/block_{}.cuh", "reduce scan load store")
    + _each("cub/warp/warp_{}.cuh", "reduce scan load store"),
    "emulated/cub_sorts.h": "cub/cub.cuh cub/util_type.cuh "
    + _each("cub/block/block_{}.cuh", "exchange radix_sort")
    + _each("cub/iterator/{}_iterator.cuh", "constant_input counting_input discard_output transform_input")
    + _each(
        "cub/device/device_{}.cuh",
        "histogram merge_sort partition radix_sort reduce run_length_encode scan segmented_radix_sort "
        "segmented_reduce select",
    ),
    "murand_kernel.h": _RANDOM_PARTS + "murand.h",
    "musa_pipeline.h": "musa_pipeline_primitives.h",
    "cooperative_groups.h": _each("cooperative_groups/{}.h", "reduce scan memcpy_async"),
    "emulated/thrust.h": _each("thrust/{}.h", "complex functional pair swap tuple version"),
    "emulated/thrust_vectors.h": _each("thrust/system/musa/{}.h", "error execution_policy")
    + _each("thrust/iterator/{}_iterator.h", "constant counting discard permutation reverse transform zip")
    + _each(
        "thrust/{}.h",
        "adjacent_difference advance binary_search copy count device_free device_malloc device_ptr "
        "device_vector distance equal execution_policy extrema fill find for_each gather generate "
        "host_vector inner_product logical memory merge partition reduce remove replace reverse scan "
        "scatter sequence set_operations sort system_error tabulate transform transform_reduce "
        "transform_scan unique",
    ),
    "emulated/standard.h": "musa/functional musa/std/array musa/std/cstdint musa/std/functional "
    "musa/std/limits musa/std/tuple musa/std/type_traits musa/std/utility",
}


def _musa(name: str) -> str:
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def _put(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(path, text)


def copy_headers(folder: str, target: Path) -> None:
    """Not with copytree, whose folders would be read-only where the installation's are."""
    source = _OWN_HEADERS / folder
    for header in source.rglob("*.h"):
        _put(target / header.relative_to(source), header.read_text())


def _nvidia_folders(toolkit: Path, *names: str) -> list[Path]:
    roots = [toolkit, *cuda_toolkit.wheels()]
    return [root / name for root in roots for name in names if (root / name).is_dir()]


def write_headers(root: Path, toolkit: Path | None) -> None:
    """Fill `root/include`. On NVIDIA, also `root/blank`, where mcc's checks find its headers emptied."""
    include, blank = root / "include", root / "blank"
    cuda_names: set[str] = set()
    if toolkit is None:
        copy_headers("cpu", include)
        copy_headers("libraries", include)
        for header in (_RUNTIME_HEADER, _RUNTIME_HEADER.with_name("musa_emulated_kernels.h")):
            shutil.copyfile(header, include / header.name)
        for ours, names in _ALSO_KNOWN_AS.items():
            for name in names.split():
                _put(include / name, _includes([ours]))
    else:
        for name in (*_ALWAYS_THERE, "musolver.h"):
            _put(blank / name, "")
        _put(blank / "musa_runtime.h", _includes([_RUNTIME_HEADER.name]))
        for header in (_RUNTIME_HEADER, _OWN_HEADERS / "cpu" / "musa.h"):
            shutil.copyfile(header, blank / header.name)
        # One folder of links, so that a plain host compiler finds NVIDIA's headers without another -I.
        nvidia = include / "nvidia"
        nvidia.mkdir(parents=True)
        for folder in _nvidia_folders(toolkit, "include", "include/cccl"):
            for entry in folder.iterdir():
                if not (nvidia / entry.name).is_symlink():
                    (nvidia / entry.name).symlink_to(entry)
        cuda_names = write_musa_names(root)
    for folder in (include, *([blank] if toolkit else [])):
        shutil.copyfile(_RUNTIME_HEADER.with_name("mccl.h"), folder / "mccl.h")
    settings = {"nvcc": toolkit and str(toolkit / "bin" / "nvcc"), "cuda_names": sorted(cuda_names)}
    _put(root / SETTINGS, json.dumps(settings))


def write_musa_names(root: Path) -> set[str]:
    """Write MUSA's headers over NVIDIA's in `root/include/nvidia`. Returns the CUDA names of those."""
    copy_headers("nvidia", root / "include")
    shutil.copyfile(_RUNTIME_HEADER, root / "include" / "emulated" / _RUNTIME_HEADER.name)
    _write_templates(root)
    for name in _RANDOM_PARTS.split():
        _put(root / "include" / name, _includes(["murand_kernel.h"]))
        _put(root / "blank" / name, "")
    return {name for title, family in _FAMILIES.items() for name in _write_family(root, title, family)}


def _write_family(root: Path, title: str, family: Family) -> set[str]:
    """Returns the CUDA names that the family declares."""
    include = root / "include"
    patterns = (*family.headers.split(), *family.sources.split())
    files = {path for each in patterns for path in (include / "nvidia").glob(each + "*")}
    text = _COMMENT.sub(" ", "".join(path.read_text("latin-1") for path in sorted(files)))
    words = set(re.findall(rf"\b(?:{'|'.join(family.prefixes.split())})\w*", text))
    words -= {*family.prefixes.split(), *filter(_ORDINARY.fullmatch, words)} - _WHOLE_NAMES
    # A name is defined as its number where it has one. A project's own `#define cudaX musaX` then makes no
    # cycle.
    values = dict(re.findall(r"#define\s+(cuda\w+)[ \t]+(0x\w+|\d+)\s*\n", text))
    aliases = {_musa(word): values.get(word, word) for word in words if not _EMULATED.fullmatch(word)}
    lines = (f"#undef {new}\n#define {new} {old}\n" for new, old in sorted(aliases.items()))
    _put(include / "names" / f"{title}.h", "#pragma once\n" + "".join(lines))
    for header in family.headers.split():
        if (include / "nvidia" / header).is_file():
            wrapped = ("musa_runtime_api.h", f"nvidia/{header}", f"names/{title}.h")
            version = "#define MUSA_VERSION MUSART_VERSION\n" if header == "cuda.h" else ""
            _put(include / _musa(header), "#pragma once\n" + _includes(wrapped) + version)
            if not (root / "blank" / _musa(header)).exists():
                _put(root / "blank" / _musa(header), "")
    return words.intersection(name for found in _DECLARATION.findall(text) for name in found)


def _write_templates(root: Path) -> None:
    """libcu++ and thrust's CUDA system under their MUSA names, and blanks for all such headers."""
    nvidia = root / "include" / "nvidia"
    for name in _names(nvidia, ("cuda/*", "cuda/std/*", "thrust/system/cuda/*.h")):
        renamed = name.replace("cuda/", "musa/")
        _put(root / "include" / renamed, _includes([name]))
        _put(root / "blank" / renamed, "")
    # Projects choose their code by these two numbers, and the checks must see the same code.
    version = re.search(r"define\s+THRUST_VERSION\s+(\d+)", (nvidia / "thrust/version.h").read_text())
    for name in _names(nvidia, _KEPT):
        library = name.partition("/")[0].upper()
        numbered = version and library in ("CUB", "THRUST")
        _put(
            root / "blank" / name, f"#define {library}_VERSION {version[1]}\n" if version and numbered else ""
        )


def _names(folder: Path, patterns: Iterable[str]) -> Iterator[str]:
    for path in (path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
        yield path.relative_to(folder).as_posix()


def _includes(headers: Iterable[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)


def write_libraries(root: Path, toolkit: Path | None) -> list[Path]:
    """Fill `root/lib` with names to link against, and return NVIDIA's folders that are needed at run time."""
    runtime = Path(RUNTIME_LINK)
    folders = _nvidia_folders(toolkit, "lib64", "lib") if toolkit else []

    def find(name: str) -> list[Path]:
        return [path for folder in folders for path in sorted(folder.glob(f"lib{name}.so*"))][:1]

    targets = {"musart": [runtime, *find("cudart")]} | {_musa(name): find(name) for name in _LIBRARIES}
    if not toolkit:
        # Only names to link against: what there is of these is in their headers.
        targets |= {name: [runtime] for name in ("musa", "mublas", "murand", "mufft", "musolver")}
    else:
        # The driver comes with the GPU; the toolkit may have a stub of it.
        drivers = [*toolkit.glob("lib*/stubs/libcuda.so"), *Path("/usr/lib").glob("*/libcuda.so.1")]
        _link_name(root / "lib" / "libmusa.so", drivers[:1])
    for name, files in targets.items():
        _link_name(root / "lib" / f"lib{name}.so", files)
    return list(dict.fromkeys(path.parent for files in targets.values() for path in files if path != runtime))


def _link_name(path: Path, libraries: list[Path]) -> None:
    """A linker script, since one MUSA library may stand for two."""
    if libraries:
        _put(path, "INPUT({})\n".format(" ".join(f'"{library}"' for library in libraries)))
