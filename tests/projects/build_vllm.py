"""Compile vLLM's unpatched stable-ABI sources for MUSA, against this Python's torch. Prints a row for each.

It uses the NVIDIA emulator's mcc, so it needs nvcc and cuBLAS's headers, but no GPU or CUDA build of torch.
Every file is compiled to an object, machine code included, but without optimisation.
With --clang, Clang 14 compiles the .cu files instead, optimised as mcc would be asked to.
Exits 1 unless both torch_bindings.cpp build, and 42 of the .cu files that need no CUTLASS,
and each other file is refused at a line.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from musabridge.core.provider import Provider
from musabridge.cuda_home import extensions
from musabridge.emulator.mcc import on_clang

REQUIRED = 42
# What vLLM's CMake files give these sources.
FLAGS = [
    "-DUSE_CUDA",
    "-DTORCH_TARGET_VERSION=0x020B000000000000ULL",
    "-DTORCH_EXTENSION_NAME=_C",
    "-DENABLE_FP8",
]
STANDARD = "-std=c++20"
# For the real nvcc behind the emulator's mcc.
UNOPTIMISED = "NVCC_APPEND_FLAGS=--Ofast-compile=max"
_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)


def include_folders(vllm: Path) -> list[Path]:
    return [vllm / "csrc", vllm / "csrc" / "libtorch_stable"]


def needs_cutlass(source: Path, folders: list[Path], seen: set[Path]) -> bool:
    seen.add(source)
    for name in _INCLUDE.findall(source.read_text()):
        found = [path.resolve() for folder in (source.parent, *folders) if (path := folder / name).is_file()]
        if name.startswith(("cutlass/", "cute/")) or (
            found and found[0] not in seen and needs_cutlass(found[0], folders, seen)
        ):
            return True
    return False


def reason(output: str) -> str:
    """The porter's finding if there is one, since it names the line; otherwise the compiler's first error."""
    lines = output.splitlines()
    errors = [line for line in lines if re.search(r"\b(error|fatal)\b", line)]
    if refused := re.search(r"no_portable_ptx_\w+_at_(\w+)_line_(\d+)", output):
        errors = [line for line in errors if f":{refused[2]}: error: inline PTX" in line] or errors
    else:
        errors = [line for line in errors if "is unsupported" in line] or errors
    return re.sub(r"/\S+/", "", (errors or lines or ["no message"])[0])[:170]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vllm", type=Path, help="vLLM 0.24.0's source folder")
    parser.add_argument("--only", default="", help="a regular expression that a file's path must contain")
    parser.add_argument("--clang", action="store_true", help="compile with Clang 14 in place of nvcc")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--timeout", type=int, default=900, help="CPU seconds for one step of one file")
    args = parser.parse_args()

    provider = Provider("emulator", emulator="cpu" if args.clang else "nvidia")
    toolchain = extensions.toolkit(provider).prepare()
    os.environ |= extensions.environment(provider)
    folders = include_folders(args.vllm.resolve())
    mcc = on_clang.command() if args.clang else ["env", UNOPTIMISED, toolchain.mcc]
    os.environ["PYTORCH_MCC"] = shlex.join(mcc)
    search = [*folders, *toolchain.torch_includes, sysconfig.get_path("include")]
    command = [
        f"{toolchain.home}/bin/nvcc",
        STANDARD,
        *([] if args.clang else ["-O0"]),
        *FLAGS,
        *(f"-I{folder}" for folder in search),
        "-c",
    ]
    kernels = sorted(folders[1].rglob("*.cu"), key=lambda source: source.stat().st_size)
    bindings = [] if args.clang else sorted(folders[1].rglob("torch_bindings.cpp"))
    sources, unexplained = [*bindings, *kernels], []

    def build(source: Path) -> bool:
        started = time.monotonic()
        if needs_cutlass(source, folders, set()):
            row = "refused: it needs CUTLASS, whose MUSA counterpart ships apart from the SDK"
        else:
            with tempfile.TemporaryDirectory() as scratch:
                limited = ["prlimit", f"--cpu={args.timeout}", *command, source, "-o", f"{scratch}/object.o"]
                done = subprocess.run(limited, capture_output=True, text=True, errors="replace")
            row = f"refused: {reason(done.stderr)}" if done.returncode else "builds"
        print(f"{source.relative_to(folders[1])} ({time.monotonic() - started:.0f} s): {row}", flush=True)
        if row != "builds" and not re.search(r"CUTLASS|:\d+:", row):
            unexplained.append(source)
        return row == "builds"

    chosen = [source for source in sources if re.search(args.only, str(source))]
    with ThreadPoolExecutor(args.jobs) as pool:
        built = [source for source, builds in zip(chosen, pool.map(build, chosen), strict=True) if builds]
    count = len(set(built) & set(kernels))
    print(f"torch {torch.__version__}: {count} .cu files and {len(built) - count} torch_bindings.cpp build.")
    return 0 if count >= REQUIRED and len(built) - count == len(bindings) and not unexplained else 1


if __name__ == "__main__":
    sys.exit(main())
