"""Builds CUDA sources for MUSA: the nvcc stand-in, and what makes torch's extension builder use it.

The two functions here serve build scripts that were written for torchada's stable-ABI helpers.
"""

from pathlib import Path

__all__ = ["stable_compat_box_header", "stable_compat_include_dir"]


def stable_compat_include_dir() -> str:
    """The overlay's folder for the installed torch. From 2.11 on, it replaces none of torch's headers."""
    import torch

    from musabridge.build import stable

    return str(stable.include_dir(torch.__version__))


def stable_compat_box_header() -> str:
    """A header to force-include for `TORCH_BOX`, which is harmless where torch has its own."""
    return str(Path(__file__).with_name("include") / "musabridge" / "stable_box.h")
