"""Makes host code see the card that device code sees: the declared CUDA level, and warps of 32."""

import re
from functools import cache

from musabridge.port.expressions import is_declared, is_member, qualified_start, wrap
from musabridge.port.guards import declared_versions, level_of
from musabridge.port.lexer import Source
from musabridge.port.names import musa_name

# Each call has a stand-in of the same type in the helper header.
CALLS = {
    "cudaGetDeviceProperties": "runtime.h",
    "cudaGetDeviceProperties_v2": "runtime.h",
    "cudaDeviceGetAttribute": "runtime.h",
    "cudaRuntimeGetVersion": "runtime.h",
    "cudaDriverGetVersion": "runtime.h",
    "cuDeviceGetAttribute": "driver.h",
    "cuDeviceComputeCapability": "driver.h",
    "cuDriverGetVersion": "driver.h",
}
# The macro that each call must agree with, and the status that it gives if it does not return the version.
LIBRARY_VERSIONS = {
    "cublasGetVersion": ("CUBLAS_VERSION", "CUBLAS_STATUS_SUCCESS"),
    "cublasLtGetVersion": ("CUBLAS_VERSION", None),
    "cudnnGetVersion": ("CUDNN_VERSION", None),
    "cufftGetVersion": ("CUFFT_VERSION", "CUFFT_SUCCESS"),
    "curandGetVersion": ("CURAND_VERSION", "CURAND_STATUS_SUCCESS"),
    "cusolverGetVersion": ("CUSOLVER_VERSION", "CUSOLVER_STATUS_SUCCESS"),
    "cusparseGetVersion": ("CUSPARSE_VERSION", "CUSPARSE_STATUS_SUCCESS"),
    "ncclGetVersion": ("NCCL_VERSION_CODE", "ncclSuccess"),
}
_TORCH_CALL = re.compile(r"(get(Current)?DeviceProperties|warp_size)\s*\(")
_TORCHS_CUDA_IN_SCOPE = re.compile(r"\b(?:namespace|using)\s+(?:::)?at\s*(?:::|\{\s*namespace)\s*cuda\b")


def definitions() -> dict[str, str]:
    """What the helper headers must be told."""
    return {
        "MUSABRIDGE_CUDA_LEVEL(arch)": level_of("(arch)"),
        "MUSABRIDGE_CUDA_TOOLKIT": str(declared_versions()["CUDART_VERSION"]),
    }


def stand_in(name: str) -> str:
    return f"musabridge_{musa_name(name.removesuffix('_v2'))}"


def ported_call(source: Source, name: str) -> str:
    source.helpers.add(CALLS[name])
    source.definitions |= definitions()
    return stand_in(name)


def port_call(source: Source, start: int, end: int) -> bool:
    """False where the name is no call to redirect, as in a project's own declaration of it."""
    name, (opened, following) = source.code[start:end], source.after(end)
    is_function = following == "(" and source.before(start)[1] != "define"
    if is_function and is_declared(source, start):
        return False
    if name in CALLS:
        source.replace(start, end, ported_call(source, name))
        return True
    if not is_function or source.before(start)[1] in (".", "->", "::"):
        return False
    macro, success = LIBRARY_VERSIONS[name]
    version = declared_versions()[macro]
    if success is None:
        parameters, body = "", f"((size_t){version})"
    else:
        has_handle = source.argument_count(opened - 1) == 2
        parameters = "handle, out" if has_handle else "out"
        body = f"({{ {'(void)(handle); ' * has_handle}*(out) = {version}; {musa_name(success)}; }})"
    source.definitions[f"{stand_in(name)}({parameters})"] = body
    source.replace(start, end, stand_in(name))
    return True


def port_torch_calls(source: Source) -> None:
    """Code that says `at::musa::` itself asks for the card's own numbers, and keeps them."""
    words = source.words_containing(("DeviceProperties", "warp_size"))
    is_in_scope = cache(lambda: _TORCHS_CUDA_IN_SCOPE.search(source.code) is not None)
    for call in filter(None, (_TORCH_CALL.match(source.code, start) for start, _ in words)):
        scopes, start = source.qualifiers(call.start()), qualified_start(source, call.start())
        if call[1] == "warp_size":
            wrapper, is_torchs = "declared_warp_size", scopes[-2:] in (["at", "cuda"], ["torch", "cuda"])
        else:
            is_named = call[2] or scopes[-1:] == ["cuda"] or (not scopes and is_in_scope())
            wrapper, is_torchs = "declared", bool(is_named) and "musa" not in scopes
        closing = source.closing(call.end() - 1)
        if not (is_torchs and closing) or is_member(source, start) or _is_declaration(source, start):
            continue
        if wrap(source, start, closing + 1, f"::musabridge::{wrapper}", "properties.h"):
            source.definitions |= definitions()


def _is_declaration(source: Source, start: int) -> bool:
    at, previous = source.before(start)
    if previous in ("*", "&"):
        return re.search("Prop|auto|const", source.before(at)[1]) is not None
    return is_declared(source, start)
