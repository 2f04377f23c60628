"""Run PyTorch projects written for CUDA on Moore Threads (MUSA) GPUs, unchanged."""


def _autoload() -> None:
    """Called by `import torch`."""
