"""Small CUDA programs, against the results that an NVIDIA H200 gave."""

from pathlib import Path

import pytest
from support import EMULATOR, cli

RUNNER = Path(__file__).with_name("run.py")
# Graphs, torch.library, Inductor and distributed are not carried over yet.
CASES = "detect|device|create|move|save|random|memory|stream|ops|train|amp|flags|compile/(?!inductor)"


@pytest.mark.parametrize("flags", [(), ("--strict",)], ids=["plain", "strict"])
def test_cases_give_cudas_results(flags):
    assert " 0 failed" in cli("run", "--emulate", EMULATOR, *flags, RUNNER, "--only", CASES).stdout
