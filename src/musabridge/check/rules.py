"""What each import, call, value, variable and requirement comes to on the target, by the product's tables."""

import functools
import re
import symtable
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from packaging.specifiers import SpecifierSet

from musabridge.check.reading import Effect, Problem
from musabridge.check.target import Target
from musabridge.core import nvidia_packages, refused_names, twins
from musabridge.routing import refusals
from musabridge.routing.on_host import ON_HOST

_REFUSED = {
    # A refused method of a private class stands for its module: that is how the module's functions are used.
    f"torch.cuda.{path}".partition("._")[0]: reason
    for reason, paths in refused_names.REASONS.items()
    for path in paths
} | {f"torch.backends.cuda.{name}": refused_names.BLAS for name in refused_names.BLAS_WORKSPACES}
_OF_OUR_BACKEND = {
    f"torch.{module}.{name}": reason
    for reason, names in refused_names.OF_OUR_BACKEND.items()
    for name in names
    for module in ("cuda", "musa")
}
# torch.cuda has these modules' names too.
_SUBMODULE = re.compile(r"^torch\.cuda\.(?:memory|green_contexts|streams|graphs(?!\.register_))\.")
_OPERATOR = re.compile(r"torch\.(?:ops\.aten\.|_C\._nn\.|_VF\.)?(\w+(?:\.\w+)?)")
# Public functions that do nothing but call a refused operator.
_OPERATOR_OF = {
    "torch.nn.functional.scaled_grouped_mm": "_scaled_grouped_mm_v2",
    "torch.sparse.spsolve": "_spsolve",
    "torch.sparse.to_sparse_semi_structured": "_to_sparse_semi_structured",
}
_ON_HOST = {f"torch.{name}": row for row in ON_HOST for name in row.functions.split()}
_ONNX_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_BFLOAT16 = ("bf16", "bf16-mixed", "bf16-true", "bfloat16")
# Those that `for_text` knows.
TEXTS = frozenset((*_BFLOAT16, *_ONNX_PROVIDERS, "nccl"))
_NVIDIA_TOOLS = "compute-sanitizer cuda-gdb cuda-memcheck dcgmi ncu nsys nvprof trtexec".split()
_CUDA_INDEX = re.compile(r"[/+_-]cu\d{2,3}\b|[/.]nvidia\.com")
# Moore Threads or musabridge supplies their kernels, so there is nothing to build.
TORCH_FAMILY = ("torch", "torchaudio", "torchvision")
REBUILD = "Build it from source for MUSA, with `musabridge install`."


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _refused(name: str, reason: str, kind: str = "refused") -> Problem:
    why, _, remedy = reason.rpartition("; ")
    message = f"{name} is refused on MUSA{': ' if why else ''}{why}."
    return Problem(Effect.BREAKS, kind, message, _sentence(remedy), NotImplementedError)


def _slow(message: str, remedy: str) -> list[Problem]:
    return [Problem(Effect.SLOWS, "slow", message, remedy)]


def for_import(module: str, target: Target) -> list[Problem]:
    package = nvidia_packages.for_module(module)
    if package is None:
        return []
    if package.has_stand_in:
        return _for_stand_in(module, target)
    name = next(each for each in package.modules if f"{module}.".startswith(f"{each}."))
    if package.has_port and target.has_port and target.has_port(name):
        return []
    message = f"{name} runs only on NVIDIA's cards."
    return [Problem(Effect.BREAKS, "nvidia-import", message, package.remedy, ModuleNotFoundError, name)]


class _MissingPart(ModuleNotFoundError):
    """Asking whether the package is there does not guard against this."""


