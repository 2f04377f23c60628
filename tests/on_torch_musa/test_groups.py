import subprocess

import pytest
from support import COMMAND, ROOT, cli, environment

PROGRAM = ROOT / "tests" / "collectives" / "two_ranks.py"


@pytest.mark.parametrize(
    ("card", "backend", "checks", "cause"),
    [
        (
            "S5000",
            "cpu:gloo,cuda:nccl",
            "asynchronous constructed ddp backends fsdp mesh splits",
            "gloo takes no MUSA tensors",
        ),
        ("S80", "", "reductions point_to_point ddp backends fsdp2", "no MCCL"),
    ],
)
def test_two_ranks(tmp_path, card, backend, checks, cause):
    """Without torchrun, which would take as long again to start."""
    command = [*COMMAND, "run", "--emulate", "torch_musa", "--card", card, str(PROGRAM), *checks.split()]
    shared = {"BACKEND": backend, "FOLDER": tmp_path, "STORE": f"file://{tmp_path}/store", "WORLD_SIZE": 2}
    ranks = [
        subprocess.Popen(
            command,
            env=environment(RANK=rank, LOCAL_RANK=rank, GLOO_SOCKET_IFNAME="lo", **shared),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        for rank in ranks:
            output = rank.communicate()[0]
            assert rank.returncode == 0 and output.count(cause) == output.count("through the host") == 1, (
                output
            )
    finally:
        for rank in ranks:
            rank.kill()


def test_a_card_that_cannot_be_played_is_refused():
    assert "cannot play an S80" in cli("run", "--emulate", "nvidia", "--card", "S80", "true", status=2).stderr
    assert "S4000" in cli("run", "--emulate", "cpu", "true", MUSABRIDGE_EMULATOR_CARD="S81", status=2).stderr
