import pytest
from collectives.launching import run_ranks
from support import cli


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
    for output in run_ranks(["--emulate", "torch_musa", "--card", card], checks, tmp_path, BACKEND=backend):
        assert output.count(cause) == output.count("through the host") == 1, output


def test_a_card_that_cannot_be_played_is_refused():
    assert "cannot play an S80" in cli("run", "--emulate", "nvidia", "--card", "S80", "true", status=2).stderr
    assert "S4000" in cli("run", "--emulate", "cpu", "true", MUSABRIDGE_EMULATOR_CARD="S81", status=2).stderr
