"""vLLM. Its CMake build fetches projects that are only for NVIDIA, so the kernels are built without it."""

import json
import re
from pathlib import Path

from musabridge.core import vllm
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import MusabridgeError
from musabridge.core.progress import Progress
from musabridge.install.partial_modules import Builder, Module
from musabridge.install.recipe import Recipe

# Not here: what needs CUTLASS or NVIDIA's tensor cores, the all-reduce over NVLink, and the paged attention
# that only ROCm still calls.
MODULES = (
    Module(
        "vllm/_C_stable_libtorch.abi3.so",
        "torch_bindings.cpp",
        needed="""
            cache_kernels.cu layernorm_kernels.cu activation_kernels.cu pos_encoding_kernels.cu sampler.cu
            attention/merge_attn_states.cu cuda_view.cu cuda_utils_kernels.cu
        """.split(),
        wanted="""
            mamba/selective_scan_fwd.cu quantization/gptq/q_gemm.cu quantization/activation_kernels.cu
            quantization/w8a8/fp8/common.cu quantization/w8a8/fp8/per_token_group_quant.cu
            quantization/w8a8/int8/scaled_quant.cu quantization/w8a8/int8/per_token_group_quant.cu
            quantization/fused_kernels/fused_layernorm_dynamic_per_token_quant.cu
            quantization/fused_kernels/fused_silu_mul_block_quant.cu layernorm_quant_kernels.cu
        """.split(),
    ),
    Module(
        "vllm/_moe_C_stable_libtorch.abi3.so",
        "moe/torch_bindings.cpp",
        needed=["moe/moe_align_sum_kernels.cu", "moe/topk_softmax_kernels.cu"],
        wanted=["moe/grouped_topk_kernels.cu", "moe/moe_wna16.cu"],
    ),
)
# What its CMake files give these sources.
FLAGS = """
    -std=c++20 -O3 -w --expt-relaxed-constexpr -DUSE_CUDA -DENABLE_FP8 -DPy_LIMITED_API=3
    -DTORCH_TARGET_VERSION=0x020B000000000000ULL
""".split()
_QUESTION = re.compile(r"_support(s_\w+|ed)$")


def _check() -> None:
    if vllm.has_vendors_plugin():
        raise MusabridgeError(
            "vllm-musa is installed, and needs the vLLM that it came with.",
            "Keep using that one, or install into an environment without vllm-musa.",
        )


def build_kernels(source: Path, work: Path, progress: Progress) -> dict[str, Path]:
    kernels = source / "csrc" / "libtorch_stable"
    flags = [*FLAGS, f"-I{kernels.parent}", f"-I{kernels}"]
    builder = Builder(kernels, work, flags, lambda name: None if _QUESTION.search(name) else vllm.lacks(name))
    files, rejected = builder.build(MODULES, progress)
    atomic_write(work / vllm.RECORD, json.dumps({"rejected": rejected}, indent=1))
    return {**files, f"vllm/{vllm.RECORD}": work / vllm.RECORD}


RECIPE = Recipe(
    tried=["0.24.0"],
    variables={
        "VLLM_TARGET_DEVICE": "empty",
        "VLLM_USE_PRECOMPILED": "0",
        "VLLM_USE_PRECOMPILED_RUST": "0",
        # The front end in Rust is optional, and would download a toolchain and hundreds of crates.
        "CARGO": "false",
        "RUSTUP_AUTO_INSTALL": "0",
    },
    leave_out={"cmake": "only vLLM's CMake build uses it"},
    # The portable ones among its requirements for CUDA.
    add=["numba", "torchvision"],
    check=_check,
    extra_files=build_kernels,
)
