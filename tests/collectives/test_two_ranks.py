import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from support import COMMAND, EMULATOR, TORCHRUN, cli, cpu_emulator_only, environment

PROGRAM = Path(__file__).with_name("two_ranks.py")
LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}
CHECKS = [
    "reductions",
    "every_type",
    "asynchronous",
    "coalescing",
    "graphs",
    "sparse",
    "refusals",
    "timeouts",
    "movements",
    "point_to_point",
    "spellings",
    "constructed",
    "ddp",
    "backends",
    "fsdp",
    "compressed",
    "mesh",
    "splits",
    "sharded_attention",
    "fsdp2",
    "lateness",
    "late_replay",
]
if torch.__version__ < "2.9":  # There gloo knows only the group's timeout.
    CHECKS.remove("timeouts")


def torchrun(*checks, processes=2, **options):
    return cli("run", "--emulate", EMULATOR, *TORCHRUN, processes, PROGRAM, *checks, **LOOPBACK, **options)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    # The CPU emulator has two devices.
    processes = "gpu" if EMULATOR == "cpu" else 2
    return torchrun(*CHECKS, processes=processes, status=None, FOLDER=tmp_path_factory.mktemp("checkpoint"))


@pytest.mark.parametrize("check", CHECKS)
def test_on_both_ranks(launch, check):
    assert f"{check} 0\n" in launch.stdout and f"{check} 1\n" in launch.stdout, launch.stderr
    assert launch.returncode == 0, launch.stderr


def test_a_rank_that_dies_does_not_hang_the_other():
    """Also tries the backend that torch chooses by default, and groups that connect when first used."""
    output = torchrun("point_to_point", "ddp", "death", BACKEND="", UNBOUND=1, TIMEOUT=120).stdout
    assert output.count("ddp ") == output.count("noticed") == 2


@cpu_emulator_only
def test_a_card_without_mccl_passes_through_the_host_and_says_so_once():
    done = torchrun("spellings", MUSABRIDGE_EMULATOR_CARD="S80")
    assert done.stderr.count("this card has no MCCL, so collectives pass through the host") == 2


def test_gloo_carries_what_mccl_does():
    checks = "reductions", "every_type", "sparse", "refusals", "movements", "coalescing"
    assert "through the host" not in torchrun(*checks, BACKEND="gloo").stderr  # As on CUDA, it goes unsaid.


def test_a_failure_that_the_program_never_meets_ends_it():
    assert "ending the process" in torchrun("unattended", status=1).stderr


def test_two_nodes_train_and_one_outlives_the_other_only_to_fail():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [*COMMAND, "run", "--emulate", EMULATOR, "torchrun", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    variables = LOOPBACK | {"GLOO_SOCKET_IFNAME": "absent9", "NCCL_DEBUG": "INFO", "TIMEOUT": 60}
    nodes = [
        subprocess.Popen(
            [*launcher, f"--node-rank={node}", PROGRAM, "training"],
            env=environment(**variables, CUDA_VISIBLE_DEVICES=node if EMULATOR == "cpu" else 0),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for node in range(2)
    ]
    try:
        log = ""
        while "training in" not in log:
            line = nodes[1].stdout.readline()
            assert line, log
            log += line
        assert "connected over lo" in log or "[0]lo:127.0.0.1" in log, log  # The second is NCCL's.
        os.kill(int(log.split()[-1]), signal.SIGKILL)
        output = nodes[0].communicate(timeout=90)[0]
        assert nodes[0].returncode == 1 and "The process group '0' has failed" in output, output
    finally:
        for node in nodes:
            node.terminate()
            node.communicate()
