"""vLLM. Its CMake build fetches projects that are only for NVIDIA, so the wheel is built without it."""

import importlib.metadata

from musabridge.core.errors import MusabridgeError
from musabridge.install.recipe import Recipe


def _check() -> None:
    if any(importlib.metadata.distributions(name="vllm-musa")):
        raise MusabridgeError(
            "vllm-musa is installed, and needs the vLLM that it came with.",
            "Keep using that one, or install into an environment without vllm-musa.",
        )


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
    check=_check,
)
