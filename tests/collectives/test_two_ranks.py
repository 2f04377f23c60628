import os
import re
import signal
import socket
import time

import pytest
import torch
from collectives.launching import LOOPBACK, PROGRAM, run_ranks, started
from support import EMULATOR, TORCHRUN, cli

FLAGS = "--emulate", EMULATOR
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
    "step_times",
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


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    # The CPU emulator has two devices.
    command = *TORCHRUN, "gpu" if EMULATOR == "cpu" else 2, PROGRAM, *CHECKS
    return cli("run", *FLAGS, *command, status=None, FOLDER=tmp_path_factory.mktemp("checkpoint"), **LOOPBACK)


@pytest.mark.parametrize("check", CHECKS)
def test_on_both_ranks(launch, check):
    assert f"{check} 0\n" in launch.stdout and f"{check} 1\n" in launch.stdout, launch.stderr
    assert launch.returncode == 0, launch.stderr


def test_a_gloo_group_passes_through_the_host_unsaid_as_on_cuda(launch):
    assert "backends 0\n" in launch.stdout and "through the host" not in launch.stderr


def test_a_rank_that_dies_is_an_error_on_the_other_and_ends_it_if_it_never_looks(tmp_path):
    """Also tries the backend that torch chooses by default, and groups that connect when first used."""
    survivor, _ = run_ranks(FLAGS, "point_to_point ddp death", tmp_path, (1, 0), BACKEND="", UNBOUND=1)
    assert survivor.count("noticed\n") == 2 and "ending the process" in survivor, survivor


def test_without_mccl_the_host_carries_as_much_and_says_so_once(tmp_path):
    """The NVIDIA emulator has no such card, and tries the same code in a `gloo` group."""
    checks = "reductions every_type sparse refusals movements coalescing"
    if EMULATOR == "cpu":
        for output in run_ranks([*FLAGS, "--card", "S80"], f"{checks} spellings", tmp_path):
            assert output.count("this card has no MCCL, so collectives pass through the host") == 1
    else:
        assert "through the host" not in "".join(run_ranks(FLAGS, checks, tmp_path, BACKEND="gloo"))


def test_two_nodes_train_and_one_outlives_the_other_only_to_fail(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [*FLAGS, "torchrun", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    variables = {"GLOO_SOCKET_IFNAME": "absent9", "NCCL_DEBUG": "INFO"}
    logs = [tmp_path / f"{node}.log" for node in range(2)]

    def start(node):
        command, card = [*launcher, f"--node-rank={node}", PROGRAM, "training"], node * (EMULATOR == "cpu")
        return started(command, logs[node], CUDA_VISIBLE_DEVICES=card, **variables)

    with start(0) as survivor, start(1) as victim:
        while not (training := re.search(r"training in (\d+)\n", log := logs[1].read_text())):
            assert victim.poll() is None, log
            time.sleep(0.1)
        assert "connected over lo" in log or "[0]lo:127.0.0.1" in log, log  # The second is NCCL's.
        os.kill(int(training[1]), signal.SIGKILL)
        status, log = survivor.wait(timeout=60), logs[0].read_text()
        assert status == 1 and "The process group '0' has failed" in log, log
