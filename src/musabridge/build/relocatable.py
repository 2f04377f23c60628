"""Device code that calls into other files: nvcc's `-rdc=true`.

mcc has no step like `nvcc -dlink`. It compiles with `-fgpu-rdc`, and must then be the linker, as in
MooreThreads/mtshmem. So each such object carries a mark, by which any later link knows it.
"""

import mmap
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from musabridge.build import flags
from musabridge.build.toolchain import Toolchain, offload_flags
from musabridge.compile_cache import keys
from musabridge.core.atomic import atomic_write

_MARK = b"musabridge: relocatable for "
_HEADER = Path(__file__).with_name("include") / "musabridge" / "relocatable.h"
_TRIAL = (
    "__device__ int one() { return 1; }",
    "__device__ int one();\n__global__ void use(int* out) { *out = one(); }",
)


def compile_flags(architectures: Iterable[str]) -> list[str]:
    mark = f'-DMUSABRIDGE_MARK="{_MARK.decode()}{" ".join(architectures)};"'
    return ["-fgpu-rdc", mark, "-include", str(_HEADER)]


def marked_architectures(link: Sequence[str]) -> list[str]:
    """What the relocatable code in a link's objects and archives was built for, if they hold any."""
    found: set[str] = set()
    for path in _objects(link):
        if os.access(path, os.R_OK) and path.is_file() and path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                found.update(b" ".join(re.findall(_MARK + rb"([\w ]+);", data)).decode().split())
    return sorted(found)


def _objects(link: Sequence[str]) -> Iterator[Path]:
    folders = [Path(word[2:]) for word in link if word.startswith("-L")]
    for word in link:
        if word.startswith("-l"):
            yield from (folder / f"lib{word[2:]}.a" for folder in folders)
        elif word.endswith((".o", ".a")) and not word.startswith("-"):
            yield Path(word)


def link_command(toolchain: Toolchain, architectures: Iterable[str], words: Iterable[str]) -> list[str]:
    """`words` were meant for g++, whose objects need its own OpenMP library."""
    kept = ("-lgomp" if word == "-fopenmp" else word for word in words if not flags.HOST_ONLY.fullmatch(word))
    return [*toolchain.mcc_command, "-rdc=true", *offload_flags(architectures), *kept, "-lstdc++", "-lm"]


def is_supported(toolchain: Toolchain, architectures: Sequence[str], scratch: Path) -> bool:
    """Older releases of mcc cannot link so. There, each file's device code must be complete by itself."""
    record = Path(toolchain.home, f"relocatable-{keys.digest(toolchain.mcc_command)}")
    if record.exists():
        return True
    steps, objects = [], [str(scratch / f"trial{number}.o") for number in range(len(_TRIAL))]
    for text, output in zip(_TRIAL, objects, strict=True):
        atomic_write(source := Path(output).with_suffix(".mu"), text)
        options = ["-fPIC", "-fgpu-rdc", *offload_flags(architectures)]
        steps.append([*toolchain.mcc_command, *options, "-c", "-o", output, "-x", "musa", str(source)])
    steps.append(
        link_command(toolchain, architectures, ["-shared", *objects, "-o", str(scratch / "trial.so")])
    )
    works = all(subprocess.run(step, capture_output=True).returncode == 0 for step in steps)
    if works and os.access(record.parent, os.W_OK):
        atomic_write(record, "")
    return works
