"""Real trainers on two emulated cards. Each saves, resumes, and follows one process on plain torch's CPU."""

import functools
import json
import sys
import tempfile
from pathlib import Path

import pytest
from support import TORCHRUN, cli, execute

pytestmark = [pytest.mark.trainers, pytest.mark.timeout(1200)]

HERE = Path(__file__).parent
QUIET = {"HF_HUB_OFFLINE": 1, "NCCL_SOCKET_IFNAME": "=lo", "GLOO_SOCKET_IFNAME": "lo"}
# The launcher, the program, its further arguments, and the reference.
TRAINERS = {
    "zero2": ([*TORCHRUN, 2], "with_deepspeed.py", [2], "task.py"),
    "zero3": ([*TORCHRUN, 2], "with_deepspeed.py", [3], "task.py"),
    "fsdp2": ([*TORCHRUN, 2], "with_accelerate.py", [], "task.py"),
    "lora": ([*TORCHRUN, 2], "with_trl.py", [], "with_trl.py"),
    "lightning": ([], "with_lightning.py", [], "task.py"),
}


def reports(done):
    return [json.loads(line[8:]) for line in done.stdout.splitlines() if line.startswith("results ")]


@functools.cache
def reference(program):
    with tempfile.TemporaryDirectory() as folder:
        (report,) = reports(
            execute([sys.executable, HERE / program, folder], CUDA_VISIBLE_DEVICES="", **QUIET)
        )
    assert "cpu" in report["device"] and report["losses"][-1] < report["losses"][0] - 0.1
    return report["losses"]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return tmp_path_factory.mktemp("extensions")


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("provider", ["cpu", "torch_musa"])
def test_on_two_cards(provider, trainer, builds, tmp_path):
    launcher, program, arguments, plain = TRAINERS[trainer]
    command = "run", "--emulate", provider, "--no-fallback", *launcher, HERE / program, tmp_path, *arguments
    ranks = reports(cli(*command, TORCH_EXTENSIONS_DIR=builds / provider, **QUIET))
    assert sorted(rank["device"] for rank in ranks) == [f"device(type='musa', index={at})" for at in (0, 1)]
    for rank in ranks:
        assert rank["losses"] == pytest.approx(reference(plain), rel=1e-5)
        assert rank["resumed"] == rank["losses"][3:]
