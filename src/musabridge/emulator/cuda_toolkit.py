"""Finds what the NVIDIA emulator is built against."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from musabridge.errors import MusabridgeError


@dataclass(frozen=True)
class CudaFlags:
    compile: list[str]
    link: list[str]


def cuda_home() -> Path:
    nvcc = shutil.which("nvcc")
    candidates = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parent.parent, "/usr/local/cuda"]
    for candidate in filter(None, candidates):
        if Path(candidate, "include", "cuda_runtime_api.h").is_file():
            return Path(candidate)
    raise MusabridgeError(
        "Emulating on an NVIDIA GPU needs the CUDA toolkit, and none was found.",
        "Set CUDA_HOME to a toolkit of torch's CUDA version, or use `--emulate cpu`.",
    )


def cuda_flags() -> CudaFlags:
    import torch

    if torch.version.cuda is None:
        raise MusabridgeError(
            f"Emulating on an NVIDIA GPU needs a CUDA build of torch, and {torch.__version__} is not one.",
            "Install a CUDA build, or use `--emulate cpu`.",
        )
    home = cuda_home()
    # By its versioned name, so that the copy which torch has already loaded serves us too.
    cudart = f"libcudart.so.{torch.version.cuda.partition('.')[0]}"
    return CudaFlags(
        ["-isystem", str(home / "include")], [f"-L{home / 'lib64'}", f"-L{home / 'lib'}", f"-l:{cudart}"]
    )
