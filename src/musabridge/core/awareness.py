"""The packages that know about MUSA, and so are told the truth."""

AWARE_PACKAGES = (
    "musabridge", "torch", "torch_musa", "torchada", "triton",
    "sgl_kernel", "sglang", "vllm", "vllm_musa", "vllm_omni", "xinference",
    # These refuse to load unless `torch.version.cuda` is that of their own build, or None.
    "torchaudio._extension", "torchvision.extension",
    # Its kernels for CUDA are NVIDIA binaries. For other devices it has plain PyTorch.
    "bitsandbytes",
)  # fmt: skip
