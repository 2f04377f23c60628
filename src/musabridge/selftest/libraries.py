"""Builds and runs the CUDA programs in programs/, each of which uses one of the toolkit's libraries.

They pass on real CUDA too: `python -m musabridge.selftest.libraries` runs them with the nvcc on PATH.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

from musabridge.selftest.check import Check, expect

FOLDER = Path(__file__).with_name("programs")
_FLAGS = ("-std=c++17", "-arch=native", "--extended-lambda", "--expt-relaxed-constexpr")
# What else nvcc needs for each.
_PROGRAMS: dict[str, list[str | Path]] = {
    "random": [],
    "blas": ["-lcublas"],
    "fft": ["-lcufft"],
    "thrust": [],
    "cub": [],
    "groups": [],
    "separate": ["-rdc=true", FOLDER / "separate_part.cu"],
}


def _check(name: str) -> None:
    with tempfile.TemporaryDirectory(prefix="musabridge-") as scratch:
        program = Path(scratch, name)
        words = ["nvcc", *_FLAGS, FOLDER / f"{name}.cu", *_PROGRAMS[name], "-o", program]
        built = subprocess.run(words, capture_output=True, text=True, errors="replace")
        errors = [line[:300] for line in built.stderr.splitlines() if "error" in line]
        expect(built.returncode == 0, "\n".join(errors) or built.stderr)
        done = subprocess.run([program], capture_output=True, text=True, errors="replace")
        expect(done.stdout == "no error\n", f"it ended with {done.returncode}: {done.stdout}{done.stderr}")


def checks() -> dict[str, Check]:
    return {name: partial(_check, name) for name in _PROGRAMS}


if __name__ == "__main__":
    for each in _PROGRAMS:
        _check(each)
        print(f"{each}: passed")