def _for_stand_in(dotted: str, target: Target) -> list[Problem]:
    """A stand-in that is a package has only some of the original's modules and names."""
    name, *words = dotted.removesuffix(".*").split(".")
    if not (folder := target.stand_ins / name / name).is_dir():
        return []
    while words and (folder / words[0]).is_dir():
        folder /= words.pop(0)
    source = folder / (
        f"{words.pop(0)}.py" if words and (folder / f"{words[0]}.py").is_file() else "__init__.py"
    )
    if not words or words[0] in _names_in(source):
        return []
    message = f"musabridge's stand-in for {name} has no {dotted}."
    return [
        Problem(
            Effect.BREAKS,
            "nvidia-import",
            message,
            "Use torch's own layers. The parts in plain Python also work if the original is installed.",
            _MissingPart,
            name,
        )
    ]


@functools.cache
def _names_in(source: Path) -> set[str]:
    return set(symtable.symtable(source.read_text("utf-8"), source.name, "exec").get_identifiers())


def for_call(name: str, options: Collection[str], target: Target) -> list[Problem]:
    """For a function of torch's. `options` are the keywords that are given and are not plainly off."""
    name = _SUBMODULE.sub("torch.cuda.", name)
    if problems := for_refused_name(name, target) or _for_operator(name, target):
        return problems
    if name == "torch.cuda.graph":
        reason = "it needs NVIDIA's tools; leave it out"
        return [
            _refused(f"{name}({each}=...)", reason) for each in refused_names.GRAPH_OPTIONS if each in options
        ]
    if name == "torch.cuda.Event" and "external" in options:
        return [_refused(f"{name}(external=True)", refused_names.EXTERNAL_EVENTS)]
    if (row := _ON_HOST.get(name)) and not target.has_torch_musa_since(row.gained_in):
        own = f", or use torch_musa {row.gained_in} or newer" if row.gained_in else ""
        return _slow(
            f"{name} copies GPU tensors to the host and computes there.",
            f"Keep it out of the inner loop{own}. `musabridge run --report` shows what it costs.",
        )
    if name == "torch.compile" and target.has_triton is False and "backend" not in options:
        return _slow(
            "torch.compile fuses nothing here, because no Triton for MUSA is installed.",
            "Install Moore Threads' Triton.",
        )
    return []


def for_refused_name(name: str, target: Target) -> list[Problem]:
    path = name.removeprefix("torch.cuda.")
    if name.endswith(")"):  # What a refused function made has been reported where it was made.
        return []
    if name in _OF_OUR_BACKEND:
        return (
            [] if target.torch_musa else [_refused(name, f"{_OF_OUR_BACKEND[name]}, or install torch_musa")]
        )
    reason = _REFUSED.get(name) or _REFUSED.get(name.rpartition(".")[0]) or _REFUSED.get(f"{name}.create")
    if refused_names.tunes(path):
        reason = refused_names.TUNABLE
    gained_in = refused_names.GAINED_BY_TORCH_MUSA.get(path)
    if not reason or target.has_torch_musa_since(gained_in):
        return []
    return [_refused(name, f"{reason}, or use torch_musa {gained_in} or newer" if gained_in else reason)]


def _for_operator(name: str, target: Target) -> list[Problem]:
    found = _OPERATOR.fullmatch(name)
    overload = _OPERATOR_OF.get(name) or (found[1] if found else "")
    operator = overload.partition(".")[0]
    remedy = refusals.REFUSED.get(overload) or refusals.REFUSED.get(operator)
    if not remedy or target.has_torch_musa_since(refusals.GAINED_BY_TORCH_MUSA.get(operator)):
        return []
    return [_refused(name, remedy, "refused-operator")]


def for_value(name: str, target: Target) -> list[Problem]:
    """For a name of torch's that is passed on or stored."""
    card = target.card.name
    if name == "torch.bfloat16" and not target.has_bfloat16:
        return _slow(
            f"The {card} has no bfloat16, so operators on it run on the host.",
            "Use float16 or float32, or ask torch.cuda.is_bf16_supported() first.",
        )
    if name.startswith("torch.float8_") and not target.has_float8:
        return _slow(
            f"The {card} has no 8-bit floats, so their products are computed in a wider type.",
            "Use 16-bit floats, unless the point is to save memory.",
        )
    return []


