"""Lets Inductor generate Triton kernels for the device, where the provider does not do that itself."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core import capabilities
from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import musa

# Inductor compiles in this process, because its workers could not ask the device what to compile for.
# replay.py replaces Inductor's graph trees, which need NVIDIA's allocator.
_SETTINGS = {"compile_threads": 1, "triton.cudagraph_trees": False, "graph_partition": False}
_is_applied = False


@functools.cache
def _has_backend() -> bool:
    names = capabilities.current().triton_backends
    # Older releases expect other strides of attention's result than CUDA's own kernels give.
    if not (names and torch.__version__ >= "2.9" and importlib.util.find_spec("triton")):
        return False
    backends = importlib.import_module("triton.backends").backends
    return any(name in backends and backends[name].driver.is_active() for name in names)


def is_ours() -> bool:
    return _is_applied and _has_backend() and musa().is_available()


def _target(original: Callable[..., Any], kind: str, *rest: Any) -> Any:
    """Triton knows best what its device is called, and what it can do."""
    if kind != "musa":
        return original(kind, *rest)
    return sys.modules["triton.runtime"].driver.active.get_current_target()


def settings() -> dict[str, Any]:
    """Registers the device with Inductor, and returns the settings that Inductor needs for it."""
    from torch._inductor import config, utils
    from torch._inductor.codegen import common
    from torch._inductor.codegen.triton import TritonScheduling
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    if "musa" not in utils.GPU_TYPES:
        utils.GPU_TYPES.append("musa")
        utils.get_gpu_type.cache_clear()
        common.register_backend_for_device("musa", TritonScheduling, PythonWrapperCodegen)
        # CUDA's overrides generate calls of torch.cuda, which the redirect sends to the device.
        common.register_device_op_overrides("musa", common.get_device_op_overrides("cuda"))
    return {name: value for name, value in _SETTINGS.items() if name in config._config}  # type: ignore[attr-defined]


@patch("inductor.triton", after="torch.utils._triton")
def _triton(journal: Journal) -> None:
    if not capabilities.current().triton_backends:
        return
    module = sys.modules["torch.utils._triton"]
    original = module.has_triton
    journal.wrap(module, "has_triton", lambda original: is_ours() or original())
    journal.rebind({id(original): (original, module.has_triton)}, ())
    journal.replace(sys.modules[__name__], "_is_applied", True)


@patch("inductor.target", after="torch._inductor.runtime.triton_heuristics")
def _heuristics(journal: Journal) -> None:
    module = sys.modules["torch._inductor.runtime.triton_heuristics"]
    if capabilities.current().triton_backends and module.GPUTarget:
        journal.replace(module, "GPUTarget", functools.partial(_target, module.GPUTarget))
