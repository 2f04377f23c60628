"""The packages that know about MUSA, and so are told the truth."""

from collections.abc import Iterable

from musabridge.core import vllm

AWARE_PACKAGES = (
    "musabridge", "torch", "torch_musa", "torchada", "triton",
    "sgl_kernel", "sglang", "vllm", "vllm_musa", "vllm_omni", "xinference",
    # These refuse to load unless `torch.version.cuda` is that of their own build, or None.
    "torchaudio._extension", "torchvision.extension",
    # Its kernels for CUDA are NVIDIA binaries. For other devices it has plain PyTorch.
    "bitsandbytes",
)  # fmt: skip


def is_within(module: str, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def is_known_aware(module: str) -> bool:
    """vLLM knows MUSA only through the vendor's plugin or fork. As we build it, it is a program for CUDA."""
    return is_within(module, AWARE_PACKAGES) and not (is_within(module, ["vllm"]) and vllm.is_ours())