def for_text(text: str, target: Target) -> list[Problem]:
    """For a string that is passed on or stored."""
    if text in _BFLOAT16:
        return for_value("torch.bfloat16", target)
    if text == "nccl" and not target.card.has_mccl:
        return _slow(
            f"The {target.card.name} has no MCCL, so collectives pass through the host.",
            "Train on one card, or synchronise less often.",
        )
    if text in _ONNX_PROVIDERS and (package := nvidia_packages.for_distribution("onnxruntime-gpu")):
        return _slow(f"{text} is for NVIDIA's cards, so ONNX Runtime computes on the CPU.", package.remedy)
    return []


def for_library(path: str) -> list[Problem]:
    """For a library that `ctypes` opens."""
    name = PurePosixPath(path).name
    if not nvidia_packages.is_nvidias_library(name) or any(
        name.startswith(f"lib{library}.") for library, *_ in twins.LIBRARIES
    ):
        return []
    message = f"{name} is NVIDIA's library, and has no MUSA twin."
    return [Problem(Effect.BREAKS, "nvidia-library", message, "Use torch.cuda or libcudart.", OSError)]


def for_variable(name: str, value: str) -> list[Problem]:
    return [
        Problem(
            Effect.DIFFERS,
            "no-twin",
            f"{each} has no MUSA twin, so neither the driver nor MCCL obeys it.",
            "Check that the program does not depend on it.",
        )
        for each in twins.without_twin({name: value})
    ]


def for_tool(name: str) -> list[Problem]:
    if name not in _NVIDIA_TOOLS:
        return []
    remedy = "Leave it out. torch.profiler and nvidia-smi work under musabridge."
    return [Problem(Effect.DIFFERS, "nvidia-tool", f"{name} works only with NVIDIA's cards.", remedy)]


def for_index(url: str) -> list[Problem]:
    if not _CUDA_INDEX.search(url):
        return []
    message = "This index or page offers wheels that were built for NVIDIA's cards."
    return [Problem(Effect.DIFFERS, "cuda-index", message, "Leave it out, so that pip takes none of them.")]


def for_requirement(name: str, versions: SpecifierSet, source: str, target: Target) -> list[Problem]:
    """`source` is whatever else says which build is wanted, such as a wheel's address."""
    kind = "nvidia-requirement"
    if package := nvidia_packages.for_distribution(name):
        if package.has_stand_in:
            remedy = "Install the project with `musabridge install`, which leaves it out."
            return [Problem(Effect.NONE, kind, f"musabridge has a stand-in for {name}.", remedy)]
        effect = Effect.DIFFERS if package.is_idle else Effect.BREAKS
        remedy = package.remedy if package.is_idle else f"Leave it out. {package.remedy}"
        return [Problem(effect, kind, f"{name} is required, and is only for NVIDIA's cards.", remedy)]
    is_torch = name.lower() in ("torch", "pytorch")
    if nvidia_packages.is_cuda_build(f"{versions} {source}"):
        remedy = "Require it without CUDA's label." if name.lower() in TORCH_FAMILY else REBUILD
        return [Problem(Effect.BREAKS, kind, f"{name} is required in a build for NVIDIA's cards.", remedy)]
    return _for_torch_versions(versions, target) if is_torch else []


def _for_torch_versions(versions: SpecifierSet, target: Target) -> list[Problem]:
    if target.torch_musa:
        # Its releases are numbered as the torch that they go with.
        usable, needed = [target.torch_musa.base_version], f"torch {target.torch_musa.base_version}"
    else:
        major, minor = target.oldest_torch.release[:2]
        usable = [f"{major}.{each}.{patch}" for each in range(minor, 100) for patch in range(3)]
        usable, needed = [*usable, f"{major + 1}.0"], f"torch {target.oldest_torch} or newer"
    if any(versions.filter(usable)):
        return []
    message = f"torch{versions} is required, but {target.provider} needs {needed}."
    return [
        Problem(Effect.BREAKS, "torch-version", message, "Widen the requirement, or pip will replace torch.")
    ]
