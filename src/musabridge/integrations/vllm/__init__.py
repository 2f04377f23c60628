"""Serves models with the vLLM that `musabridge install` built. Any other vLLM is left as it is."""

import functools
import importlib
import os
import sys
from importlib.machinery import ModuleSpec

from musabridge.core import vllm
from musabridge.integrations import older_triton
from musabridge.patching import Journal, imports, patch

# What vLLM's CMake build takes from projects for NVIDIA, and the modules that take its place.
_SUPPLIED = {
    "vllm.vllm_flash_attn._vllm_fa2_C": f"{__name__}.flash_attention",
    "vllm.vllm_flash_attn.layers": "flash_attn.layers",
    "vllm.vllm_flash_attn.layers.rotary": "flash_attn.layers.rotary",
}
_SECOND_RUNNER = "VLLM_USE_V2_MODEL_RUNNER"
_WITHOUT_TRITON = ("vllm.v1.sample.ops.topk_topp_sampler", "vllm.triton_utils.jit_monitor")
_is_active = False


def platform() -> str | None:
    """The entry point of vLLM's platform plugin. vLLM swallows its errors, but not those of the import."""
    if not _is_active or vllm.has_vendors_plugin():
        return None
    if vllm.is_ours():
        return f"{__name__}.platform.MusaPlatform"
    package = vllm.folder()
    is_for_nvidia = package and any(package.glob("vllm_flash_attn/_vllm_fa*.so"))
    return f"{__name__}.built_for_nvidia.Platform" if is_for_nvidia else None


# vLLM chooses its platform before its own import has ended.
@patch("vllm", after="vllm.envs")
def _vllm(journal: Journal) -> None:
    journal.replace(sys.modules[__name__], "_is_active", True)
    if not vllm.is_ours():
        return
    for name, substitute in _SUPPLIED.items():
        imports.alias(journal, name, substitute)
    # vLLM warns at each start if it is missing, and uses it only for formats that are refused here.
    imports.if_missing(
        journal, "vllm._qutlass_C", lambda: ModuleSpec("vllm._qutlass_C", None, is_package=True)
    )
    importlib.import_module(f"{__name__}.variables").choose(journal)
    imports.after_import(journal, "triton", lambda: _avoid_newer_triton(journal))


def _avoid_newer_triton(journal: Journal) -> None:
    if not older_triton.is_older():
        return
    # The second model runner's kernels pass dtypes to functions, and the filter's kernel mixes constants and
    # values in conditions. The monitor of compilations needs `triton.knobs`.
    journal.set_item(os.environ, _SECOND_RUNNER, os.environ.get(_SECOND_RUNNER, "0"))
    for module in _WITHOUT_TRITON:
        imports.after_import(journal, module, functools.partial(_hide_triton, journal, module))


def _hide_triton(journal: Journal, module: str) -> None:
    journal.replace(sys.modules[module], "HAS_TRITON", False)
