"""`ctypes.CDLL`: NVIDIA's libraries open their MUSA twins, and those answer to CUDA's symbol names."""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from musabridge.core.architectures import cuda_version
from musabridge.core.twins import LIBRARIES
from musabridge.patching import Journal, patch
from musabridge.redirect.loaded import library_name, locate
from musabridge.redirect.properties import ATTRIBUTES, CudaDeviceProperties
from musabridge.redirect.views import caller_is_torch, calling_module, module_sees_cuda

_TWIN_OF = {library: twin for library, twin, *_ in LIBRARIES}
_PREFIXES = {twin: prefixes for _, twin, *prefixes in LIBRARIES}
# These fill a structure that the caller has laid out as CUDA's.
_OTHER_LAYOUT = ("cudaGetDeviceProperties", "cudaFuncGetAttributes")
# The NCCL that goes with the declared CUDA toolkit.
NCCL_VERSION = (2, 21, 5)
_CAPABILITY_ATTRIBUTES = {ATTRIBUTES[name]: name for name in ("major", "minor")}


def _toolkit_version() -> int:
    major, minor = cuda_version()
    return major * 1000 + minor * 10


def _capability(attribute: int, device: int) -> int | None:
    if attribute not in _CAPABILITY_ATTRIBUTES:
        return None
    return int(getattr(CudaDeviceProperties(device), _CAPABILITY_ATTRIBUTES[attribute]))


# These calls write a number that CUDA-only code compares with CUDA's. Each maps to its count of further
# arguments, and to a function that gives the number on CUDA's scale.
_ON_CUDAS_SCALE: dict[str, tuple[int, Callable[..., int | None]]] = {
    "cudaDeviceGetAttribute": (2, _capability),
    "cudaDriverGetVersion": (0, _toolkit_version),
    "cudaRuntimeGetVersion": (0, _toolkit_version),
    "ncclGetVersion": (0, lambda: int("{}{:02}{:02}".format(*NCCL_VERSION))),
}


def _open(original: Callable[..., None], self: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
    twin = _TWIN_OF.get(library_name(name) or "")
    # A CUDA build of torch loads NVIDIA's libraries because it links them.
    if twin is None or caller_is_torch("ctypes"):
        return original(self, name, *args, **kwargs)
    try:
        original(self, locate(twin), *args, **kwargs)
    except OSError as error:
        raise OSError(
            f"{name} means lib{twin}.so on MUSA: {error}. Install it into the SDK; the emulator has none."
        ) from None


def _rescaled(function: Any, argument_count: int, answer: Callable[..., int | None]) -> Any:
    """Wraps `function` so that it writes `answer`.

    The result is a ctypes function, so callers can set `argtypes`.
    """

    def call(result: Any, *arguments: int) -> int:
        status = int(function(result, *arguments))
        if status == 0 and (value := answer(*arguments)) is not None:
            result[0] = value
        return status

    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), *[ctypes.c_int] * argument_count)
    return ctypes.cast(signature(call), type(function))


def _symbol(original: Callable[..., Any], self: ctypes.CDLL, name: Any) -> Any:
    cuda, own = _PREFIXES.get(library_name(self._name) or "", ("", ""))
    if not (cuda and isinstance(name, str) and name.startswith(cuda)):
        return original(self, name)
    plain = name.removesuffix("_v2")
    if plain in _OTHER_LAYOUT:
        raise AttributeError(
            f"{name}: MUSA lays its result out differently; use torch.cuda.get_device_properties."
        )
    try:
        function = original(self, own + name.removeprefix(cuda))
    except AttributeError:
        function = original(self, own + plain.removeprefix(cuda))
    if plain in _ON_CUDAS_SCALE and module_sees_cuda(calling_module("ctypes")):
        return _rescaled(function, *_ON_CUDAS_SCALE[plain])
    return function


@patch("ctypes")
def _ctypes(journal: Journal) -> None:
    journal.wrap(ctypes.CDLL, "__init__", _open)
    journal.wrap(ctypes.CDLL, "__getitem__", _symbol)


def _find_library(original: Callable[[str], str | None], name: str) -> str | None:
    if name not in _TWIN_OF or caller_is_torch("ctypes"):
        return original(name)
    path = locate(_TWIN_OF[name])
    return path if Path(path).is_absolute() else original(_TWIN_OF[name])


@patch("ctypes.util", after="ctypes.util")
def _util(journal: Journal) -> None:
    journal.wrap(sys.modules["ctypes.util"], "find_library", _find_library)
