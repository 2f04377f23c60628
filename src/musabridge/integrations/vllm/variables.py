"""vLLM's own switches, set so that it does not choose what exists only for NVIDIA's cards."""

import os

from musabridge.core import vllm
from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal

# By variable, the only value that works, and what the other would need.
_FIXED = {
    "VLLM_USE_FLASHINFER_SAMPLER": ("0", "FlashInfer"),
    "VLLM_ALLREDUCE_USE_FLASHINFER": ("0", "FlashInfer"),
    "VLLM_ALLREDUCE_USE_SYMM_MEM": ("0", "NVIDIA's symmetric memory"),
    "VLLM_USE_NCCL_SYMM_MEM": ("0", "NVIDIA's symmetric memory"),
    "VLLM_USE_DEEP_GEMM": ("0", "DeepGEMM"),
    "VLLM_USE_TRITON_AWQ": ("1", "NVIDIA's tensor cores"),
}
# With these out of the way, vLLM multiplies quantized weights with Triton, ExLlama or torch._scaled_mm.
_NVIDIAS_PRODUCTS = """
    AllSparkLinearKernel CutlassW4A8LinearKernel HummingLinearKernel MacheteLinearKernel MarlinLinearKernel
    CutlassFP8ScaledMMLinearKernel CutlassFp8BlockScaledMMKernel CutlassInt8ScaledMMLinearKernel
    MarlinFP8ScaledMMLinearKernel MarlinMxfp8LinearKernel MarlinNvFp4LinearKernel MarlinMxFp4LinearKernel
""".split()
_DISABLED, _PLUGINS = "VLLM_DISABLED_KERNELS", "VLLM_PLUGINS"


def _extend(journal: Journal, variable: str, names: list[str]) -> None:
    given = filter(None, os.environ.get(variable, "").split(","))
    journal.set_item(os.environ, variable, ",".join(dict.fromkeys([*given, *names])))


def choose(journal: Journal) -> None:
    for name, (value, need) in _FIXED.items():
        if os.environ.get(name, value) != value:
            raise MusabridgeError(
                f"{name}={os.environ[name]} needs {need}, which MUSA lacks.", f"Unset {name}."
            )
        journal.set_item(os.environ, name, value)
    if "moe/grouped_topk_kernels.cu" in vllm.rejected_sources():
        journal.set_item(os.environ, "VLLM_USE_FUSED_MOE_GROUPED_TOPK", "0")
    _extend(journal, _DISABLED, _NVIDIAS_PRODUCTS)
    if _PLUGINS in os.environ:  # A list of the only plugins to load.
        _extend(journal, _PLUGINS, ["musabridge"])
