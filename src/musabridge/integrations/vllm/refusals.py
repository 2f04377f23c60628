"""What vLLM cannot do on MUSA. All of it is refused before the server takes a request."""

import functools
from typing import Any, NoReturn

import torch

from musabridge.core import vllm
from musabridge.core.errors import MusabridgeError

ATTENTION = ("TRITON_ATTN", "TRITON_ATTN_DIFFKV", "TRITON_MLA", "FLEX_ATTENTION", "CUSTOM")
# By format, the kernels that it needs.
_FORMATS = {
    **dict.fromkeys(("mxfp4", "gpt_oss_mxfp4"), "Marlin's or CUTLASS's kernels for 4-bit floats"),
    "fp_quant": "QuTLASS",
    "deepseek_v4_fp8": "DeepGEMM and FlashMLA",
    "humming": "Humming's kernels",
    "bitsandbytes": "bitsandbytes' kernels for CUDA",
}
_OTHER_WEIGHTS = "Serve the model's unquantized, GPTQ or AWQ weights."
_MAMBA = "mamba/selective_scan_fwd.cu"
_NAMESPACES = ("_C::", "_C_cache_ops::", "_moe_C::")
_KEYS = ("PrivateUse1", "CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def _check_triton() -> None:
    from vllm.triton_utils import HAS_TRITON

    if not HAS_TRITON:
        raise MusabridgeError(
            "vLLM's attention and sampling are Triton kernels, and no Triton has found the device.",
            "Install Moore Threads' Triton, or on an emulator `pip install triton`.",
        )


def _check_model(model: Any, has_fp8: bool) -> None:
    method = model.quantization or ""
    if method in _FORMATS:
        raise MusabridgeError(
            f"The format {method} needs {_FORMATS[method]}, which MUSA lacks.", _OTHER_WEIGHTS
        )
    if "fp8" in method and not has_fp8:
        raise MusabridgeError(
            f"The format {method} needs 8-bit floats, which this card lacks.", _OTHER_WEIGHTS
        )
    if getattr(model.hf_text_config, "index_topk", None):
        raise MusabridgeError(
            f"{model.architecture} has sparse attention, which needs DeepGEMM and FlashMLA.",
            "Serve it with vllm-musa.",
        )
    # vLLM's trial run at start-up, which meets any other missing kernel, skips the layers that have a state.
    rejected = vllm.rejected_sources()
    if (
        _MAMBA in rejected
        and (model.is_attention_free or model.is_hybrid)
        and _has_mamba1(model.hf_text_config)
    ):
        raise MusabridgeError(
            f"{model.architecture} needs {_MAMBA}, which did not compile: {rejected[_MAMBA]}",
            "Serve a model with Mamba-2 layers or with attention alone.",
        )


def _has_mamba1(config: Any) -> bool:
    """Mamba-2 has heads in place of the projection of the time step."""
    has_rank = any(hasattr(config, name) for name in ("time_step_rank", "mamba_dt_rank"))
    return has_rank and not any(hasattr(config, name) for name in ("num_heads", "mamba_n_heads"))


def check(config: Any, has_fp8: bool) -> None:
    _check_triton()
    backend = config.attention_config.backend
    if backend is not None and backend.name not in ATTENTION:
        raise MusabridgeError(
            f"The attention backend {backend.name} needs kernels that exist only for other cards.",
            "Leave out --attention-backend, or choose TRITON_ATTN.",
        )
    if config.model_config is not None:
        _check_model(config.model_config, has_fp8)


def _refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(vllm.lacks(name))


@functools.cache
def cover_unbuilt_operators() -> None:
    """The bindings declare them, and the sources that were left out would have registered their kernels."""
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith(_NAMESPACES) and not any(
            torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in _KEYS
        ):
            torch.library.impl(name, "PrivateUse1", functools.partial(_refuse, name.partition("::")[2]))
