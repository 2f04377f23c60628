"""mcc as the linker of objects that were compiled with -fgpu-rdc, as MooreThreads/mtshmem's build uses it."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from musabridge.core import settings
from musabridge.emulator.mcc.on_nvidia import architecture_flag

OPTION = "-rdc=true"
# On the CPU, device code is ordinary code. This symbol makes any other link fail, as it would with mcc.
_SYMBOL = 'extern "C" __attribute__((visibility("hidden"))) char musa_link_with_mcc_and_rdc'
NEEDS_LINK = (
    f"\n{_SYMBOL}; __attribute__((used)) static char* musa_needs_link = &musa_link_with_mcc_and_rdc;\n"
)


def link(arguments: Sequence[str], nvcc: str | None, scratch: Path) -> None:
    words = [word for word in arguments if word != OPTION and not word.startswith("--offload-arch=")]
    if nvcc:
        device_code = scratch / "device.o"
        inputs = [_plain(path, scratch / f"{at}{path.suffix}") for at, path in enumerate(_objects(words))]
        subprocess.run(
            [nvcc, "-dlink", architecture_flag(), "-Xcompiler=-fPIC", *inputs, "-o", device_code], check=True
        )
    else:
        device_code = scratch / "device.cpp"
        device_code.write_text(f"{_SYMBOL}; char musa_link_with_mcc_and_rdc;\n")
    subprocess.run([*shlex.split(os.environ.get(settings.CXX) or "c++"), device_code, *words], check=True)


def _objects(words: Sequence[str]) -> list[Path]:
    folders = [Path(word[2:]) for word in words if word.startswith("-L")]
    archives = (folder / f"lib{word[2:]}.a" for word in words if word.startswith("-l") for folder in folders)
    named = (Path(word) for word in words if word.endswith((".o", ".a")))
    return [path for path in dict.fromkeys([*named, *archives]) if path.is_file()]


def _plain(path: Path, link: Path) -> Path:
    """nvcc hands its inputs to a shell."""
    link.symlink_to(path.absolute())
    return link
