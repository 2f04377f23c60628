"""The headers that Clang 14 judges with: CUDA 11.8's, the last that it can read, under MUSA's names."""

import shutil
import subprocess
import sys
from pathlib import Path

from musabridge.compile_cache import eviction, keys
from musabridge.compile_cache.cache import Entry, remove
from musabridge.core.errors import MusabridgeError, naming_files
from musabridge.core.progress import say
from musabridge.emulator.mcc import layout

# Never installed beside torch, whose own wheels of CUDA use the same folders.
_WHEELS = (
    "nvidia-cuda-runtime-cu11==11.8.89",
    "nvidia-cuda-nvcc-cu11==11.8.89",
    "nvidia-cuda-cccl-cu11==11.8.89",
    "nvidia-curand-cu11==10.3.0.86",
)
_HERE = Path(__file__).parent


def prepare() -> tuple[Path, Path]:
    """The folder for `--cuda-path`, and the one with MUSA's headers. Downloads them on first use."""
    toolkit = Entry.named("clang-toolkit", keys.digest(_WHEELS))
    own = [keys.contents(folder) for folder in (_HERE, _HERE.parent / "include")]
    names = Entry.named("clang-names", keys.digest(_WHEELS, own))
    for entry, fill in ((toolkit, _download), (names, lambda root: _write_names(root, toolkit.path))):
        if not entry.use():
            with entry.building(), naming_files(entry.path):
                if not entry.use():
                    entry.clear()
                    fill(entry.path)
                    entry.publish()
            eviction.enforce_limit(entry)
    return toolkit.path, names.path / "include"


def _download(root: Path) -> None:
    say("downloading CUDA 11.8's headers with pip (once)")
    wheels = root / "wheels"
    words = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:"]
    done = subprocess.run([*words, "--target", str(wheels), *_WHEELS], capture_output=True, text=True)
    if done.returncode:
        raise MusabridgeError(
            f"pip could not fetch the headers that Clang needs:\n{done.stderr.strip()}",
            f"Install pip, and let it reach its index or set PIP_FIND_LINKS to: {', '.join(_WHEELS)}.",
        )
    for include in wheels.glob("nvidia/*/include"):
        shutil.copytree(include, root / "include", dirs_exist_ok=True)
    shutil.copytree(wheels / "nvidia/cuda_nvcc/nvvm/libdevice", root / "nvvm" / "libdevice")
    for name in ("bin", "lib64"):  # Clang knows a toolkit by them.
        (root / name).mkdir()
    remove(wheels)


def _write_names(root: Path, toolkit: Path) -> None:
    (root / "include").mkdir()
    (root / "include" / "nvidia").symlink_to(Path("..", "..", toolkit.name, "include"))
    layout.write_musa_names(root)
    remove(root / "blank")
    # cuBLAS's and cuFFT's own headers come in wheels of hundreds of megabytes.
    for folder in ("libraries", "clang"):
        layout.copy_headers(folder, root / "include")
